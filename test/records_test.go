package test

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

const recordRules = `
credential "token" "key" {
  env    = "KEY"
  hosts  = ["api.example.com"]
  secret = env("KEY")
}
policy "p" {
  credentials = ["key"]
  inspect { secrets = "flag" }
  allow "api" { hosts = ["api.example.com"] }
  ask "held" {
    hosts = ["api.example.com"]
    paths = ["/held"]
  }
  allow "tcp" {
    protocol = "tcp"
    hosts    = ["tcp.example.com"]
    ports    = [7000]
  }
  allow "udp" {
    protocol = "udp"
    hosts    = ["udp.example.com"]
    ports    = [7000]
  }
}`

const recordKey = "made-up-key-0123456789abcdef"

func orFail[T any](v T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return v
	}
}

// recordLab has an origin that never answers /hang.
func recordLab(t *testing.T) (*lab.Lab, *lab.Origin) {
	l := lab.New(t)
	l.Setenv("KEY", recordKey)
	l.Rules(recordRules)
	return l, l.Origin("api.example.com", http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, "/hang") {
			<-r.Context().Done()
		}
	}))
}

// inBackground makes a request whose outcome does not matter.
func inBackground(t *testing.T, s *lab.Sandbox, path string) {
	req := orFail(http.NewRequestWithContext(t.Context(), "GET", "https://api.example.com"+path, nil))(t)
	req.Header.Set("Authorization", "Bearer "+s.Env("KEY"))
	client := s.Client()
	go func() {
		if resp, err := client.Do(req); err == nil {
			_ = resp.Body.Close()
		}
	}()
}

// closings returns the records that end a flow.
func closings(l *lab.Lab, like api.Event) []api.Event {
	return slices.DeleteFunc(l.Flows(like), func(ev api.Event) bool { return ev.Open || ev.Verdict == api.VerdictHold })
}

// journalsOf returns the names of the journals that a process has open.
func journalsOf(t *testing.T, pid int) (paths []string) {
	for _, fd := range orFail(filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid)))(t) {
		if target, _ := os.Readlink(fd); strings.HasPrefix(target, "/dev/shm/") {
			paths = append(paths, fd)
		}
	}
	return paths
}

func TestAKillLeavesOneRecordOfAllThatLeft(t *testing.T) {
	t.Parallel()
	for _, victim := range []string{"gateway", "daemon", "both"} {
		t.Run(victim, func(t *testing.T) {
			t.Parallel()
			l, origin := recordLab(t)
			servers := map[string]*lab.Raw{"tcp": l.TCP("tcp.example.com", 7000, nil), "udp": l.UDP("udp.example.com", 7000)}
			d := l.Serve()
			s := d.Create()
			s.Fetch("GET", "https://api.example.com/control", "")
			l.WaitFlow(api.Event{Path: "/control"})
			inBackground(t, s, "/held")
			held := l.WaitFlow(api.Event{Path: "/held", Verdict: api.VerdictHold})
			for network, server := range servers {
				conn := orFail(s.Dial(t.Context(), network, network+".example.com:7000"))(t)
				defer conn.Close()
				l.Eventually("bytes over "+network, func() bool {
					_, _ = io.WriteString(conn, "hello")
					return server.Got.String() != ""
				})
			}
			inBackground(t, s, "/hang/"+recordKey)
			l.Eventually("the request to arrive", func() bool { return len(origin.Requests()) == 2 })

			journals := journalsOf(t, d.Cmd.Process.Pid)
			if len(journals) != 1 {
				t.Fatalf("the daemon has the journals %v", journals)
			}
			f := orFail(os.Open(journals[0]))(t)
			if text := string(orFail(io.ReadAll(io.LimitReader(f, 1<<20)))(t)); strings.Contains(text, recordKey) || !strings.Contains(text, "/hang/") {
				t.Error("the journal has the real key, or not the request")
			}
			_ = f.Close()

			// This request and its lookup are over, but their records are on their way to a daemon that does not read.
			gateway := d.Gateways()[0]
			lookups := api.Event{Kind: api.KindDNS, DstHost: "api.example.com"}
			l.Eventually("the lookups so far", func() bool { return len(l.Flows(lookups)) == 3 })
			if victim != "gateway" {
				d.Signal(syscall.SIGSTOP)
			}
			s.Fetch("GET", "http://api.example.com/done", "")
			if victim != "daemon" {
				_ = syscall.Kill(gateway, syscall.SIGKILL)
			}
			if victim != "gateway" {
				d.Kill()
				d.Start()
			}
			if ev := l.WaitFlow(api.Event{ID: held.ID, Reason: api.ReasonInterrupted}); ev.Verdict != api.VerdictError || !strings.Contains(ev.Detail, "never sent") {
				t.Errorf("the held request ends with %+v", ev)
			}
			l.WaitFlow(api.Event{Kind: api.KindHTTP, Verdict: api.VerdictAllow, Reason: api.ReasonInterrupted, Credentials: []string{"key"}, Sandbox: s.ID, Rule: "api"})
			d.Kill()
			d.Start()
			for _, like := range []api.Event{
				{Path: "/control", Status: 200}, {Path: "/control"}, {Path: "/held"}, {Path: "/done"},
				{Kind: api.KindHTTP, Verdict: api.VerdictAllow, Credentials: []string{"key"}},
				{Kind: api.KindConn, Rule: "tcp", Reason: api.ReasonInterrupted}, {Kind: api.KindConn, Rule: "udp", Reason: api.ReasonInterrupted},
			} {
				if got := closings(l, like); len(got) != 1 {
					t.Errorf("%d records like %+v: %+v", len(got), like, got)
				}
			}
			if got := l.Flows(lookups); len(got) != 4 {
				t.Errorf("four lookups have the records %+v", got)
			}
			for _, format := range []string{"ocsf", "ecs", "cef"} {
				l.Weir("flows", "--id", held.ID, "--format", format).Has("interrupted").OK()
			}
			l.Weir("flows", "verify").OK()
			l.NoLeak(recordKey)
		})
	}
}

func TestTheNextRunLogsWhatAKilledOneHadSent(t *testing.T) {
	t.Parallel()
	l, origin := recordLab(t)
	run := l.Start(l.RunCommand("--", "curl", "-sS", "https://api.example.com/hang"))
	run.Until("the request to arrive", func() bool { return len(origin.Requests()) == 1 })
	l.Run("true").OK()
	if got := closings(l, api.Event{Path: "/hang"}); len(got) != 0 {
		t.Fatalf("a flow of a run that goes on was closed: %+v", got)
	}
	run.Signal(syscall.SIGKILL)
	run.Wait()
	l.Eventually("a later run to log it", func() bool {
		l.Run("true").OK()
		return len(closings(l, api.Event{Path: "/hang", Reason: api.ReasonInterrupted})) == 1
	})
}

func TestADrainingGatewaysFlowsOutlastItsKill(t *testing.T) {
	t.Parallel()
	l, origin := recordLab(t)
	l.Install(lab.Binary(t, "weir"))
	d := l.Serve()
	s := d.Create()
	inBackground(t, s, "/hang")
	l.Eventually("the request to arrive", func() bool { return len(origin.Requests()) == 1 })
	old := d.Gateways()[0]
	upgradeNow(l)
	s.Fetch("GET", "https://api.example.com/after", "")
	l.WaitFlow(api.Event{Path: "/after"})
	if got := closings(l, api.Event{Path: "/hang"}); len(got) != 0 {
		t.Fatalf("the upgrade closed a flow that goes on: %+v", got)
	}
	_ = syscall.Kill(old, syscall.SIGKILL)
	l.WaitFlow(api.Event{Path: "/hang", Reason: api.ReasonInterrupted})
}
