//go:build soak

package soak

import (
	"encoding/binary"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

// skew replaces the daemon with the program in skewed/, and returns a function
// that sets how far its wall clock is off.
func (r *rig) skew() (set func(time.Duration)) {
	t, program := r.T, r.Path("bin/weir")
	if out, err := exec.Command("go", "build", "-tags=soak", "-buildvcs=false", "-ldflags=-s -w -checklinkname=0 -X main.skewFile="+r.Path("skew"), "-o", program, "./skewed").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	check(t, os.Symlink(lab.Binary(t, "weir-init"), r.Path("bin/weir-init")))
	file := must(os.Create(r.Path("skew")))(t)
	t.Cleanup(func() { _ = file.Close() })
	set = func(d time.Duration) {
		must(file.WriteAt(binary.NativeEndian.AppendUint64(nil, uint64(d/time.Second)), 0))(t)
	}
	set(0)
	r.daemon.Stop().OK()
	cmd := r.Command(r.serveArguments()...)
	cmd.Args[slices.Index(cmd.Args, "serve")-1] = program
	r.Start(cmd).Until("the daemon answered", func() bool { _, err := r.control.Node(t.Context()); return err == nil })
	return set
}

func TestAJumpOfTheClock(t *testing.T) {
	const day = 24 * time.Hour
	l := lab.New(t)
	origin := l.Origin("api.example.com", nil)
	l.Origin("granted.example.com", nil)
	l.Setenv("KEY", apiKey)
	l.Rules(`
credential "token" "key" {
  env    = "KEY"
  hosts  = ["api.example.com"]
  secret = env("KEY")
}
policy "p" {
  credentials = ["key"]
  allow "api" { hosts = ["api.example.com", "unseen.example.com"] }
  budget "once" {
    paths = ["/once"]
    limit = 1
    per   = "1h"
  }
}`)
	unseen := l.Origin("unseen.example.com", nil)
	r := serve(l)
	jump := r.skew()
	s := r.daemon.Create("--ttl", "0")
	key := s.Env("KEY")
	// at is a guest whose own clock is off by as much.
	at := func(off time.Duration) *http.Client {
		transport := s.Transport()
		transport.TLSClientConfig.Time = func() time.Time { return time.Now().Add(off) }
		return &http.Client{Transport: transport, Timeout: lab.Patience}
	}
	refused := func(c *http.Client, target, key string, reason api.Reason) {
		t.Helper()
		if got := r.get(c, target, key); got.reason != reason {
			t.Errorf("%s: got %v, want %s", target, got, reason)
		}
	}
	open := at(0)
	r.mustPass(open, apiURL+"once", key)
	check(t, r.control.Revoke(t.Context(), s.ID, "key"))
	must(r.control.AddGrant(t.Context(), s.ID, api.GrantSpec{Host: "granted.example.com", For: api.Duration(time.Hour)}))(t)
	r.mustPass(open, "https://granted.example.com/", "")

	// Back: nothing that was spent or revoked returns.
	jump(-30 * time.Minute)
	r.mustPass(open, apiURL+"back", "")
	if ago := time.Since(l.WaitFlow(api.Event{Path: "/back"}).Time); ago < 30*time.Minute {
		t.Fatalf("the daemon's clock is only %v behind", ago)
	}
	refused(open, apiURL+"once", "", api.ReasonBudget)
	refused(open, apiURL, key, api.ReasonRevoked)

	// Forward, past every certificate and the grant's end.
	jump(30 * day)
	refused(at(30*day), apiURL, key, api.ReasonRevoked) // so the leaf was made anew
	refused(at(30*day), "https://unseen.example.com/", "", api.ReasonUpstream)
	refused(at(30*day), "https://granted.example.com/", "", api.ReasonNoRule)
	if len(unseen.Requests()) > 0 {
		t.Error("an origin was trusted with a certificate that had expired")
	}

	// And right again.
	jump(0)
	check(t, r.control.Restore(t.Context(), s.ID, "key"))
	r.mustPass(at(0), apiURL+"right", key)
	r.mustPass(at(0), "https://unseen.example.com/", "")
	if got := origin.Last().Header.Get("Authorization"); got != "Bearer "+apiKey {
		t.Errorf("the origin got %q", got)
	}
	l.WaitFlow(api.Event{Path: "/right"})
	r.eachFlow(func(*api.Event) {})
	l.Weir("flows", "verify", l.LogPath()).OK()
}
