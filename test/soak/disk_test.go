package soak

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

// smallDisk puts the lab's state and log on a file system of their own, and
// returns a function that fills it up or makes room again.
func smallDisk(l *lab.Lab) (setFull func(bool)) {
	dir := l.Path("state")
	check(l.T, os.Mkdir(dir, 0o700))
	check(l.T, unix.Mount("tmpfs", dir, "tmpfs", 0, "size=64m,mode=700"))
	l.T.Cleanup(func() { check(l.T, unix.Unmount(dir, unix.MNT_DETACH)) })
	check(l.T, os.Symlink("state/flows", l.LogPath()))
	ballast := must(os.Create(dir + "/ballast"))(l.T)
	l.T.Cleanup(func() { _ = ballast.Close() })
	return func(full bool) {
		if !full {
			check(l.T, ballast.Truncate(0))
		}
		for block := make([]byte, 1<<20); full; {
			_, err := ballast.Write(block)
			full = err == nil
		}
	}
}

// padding makes a record long, so that few of them fill what the log has allocated.
var padding = strings.Repeat("/abcdefg", 1000)

func TestAFullDisk(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	setFull := smallDisk(l)
	origin := l.Origin("api.example.com", nil)
	l.Setenv("KEY", apiKey)
	l.Rules(keyRules)
	r := serve(l)
	s, other := r.daemon.Create(), r.daemon.Create()
	client, key := s.Client(), s.Env("KEY")
	r.mustPass(client, apiURL, key)

	setFull(true)
	defer setFull(false)
	var got outcome
	serial := 0
	l.Eventually("a refusal, once the log has only its reserve", func() bool {
		serial++
		got = r.get(client, fmt.Sprint(apiURL, serial, padding), key)
		return got.status != http.StatusOK
	})
	if got.reason == "" {
		t.Errorf("the refusal does not say why: %v", got)
	}
	passed := len(origin.Requests())
	s.Exec(`curl -fsS "$1"`, apiURL).Fails()
	if len(origin.Requests()) > passed {
		t.Error("a request passed that could not be logged")
	}
	// A change may be refused, or fit in what the state file has spare.
	var labels []string
	for i := range 20 {
		if label := fmt.Sprint("label-", i); r.control.AddLabel(t.Context(), other.ID, label) == nil {
			labels = append(labels, label)
		}
	}
	revoked := r.control.Revoke(t.Context(), other.ID, "key") == nil
	l.Weir("create", "--driver", lab.Driver).Fails("no space left")

	setFull(false)
	r.waitToPass(client, apiURL+"again", key)
	l.WaitFlow(api.Event{Path: "/again", Status: http.StatusOK})
	for _, request := range origin.Requests() {
		l.WaitFlow(api.Event{Path: request.URI, Verdict: api.VerdictAllow})
	}
	r.daemon.Kill()
	r.daemon.Start()
	now := must(r.control.Sandbox(t.Context(), other.ID))(t)
	if revoked && !now.Credentials[0].Revoked || slices.ContainsFunc(labels, func(label string) bool { return !slices.Contains(now.Labels, label) }) {
		t.Errorf("acknowledged %v and revoked = %v, but has %+v", labels, revoked, now)
	}
	if all := must(r.control.Sandboxes(t.Context()))(t); len(all) != 2 {
		t.Errorf("the failed create left something: %+v", all)
	}
	r.daemon.Create().Exec(`curl -fsS "$1"`, apiURL).OK()
	l.Weir("flows", "verify", l.LogPath()).OK()
}

const tunnelRules = `
policy "p" {
  allow "api" { hosts = ["api.example.com"] }
  ask "held" { paths = ["/held"] }
  allow "echo" {
    protocol = "tcp"
    hosts    = ["echo.example.com"]
    ports    = [7000]
  }
}`

// openTunnel returns a function that says whether bytes still pass through it.
func openTunnel(l *lab.Lab, s *lab.Sandbox) (passes func() bool) {
	conn := must(s.Dial(l.T.Context(), "tcp", "echo.example.com:7000"))(l.T)
	l.T.Cleanup(func() { _ = conn.Close() })
	passes = func() bool {
		_, _ = io.WriteString(conn, "x")
		_, err := conn.Read(make([]byte, 1))
		return err == nil
	}
	if !passes() {
		l.T.Fatal("the tunnel carries nothing")
	}
	return passes
}

func TestAFullDiskLosesNoRecordInSilence(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	setFull := smallDisk(l)
	origin := l.Origin("api.example.com", nil)
	l.TCP("echo.example.com", 7000, nil)
	l.Rules(tunnelRules)
	r := serve(l)
	s, other := r.daemon.Create(), r.daemon.Create()
	client, passes := s.Client(), openTunnel(l, s)
	l.Weir("grant", "add", other.ID, "--host", "before.example.com").OK()
	go r.get(s.Client(), apiURL+"held", "")
	held := l.WaitFlow(api.Event{Path: "/held", Verdict: api.VerdictHold})
	if out := l.Weir("flows", "verify").OK(); strings.Contains(out, "gap") {
		t.Errorf("before the disk is full: %s", out)
	}

	setFull(true)
	defer setFull(false)
	l.Eventually("a refusal", func() bool { return r.get(client, apiURL+padding, "").status != http.StatusOK })
	l.Eventually("the tunnel to end", func() bool { return !passes() })
	l.WaitFlow(api.Event{Kind: api.KindConn, Rule: "echo", Reason: api.ReasonUpstream})
	l.Weir("grant", "add", other.ID, "--host", "after.example.com").Fails("nothing was changed", "no space left")
	l.Weir("approval", "approve", held.ID).Fails("nothing was changed")
	l.Weir("token", "add", "late", "--role", "admin").Fails("nothing was changed")
	// Refusals get a part of the reserve, and then wait in memory.
	for range 200 {
		r.get(client, apiURL+padding, "")
	}
	l.Weir("cutoff", other.ID) // it may say that the state has no room
	l.WaitFlow(api.Event{Action: "cut_off", Sandbox: other.ID})
	l.Weir("reconnect", other.ID).Fails("nothing was changed")

	r.daemon.Kill()
	r.daemon.Start()
	l.Weir("flows", "verify").Has("the log is not complete", "while the flow log could not be written").OK()
	l.WaitFlow(api.Event{ID: held.ID, Reason: api.ReasonInterrupted})
	setFull(false)
	r.waitToPass(s.Client(), apiURL+"again", "")
	l.WaitFlow(api.Event{Path: "/again", Status: http.StatusOK})
	if got, logged := len(origin.Requests()), len(l.Flows(api.Event{Kind: api.KindHTTP, Verdict: api.VerdictAllow})); got != logged {
		t.Errorf("the origin got %d requests, and the log has %d", got, logged)
	}
	if grants := must(r.control.Sandbox(t.Context(), other.ID))(t).Grants; len(grants) != 1 || len(l.Flows(api.Event{Action: "grant.add"})) != 1 {
		t.Errorf("the grants are %+v", grants)
	}
}

func TestAStalledLogDelaysNeitherACutOffNorANeighbour(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.Origin("api.example.com", nil)
	l.TCP("echo.example.com", 7000, nil)
	l.Rules(tunnelRules)
	check(t, unix.Mkfifo(l.Path("pipe"), 0o600))
	pipe := must(os.OpenFile(l.Path("pipe"), os.O_RDWR, 0))(t)
	t.Cleanup(func() { _ = pipe.Close() })
	r := &rig{Lab: l, daemon: l.Serve("--log", l.Path("pipe"))}
	loud, quiet := r.daemon.Create(), r.daemon.Create()
	loudClient, quietClient, passes := loud.Client(), quiet.Client(), openTunnel(l, loud)
	l.Weir("label", "add", quiet.ID, "control").OK()

	// Nobody reads the pipe, and these come to more than every queue on the way holds.
	const refusals = 3000
	for range refusals {
		if got := r.get(loudClient, "https://other.example.com"+padding, ""); got.status == 0 {
			t.Fatal(got)
		}
	}
	r.mustPass(quietClient, apiURL+"quiet", "")
	r.get(quietClient, "https://other.example.com/refused", "")
	l.Weir("cutoff", loud.ID).Fails("in force, but its record is not on disk")
	if passes() {
		t.Error("the tunnel outlasts the cut-off")
	}
	l.Weir("reconnect", loud.ID).Fails("nothing was changed")

	log := must(os.Create(l.LogPath()))(t)
	go func() { _, _ = io.Copy(log, pipe); _ = log.Close() }()
	for _, like := range []api.Event{{Path: "/quiet"}, {Path: "/refused"}, {Action: "cut_off"}, {Kind: api.KindConn, Reason: api.ReasonCutOff}} {
		l.WaitFlow(like)
	}
	var events []api.Event
	l.Eventually("each refusal to be logged or counted", func() bool {
		total := 0
		events = l.Flows(api.Event{Sandbox: loud.ID, Kind: api.KindHTTP, Verdict: api.VerdictDeny})
		for _, ev := range events {
			total += max(1, ev.Count)
		}
		return total == refusals
	})
	if len(events) > refusals/4 {
		t.Errorf("%d refusals waited in memory", len(events))
	}
}
