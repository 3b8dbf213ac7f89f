package test

import (
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

const lifeSecret = "sk_live_lifetimes0123456789abcdefgh"

const lifeRules = `credential "token" "pay" {
  env    = "KEY"
  hosts  = ["api.example.com"]
  secret = env("PAY_KEY")
}
policy "p" {
  credentials = ["pay"]
  allow "api" { hosts = ["api.example.com"] }
  deny "marked" {
    paths = ["/unmarked-only"]
    when  = contains(sandbox.labels, "marked")
  }
  budget "two" {
    paths = ["/counted"]
    limit = 2
  }
}`

func lifeLab(t *testing.T) (*lab.Lab, *lab.Origin) {
	t.Parallel()
	l := lab.New(t)
	l.Setenv("PAY_KEY", lifeSecret)
	l.Rules(lifeRules)
	return l, l.Origin("api.example.com", nil)
}

// wantStatus makes a request with the guest's placeholder.
func wantStatus(l *lab.Lab, box *lab.Sandbox, path, want string) {
	l.T.Helper()
	got := box.Exec(`curl -sS -o /dev/null -w '%{http_code}' -H "Authorization: Bearer $KEY" "https://api.example.com$1"`, path).OK()
	if got != want {
		l.T.Fatalf("%s in %s: status %s, want %s", path, box.ID, got, want)
	}
}

func shown(l *lab.Lab, id string) api.Sandbox {
	l.T.Helper()
	return weirJSON[api.Sandbox](l, "show", id)
}

func TestTimeToLive(t *testing.T) {
	l := closedLab(t)
	d := l.Serve()
	box, perpetual := d.Create(), d.Create("--ttl", "0")
	before := shown(l, box.ID)
	if life := before.Expires.Sub(before.Created); life < time.Hour || life > time.Hour+lab.Patience {
		t.Errorf("the default life is %v", life)
	}
	l.Weir("extend", box.ID, "2d").OK()
	if got := shown(l, box.ID).Expires.Sub(before.Expires); got != 48*time.Hour {
		t.Errorf("extending by 2d added %v", got)
	}
	l.Weir("extend", perpetual.ID, "1s").Has("never").OK()

	command := l.Start(box.Command("sh", "-c", "echo idling; sleep 600"))
	command.WaitOutput("idling")
	l.Weir("extend", box.ID, "--ttl", "1ms").OK()
	if r := command.Wait().Fails("time to live"); r.Code != 125 {
		t.Error(r)
	}
	l.WaitFlow(api.Event{Sandbox: box.ID, Action: "remove", Actor: "weir"})
	if got := listed(l); !slices.Equal(got, []string{perpetual.ID}) {
		t.Errorf("left: %v", got)
	}
}

func TestPauseOutlastsTheDaemon(t *testing.T) {
	l := closedLab(t)
	d := l.Serve()
	box := d.Create()
	box.Exec(`(while :; do echo >> /tmp/ticks; sleep 0.02; done) >/dev/null 2>&1 &`).OK()
	l.Weir("pause", box.ID).OK()
	d.Kill()
	d.Start()
	if state := shown(l, box.ID).State; state != api.StatePaused {
		t.Errorf("it is %s", state)
	}
	box.Exec("true").Fails("is paused", "weir resume")
	l.Weir("resume", box.ID).OK()
	box.Exec(`rm /tmp/ticks; until [ -s /tmp/ticks ]; do sleep 0.02; done`).OK()

	l.Weir("pause", box.ID).OK()
	l.Weir("rm", box.ID).OK()
	d.Stop()
	nothingLeft(l)
}

func TestNamespaceDriverRefusesByName(t *testing.T) {
	l := closedLab(t)
	box := l.Serve().Create("--driver", "namespace")
	for feature, args := range map[string][]string{
		"snapshots":       {"snapshot", box.ID},
		"forks":           {"fork", box.ID},
		"sleeping":        {"sleep", box.ID},
		"an idle timeout": {"create", "--driver", "namespace", "--idle", "1m"},
	} {
		l.Weir(args...).Fails("the namespace driver does not support " + feature)
	}
	box.Exec("true").OK()
}

func TestSandboxesOutliveTheDaemon(t *testing.T) {
	l, origin := lifeLab(t)
	d := l.Serve()
	box, revoked, brief := d.Create("--tag", "team=a"), d.Create(), d.Create()
	wantStatus(l, box, "/counted", "200")
	wantStatus(l, box, "/unmarked-only", "200")
	l.Weir("label", "add", box.ID, "marked").OK()
	l.Weir("credential", "revoke", revoked.ID, "pay").OK()
	before, placeholder := shown(l, box.ID), box.Env("KEY")
	// This one tries all through the outage.
	box.Exec(`(for i in $(seq 600); do curl -s -m 1 https://api.example.com/eager; [ -e /tmp/stop ] && break; sleep 0.1; done) >/dev/null 2>&1 &`).OK()
	l.WaitFlow(api.Event{Path: "/eager"})
	l.Weir("extend", brief.ID, "--ttl", "1s").OK()
	expired := time.Now().Add(time.Second)

	d.Kill()
	connections := origin.Connections()
	time.Sleep(time.Until(expired))
	if now := origin.Connections(); now > connections+1 { // one may have been on its way
		t.Errorf("%d connections arrived while Weir was down", now-connections)
	}
	d.Start()

	box.Exec("touch /tmp/stop").OK()
	after := shown(l, box.ID)
	if after.PID != before.PID || after.Address != before.Address || !after.Expires.Equal(before.Expires) || after.Tags["team"] != "a" {
		t.Errorf("it was %+v\nand is %+v", before, after)
	}
	if got := listed(l); !slices.Equal(got, []string{box.ID, revoked.ID}) {
		t.Errorf("adopted: %v", got)
	}
	if got := box.Exec("echo $KEY").OK(); got != placeholder {
		t.Errorf("the placeholder was %s and is %s", placeholder, got)
	}
	wantStatus(l, box, "/counted", "200")
	if !slices.ContainsFunc(origin.Requests(), func(r lab.Request) bool {
		return r.URI == "/counted" && r.Header.Get("Authorization") == "Bearer "+lifeSecret
	}) {
		t.Error("the origin did not get the real key")
	}
	wantStatus(l, box, "/counted", "429")
	wantStatus(l, box, "/unmarked-only", "403")
	wantStatus(l, revoked, "/", "403")
	l.Weir("show", box.ID).Has("two: 2 of 2 spent", "marked")
	l.WaitFlow(api.Event{Sandbox: box.ID, Kind: api.KindSyscall, Args: []string{"/usr/bin/touch", "touch", "/tmp/stop"}})
	l.NoLeak(lifeSecret)
}

func TestAdoptedSandboxWhosePolicyIsGone(t *testing.T) {
	l, _ := lifeLab(t)
	d := l.Serve()
	box := d.Create()
	d.Stop()
	l.Rules(strings.Replace(lifeRules, `policy "p"`, `policy "renamed"`, 1))
	d.Start()
	wantStatus(l, box, "/", "403")
	l.Weir("policy", "set", box.ID, "renamed").OK()
	wantStatus(l, box, "/", "200")
}

// reboot does to a lab's sandboxes what a restart of the host would.
func reboot(l *lab.Lab, d *lab.Daemon) {
	l.T.Helper()
	boxes := weirJSON[[]api.Sandbox](l, "ls")
	d.Kill()
	for _, box := range boxes {
		if box.PID > 0 {
			_ = syscall.Kill(box.PID, syscall.SIGKILL)
		}
	}
	for _, trace := range traces(l) {
		if fields := strings.Fields(trace); fields[0] == "mount" {
			if err := syscall.Unmount(fields[2], syscall.MNT_DETACH); err != nil {
				l.T.Fatal(err)
			}
		}
	}
	d.Start()
}

func TestCleanUpAfterAReboot(t *testing.T) {
	l, _ := lifeLab(t)
	d := l.Serve()
	old := d.Create("--ttl", "0")
	reboot(l, d)
	l.WaitFlow(api.Event{Sandbox: old.ID, Action: "remove"})
	fresh := d.Create()
	wantStatus(l, fresh, "/", "200")
	l.Weir("rm", fresh.ID).OK()
	d.Stop()
	nothingLeft(l)
}

func TestOthersCarryOnWhenAMachineDies(t *testing.T) {
	l := closedLab(t)
	d := l.Serve()
	victim, other := d.Create(), d.Create()
	command := l.Start(victim.Command("sh", "-c", "echo idling; sleep 600"))
	command.WaitOutput("idling")
	if err := syscall.Kill(shown(l, victim.ID).PID, syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	if r := command.Wait().Fails(victim.ID); r.Code != 125 {
		t.Error(r)
	}
	l.WaitFlow(api.Event{Sandbox: victim.ID, Action: "remove"})
	other.Exec("true").OK()
	l.Weir("rm", other.ID).OK()
	d.Stop()
	nothingLeft(l)
}
