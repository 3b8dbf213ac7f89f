package test

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/tls"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weirproject/weir/test/internal/lab"
)

// remembers reports whether a process has text in its writable memory.
func remembers(t *testing.T, pid int, text []byte) bool {
	maps, _ := os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid))
	memory, err := os.Open(fmt.Sprintf("/proc/%d/mem", pid))
	if err != nil {
		t.Fatal(err)
	}
	defer memory.Close()
	for line := range strings.Lines(string(maps)) {
		var from, to int64
		var mode string
		// What is larger is the race detector's.
		if _, err := fmt.Sscanf(line, "%x-%x %s", &from, &to, &mode); err != nil || mode != "rw-p" || to-from > 128<<20 {
			continue
		}
		region := make([]byte, to-from)
		if n, _ := memory.ReadAt(region, from); bytes.Contains(region[:n], text) {
			return true
		}
	}
	return false
}

// The daemon is the control for each thing that the gateway must not have.
func TestTheGatewayHasNoneOfTheDaemonsFiles(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	const secret, unnamed = "sk_live_the0one0that0rules0name", "a-variable-that-no-rule-names"
	l.Setenv("UNNAMED", unnamed)
	origin, source := l.Origin("api.example.com", nil), l.Write("token", secret)
	rules := l.Rules(`
credential "token" "pay" {
  env    = "PAY"
  hosts  = ["api.example.com"]
  secret = file("token")
}
policy "agent" {
  credentials = ["pay"]
  allow "api" { hosts = ["api.example.com"] }
}`)
	d := l.Serve()
	d.Create().Exec(`curl -fsS -H "Authorization: Bearer $PAY" https://api.example.com/`).OK()
	if got := origin.Last().Header.Get("Authorization"); got != "Bearer "+secret {
		t.Fatalf("the origin got %q", got)
	}
	daemon, gateway := d.Cmd.Process.Pid, d.Gateways()[0]
	wantConfined(t, gateway)

	keys, _ := filepath.Glob(l.Path("state/*/authority.pem"))
	if len(keys) != 1 {
		t.Fatalf("the CA's keys are %v", keys)
	}
	for _, path := range []string{keys[0], l.LogPath(), rules, filepath.Dir(rules), source, l.Path("state/state.db")} {
		for pid, want := range map[int]bool{daemon: true, gateway: false} {
			if _, err := os.Stat(fmt.Sprint("/proc/", pid, "/root", path)); (err == nil) != want {
				t.Errorf("%s from process %d (the gateway is %d): %v", path, pid, gateway, err)
			}
		}
	}
	for pid, want := range map[int]bool{daemon: true, gateway: false} {
		descriptors, _ := filepath.Glob(fmt.Sprint("/proc/", pid, "/fd/*"))
		var open []string
		for _, descriptor := range descriptors {
			if target, _ := os.Readlink(descriptor); strings.HasPrefix(target, l.Dir) {
				open = append(open, target)
			}
		}
		if (open != nil) != want {
			t.Errorf("process %d (the gateway is %d) has %v open", pid, gateway, open)
		}
	}

	pair, err := tls.LoadX509KeyPair(keys[0], keys[0])
	if err != nil {
		t.Fatal(err)
	}
	scalar, _ := pair.PrivateKey.(*ecdsa.PrivateKey).Bytes()
	stored, _ := os.ReadFile(keys[0])
	_, encoded, _ := bytes.Cut(stored, []byte("BEGIN PRIVATE KEY-----\n"))
	for what, text := range map[string][]byte{"the CA's key": encoded[:128], "its environment": []byte(unnamed)} {
		if !remembers(t, daemon, text) || remembers(t, gateway, text) {
			t.Errorf("%s is not in the daemon's memory alone", what)
		}
	}
	if remembers(t, gateway, scalar) || !remembers(t, gateway, []byte(secret)) {
		t.Error("the gateway has the CA's key, or lacks the secret that it swaps")
	}
}
