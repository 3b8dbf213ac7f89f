//go:build fleet

package fleet

import (
	"encoding/hex"
	"fmt"
	"math/rand/v2"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/weirproject/weir/test/internal/lab"
)

const (
	realKey = "fleet-7Hq2Lm9Xc4Vb8Nz1Rt6Yp3Ws5Kd0Fg"
	limit   = 60
)

var rules = fmt.Sprintf(`credential "token" "api" {
  env    = "KEY"
  hosts  = ["api.example.com"]
  secret = nomad("weir/secrets/api", "key")
}
policy "p" {
  credentials = ["api"]
  allow "api" { hosts = ["api.example.com"] }
  budget "charges" {
    paths  = ["/charges"]
    limit  = %d
    shared = true
  }
}
`, limit)

// scene is a cluster with one sandbox on each node.
type scene struct {
	*cluster
	boxes   []report
	charges atomic.Int32
}

// answer is what a node's sandbox is told when it uses the key.
func (s *scene) answer(r report, path string) string {
	return s.Do(s.exec(r, `curl -sS -m 5 -H "Authorization: Bearer $KEY" https://api.example.com`+path)).Stdout
}

func (s *scene) wantAnswers(path, want string) {
	s.T.Helper()
	for _, r := range s.boxes {
		if got := s.answer(r, path); !strings.Contains(got, want) {
			s.T.Errorf("%s was told %q, want %q", r.ID, got, want)
		}
	}
}

func TestFleet(t *testing.T) {
	s := &scene{cluster: newCluster(t)}
	s.Origin("api.example.com", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer "+realKey {
			http.Error(w, "wrong key", http.StatusUnauthorized)
			return
		}
		if r.URL.Path == "/charges" {
			s.charges.Add(1)
		}
		_, _ = fmt.Fprintln(w, "welcome")
	}))
	s.nomad("var", "put", "weir/secrets/api", "key="+realKey)
	s.runJobs()
	s.await("three daemons", func(report) bool { return true })

	for _, step := range []struct {
		name string
		run  func(*scene)
	}{
		{"rules are published once they pass", publishing}, {"sandboxes spread and get the real key", spreading},
		{"a list reaches all three", listing}, {"a revocation stops all three", revoking}, {"a shared budget is never overspent", spending},
		{"a partitioned node fails closed and recovers", partitioning}, {"a server restart loses nothing", restarting},
		{"a drain ends its sandboxes", draining},
	} {
		began := time.Now()
		if step.run(s); t.Failed() {
			t.Fatalf("FAILED: %s", step.name)
		}
		t.Logf("ok: %s (%.1fs)", step.name, time.Since(began).Seconds())
	}
	s.NoLeak(realKey)
}

func publishing(s *scene) {
	s.fleet("publish", s.Rules(rules)).Has("enforced by 3 nodes").OK()
	hash := s.status()[0].RulesHash

	var names strings.Builder
	for random, noise := rand.NewChaCha8([32]byte{}), make([]byte, 30); names.Len() < 40<<20; {
		_, _ = random.Read(noise)
		names.WriteString(hex.EncodeToString(noise) + ".test\n")
	}
	s.Write("huge.txt", names.String())
	for text, want := range map[string]string{
		`polcy "q" {}`: `did you mean "policy"`,
		"test \"t\" {\n policy = \"p\"\n request = \"GET https://other.test/\"\n expect = \"allow\"\n}": `the test "t" fails`,
		`list "huge" { file = "huge.txt" }`: "too large to publish",
	} {
		s.fleet("publish", s.Write("bad.hcl", rules+text)).Fails(want)
	}
	s.await("the good rules to stay", func(r report) bool { return r.RulesHash == hash && r.State == "current" })

	s.fleet("revoke", "apy").Fails(`did you mean "api"`)
	good := s.operatorToken
	s.operatorToken = "00000000-0000-0000-0000-000000000000"
	s.fleet("revoke", "api").Fails("refuses the token", "NOMAD_TOKEN")
	s.operatorToken = good
}

func spreading(s *scene) {
	script := s.Write("agent.sh", `curl -sS -H "Authorization: Bearer $KEY" https://api.example.com/; echo "holding $KEY"; exec sleep 900`)
	for n := range s.nodes {
		s.nomad("job", "dispatch", "-detach", "-meta", "policy=p", "sandbox", script)
		s.Eventually("its placement", func() bool { return len(s.allocations("sandbox/")) == n+1 })
	}
	s.boxes = s.await("a sandbox on each node", func(r report) bool { return len(r.Sandboxes) == 1 })
	for _, a := range s.allocations("sandbox/") {
		s.Eventually("the output of "+a.JobID, func() bool {
			out := s.Do(s.nomadCommand("alloc", "logs", "-task", "run", a.ID)).Stdout
			return strings.Contains(out, "welcome") && strings.Contains(out, "PLACEHOLDER")
		})
	}
}

func listing(s *scene) {
	listed := s.Rules(rules + "list \"bad\" { file = \"bad.txt\" }\nbaseline \"all\" {\n deny \"feed\" { hosts = list.bad }\n}")
	for _, turn := range [][2]string{{"0.0.0.0 example.com", "feed"}, {"example.org", "welcome"}} {
		s.Write("bad.txt", turn[0])
		s.fleet("publish", listed).Has("enforced by 3 nodes").OK()
		s.wantAnswers("/", turn[1])
	}
	s.fleet("publish", s.Write("other.hcl", `policy "q" {}`)).Fails("--force")
	s.fleet("publish", s.Rules(rules)).Has("enforced by 3 nodes").OK()
}

func revoking(s *scene) {
	var took []time.Duration
	for round := range 20 {
		said := s.fleet("revoke", "api").Has("enforced by 3 nodes")
		said.OK()
		d, _ := time.ParseDuration(regexp.MustCompile(` in (\S+),`).FindStringSubmatch(said.Stderr)[1])
		if took = append(took, d); round < 3 {
			s.wantAnswers("/", `"reason":"revoked"`)
		}
		if s.fleet("restore", "api").OK(); round < 3 {
			s.wantAnswers("/", "welcome")
		}
	}
	slices.Sort(took)
	s.T.Logf("of %d revocations, the median spread in %v and the slowest in %v", len(took), took[len(took)/2], took[len(took)-1])
}

func spending(s *scene) {
	s.Eventually("the budget to be used up", func() bool {
		var spenders []*lab.Process
		for _, r := range s.boxes {
			spenders = append(spenders, s.Start(s.exec(r, `curl -s -Z -H "Authorization: Bearer $KEY" 'https://api.example.com/charges?[1-50]'`)))
		}
		for _, p := range spenders {
			p.Wait()
		}
		return s.charges.Load() >= limit
	})
	s.wantAnswers("/charges", `"reason":"budget"`)
	if n := s.charges.Load(); n != limit {
		s.T.Errorf("%d charges arrived, under a limit of %d", n, limit)
	}
}

func partitioning(s *scene) {
	cut, lonely := s.nodes[0], s.boxes[0]
	cut.connect(false)
	s.fleet("revoke", "api", "--wait", "1s").Fails("enforced by 2 nodes", cut.name+": no answer")
	s.fleet("restore", "api", "--wait", "1s").Fails(cut.name)
	s.Eventually("its credentials to lapse", func() bool { return strings.Contains(s.answer(lonely, "/"), "out of touch with its fleet") })
	if got := s.answer(s.boxes[1], "/"); !strings.Contains(got, "welcome") {
		s.T.Errorf("another node was told %q", got)
	}

	// What is published meanwhile holds before the node uses a credential again.
	narrower := strings.Replace(rules, `allow "api"`, "deny \"late\" { paths = [\"/late\"] }\n allow \"api\"", 1)
	s.fleet("publish", s.Rules(narrower)).Has("enforced by 2 nodes", cut.name+" is out of touch").OK()
	cut.connect(true)
	s.Eventually("its recovery", func() bool {
		if strings.Contains(s.answer(lonely, "/late"), "welcome") {
			s.T.Error("it used a credential under its old rules")
		}
		return strings.Contains(s.answer(lonely, "/"), "welcome")
	})
	s.wantAnswers("/late", `"rule":"late"`)
}

func restarting(s *scene) {
	s.fleet("revoke", "api").OK()
	before := s.await("the revocation", func(r report) bool { return len(r.Revoked) == 1 })
	s.server.Signal(syscall.SIGKILL)
	s.server.Wait()
	s.fleet("status").Fails("cannot reach Nomad")
	s.startServer()

	s.await("all to be as it was", func(r report) bool {
		return r.State == "current" && r.RulesHash == before[0].RulesHash && len(r.Revoked) == 1 && len(r.Sandboxes) == 1
	})
	s.wantAnswers("/", `"reason":"revoked"`)
	s.fleet("restore", "api").OK()
	for _, r := range s.boxes {
		s.Eventually(r.ID+" to serve again", func() bool { return strings.Contains(s.answer(r, "/"), "welcome") })
	}
	s.wantAnswers("/charges", `"reason":"budget"`)
}

func draining(s *scene) {
	drained := s.boxes[2]
	id := s.nomad("node", "status", "-t", fmt.Sprintf(`{{range .}}{{if eq .Name %q}}{{.ID}}{{end}}{{end}}`, drained.ID))
	s.nomad("node", "drain", "-enable", "-yes", "-deadline", "2s", "-ignore-system", id)
	s.await("the end of its sandbox", func(r report) bool { return !slices.Contains(r.Sandboxes, drained.Sandboxes[0]) })
	s.nomad("node", "drain", "-enable", "-yes", "-deadline", "1m", id)
	s.Eventually("the node to leave the fleet", func() bool { return len(s.status()) == 2 })
	s.fleet("revoke", "api").Has("enforced by 2 nodes").OK()
}
