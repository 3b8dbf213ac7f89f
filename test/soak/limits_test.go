package soak

import (
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/weirproject/weir/test/internal/lab"
)

const neighbourURL = "https://api.example.com/neighbour"

// street has a sandbox that will misbehave, and its neighbour.
type street struct {
	*rig
	origin          *http.Server
	pest, neighbour *lab.Sandbox
}

func newStreet(t *testing.T) *street {
	l := lab.New(t)
	page := strings.Repeat("word ", 200)
	s := &street{origin: webServer(l, pestHost, func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			t.Errorf("the origin got %s", r.URL.Path)
		}
		_, _ = io.WriteString(w, page)
	})}
	l.Rules(`policy "p" {
  allow "api" { hosts = ["api.example.com"] }
  ask "held" { paths = ["/held"] }
  deny "large" {
    paths = ["/json"]
    when  = request.json.amount > 100
  }
  inspect { unscannable = "deny" }
}`)
	s.rig = serve(l)
	s.pest = s.daemon.Create("--cpus", "1", "--mount", must(os.Executable())(t)+":"+pestPath)
	s.neighbour = s.daemon.Create()
	return s
}

// misbehave runs an abuse for as long as meanwhile takes.
func (s *street) misbehave(name, speed string, meanwhile func(pest *lab.Process)) {
	s.T.Helper()
	cmd := s.Command("exec", "-i", s.pest.ID, "--", pestPath, pestCommand, name, speed)
	stdin := must(cmd.StdinPipe())(s.T)
	pest := s.Start(cmd)
	pest.WaitOutput("pestering")
	meanwhile(pest)
	_ = stdin.Close()
	pest.Wait().OK()
}

func (s *street) waitUntilStopped(a abuse) {
	s.T.Helper()
	a.stopped.Sandbox = s.pest.ID
	s.WaitFlow(a.stopped)
}

// recover waits for the daemon to let go of all that the pest made it hold.
func (s *street) recover(before usage) {
	s.T.Helper()
	client := s.pest.Client()
	s.waitToPass(client, neighbourURL, "")
	client.CloseIdleConnections()
	s.origin.SetKeepAlivesEnabled(false)
	s.settle(usage{before.heap + 16<<20, before.goroutines + 8, before.descriptors + 8})
	s.origin.SetKeepAlivesEnabled(true)
}

func TestALimitStopsOnlyItsOwnSandbox(t *testing.T) {
	t.Parallel()
	for _, a := range abuses {
		t.Run(a.name, func(t *testing.T) {
			s := newStreet(t)
			before := s.usage()
			s.misbehave(a.name, paced, func(*lab.Process) {
				s.waitUntilStopped(a)
				s.neighbour.Exec(`curl -fsS "$1"`, neighbourURL).OK()
			})
			s.recover(before)
		})
	}
}
