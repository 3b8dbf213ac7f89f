package test

import (
	"encoding/json"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

const reportRules = `
credential "token" "key" {
  env    = "KEY"
  hosts  = ["api.example.com"]
  secret = env("REAL")
}
policy "p" {
  credentials = ["key"]
  allow "api" { hosts = ["api.example.com"] }
  deny "no-admin" { paths = ["/admin*"] }
  budget "spend" {
    methods = ["POST"]
    amount  = request.form.amount
    limit   = 0.05
  }
}`

func newReportLab(t *testing.T) (*lab.Lab, *lab.Daemon) {
	t.Parallel()
	l := lab.New(t)
	l.Setenv("REAL", "made-up-0123456789abcdef")
	l.Rules(reportRules)
	l.Origin("api.example.com", nil)
	return l, l.Serve()
}

func TestOneCurlWritesAtMostSixRecords(t *testing.T) {
	l, d := newReportLab(t)
	s := d.Create()
	before := l.WaitFlow(api.Event{Action: "create"}).Seq
	l.Do(s.Command("curl", "-sS", "https://api.example.com/")).OK()
	l.WaitFlow(api.Event{Kind: api.KindHTTP})
	l.Weir("rm", s.ID).OK()
	events := slices.DeleteFunc(l.Flows(api.Event{Sandbox: s.ID}), func(ev api.Event) bool { return ev.Seq <= before || ev.Action == "remove" })
	if len(events) > 6 {
		t.Errorf("%d records: %+v", len(events), events)
	}
	for _, ev := range events {
		traffic := ev.Kind == api.KindHTTP || ev.Kind == api.KindDNS
		if ev.Owner == "" || traffic && (path.Base(ev.Process) != "curl" || ev.PID == 0 || ev.Command != "curl") {
			t.Errorf("this does not say whose it is: %+v", ev)
		}
	}
}

func TestTwoCommandsAtOnceAreToldApart(t *testing.T) {
	l, d := newReportLab(t)
	s := d.Create()
	const rounds = 20
	s.Exec(`cp "$(command -v curl)" /tmp/one && cp /tmp/one /tmp/two`).OK()
	var running []*lab.Process
	for shell, name := range map[string]string{"sh": "one", "bash": "two"} {
		running = append(running, l.Start(s.Command(shell, "-c", fmt.Sprintf(`for i in $(seq %d); do /tmp/%s -sS https://api.example.com/%s/%[2]s; done`, rounds, name, shell))))
	}
	for _, p := range running {
		p.Wait().OK()
	}
	l.Eventually("every record", func() bool { return len(l.Flows(api.Event{Kind: api.KindHTTP})) == 2*rounds })
	pids := map[int]bool{}
	for _, ev := range l.Flows(api.Event{Kind: api.KindHTTP}) {
		if pids[ev.PID] = true; ev.Path != "/"+ev.Command+"/"+path.Base(ev.Process) || ev.CommandID == 0 {
			t.Errorf("%s is put down to %q of %q", ev.Path, ev.Process, ev.Command)
		}
	}
	if len(pids) != 2*rounds {
		t.Errorf("%d processes are named", len(pids))
	}
}

func TestAReportOutlivesItsSandbox(t *testing.T) {
	l, d := newReportLab(t)
	s, other := d.Create("--name", "fix", "--tag", "team=a"), d.Create()
	other.Exec("curl -s https://api.example.com/others").OK()
	s.Exec(`for amount in 0.004 0.042; do curl -s -H "Authorization: Bearer $KEY" -d amount=$amount https://api.example.com/pay; done
		curl -s 'https://api.example.com/admin<script>'; curl -s https://elsewhere.example.com/`).OK()
	if ev := l.WaitFlow(api.Event{Kind: api.KindHTTP, DstHost: "elsewhere.example.com"}); ev.DstIP != "" {
		t.Errorf("a name that was never resolved has the address %s", ev.DstIP)
	}
	l.Weir("show", s.ID).Has("0.046 of 0.05").OK()
	l.Weir("rm", s.ID).OK()

	var r api.Report
	if err := json.Unmarshal([]byte(l.Weir("report", "fix", "--json").OK()), &r); err != nil {
		t.Fatal(err)
	}
	if got := fmt.Sprint(r.Charges, r.Credentials, r.Total.Flows, r.Total.Refused, len(r.Refusals)); got != "[{spend 0.046 }] [{key api.example.com 2}] 4 2 2" || r.Ended.IsZero() || r.StartedBy == "" {
		t.Errorf("%s in %+v", got, r)
	}
	t.Log(l.Weir("report", s.ID).Has("by "+r.StartedBy, "curl", "no-admin", "elsewhere.example.com", "0.046").OK())
	if page := l.Weir("report", "fix", "--html").Has("Flows over time", "no-admin").OK(); strings.Contains(page, "<script") || strings.Contains(page, "src=") {
		t.Errorf("the page runs or loads something:\n%s", page)
	}
	l.Weir("report", "nothing").Fails("nothing")
	l.Weir("top", "--once").Has(other.ID, "api.example.com", "no-admin").OK()

	for filter, want := range map[string]int{
		"--credential key": 2, "--tag team=a": 4, "--tag team=b": 0, "--process curl": 5, "--process wget": 0, "--owner " + r.Owner: 5, "--owner user:x": 0, "--until 1h": 0,
	} {
		if got := strings.Count(l.Weir(strings.Fields("flows --kind http --format json "+filter)...).OK(), `"seq"`); got != want {
			t.Errorf("%s finds %d records, want %d", filter, got, want)
		}
	}
}

func TestTheLogIsSignedAcrossARestart(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.Rules(`policy "p" {}`)
	l.Settings("sink \"file\" \"siem\" {\n path = \"out\"\n kinds = [\"http\"]\n}")
	d := l.Serve()
	key := l.Write("node.pub", l.Weir("flows", "key").OK()+"\r\n")
	for range 2 {
		l.Weir("rm", d.Create().ID).OK()
		l.Weir("flows", "verify", "--key", key).Has("has signed").OK()
		d.Stop()
		l.Weir("flows", "verify", "--key", key, l.LogPath()).Has("has signed").OK()
		d.Start()
	}
	l.Weir("flows", "verify", "--key", strings.Repeat("A", 43)+"=").Fails("not signed with this key")
	l.Eventually("each checkpoint at the sink", func() bool {
		sent, _ := os.ReadFile(l.Path("out"))
		checkpoints := l.Flows(api.Event{Action: "log.checkpoint"})
		return len(checkpoints) > 1 && !slices.ContainsFunc(checkpoints, func(ev api.Event) bool { return !strings.Contains(string(sent), ev.Signature) })
	})
}
