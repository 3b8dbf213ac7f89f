package soak

import (
	"fmt"
	"net/http"
	"os"
	"slices"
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
	l.Eventually("a refusal, once the log's last block is full", func() bool {
		serial++
		got = r.get(client, fmt.Sprint(apiURL, serial), key)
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
