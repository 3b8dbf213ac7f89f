package backup

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/audit/flowlog"
	"github.com/weirproject/weir/pkg/internal/base/store"
	"github.com/weirproject/weir/pkg/internal/daemon/config"
	"github.com/weirproject/weir/pkg/internal/daemon/statedir"
	"github.com/weirproject/weir/pkg/internal/secrets/broker"
	"github.com/weirproject/weir/pkg/internal/secrets/ca"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// newState has the sandbox a, which has lost the credential old, and its snapshot s.
func newState(t *testing.T) (*config.Config, *store.DB) {
	cfg := &config.Config{StateDir: t.TempDir()}
	db := must(store.OpenEphemeral(cfg.StateDir))
	t.Cleanup(func() { _ = db.Close() })
	must(ca.Open(filepath.Join(cfg.StateDir, statedir.AuthorityDir)))
	must(broker.LoadKey(cfg.StateDir))
	must(0, db.Put("tenants", "a", []byte(`{"policy":"p","revoked":["old"]}`)))
	must(0, db.Put("tenants", "s", []byte(`{"policy":"p","follows":"a"}`)))
	must(0, db.Put("padding", "x", []byte(`"`+strings.Repeat("x", 64<<10)+`"`)))
	logActions(cfg, "state.backup||")
	return cfg, db
}

// logActions logs each "ACTION|SANDBOX|DETAIL".
func logActions(cfg *config.Config, actions ...string) {
	log := must(flowlog.Open(FlowLog(cfg), flowlog.Options{}))
	for _, action := range actions {
		parts := strings.Split(action, "|")
		log.Record(&api.Event{Kind: api.KindControl, Verdict: api.VerdictAllow, Action: parts[0], Sandbox: parts[1], Detail: parts[2]})
	}
	must(0, log.Close())
}

func packed(a *Archive) []byte {
	var b bytes.Buffer
	must(0, a.Write(&b))
	return b.Bytes()
}

func TestABackupIsConsistentWhileTheStateIsWritten(t *testing.T) {
	cfg, db := newState(t)
	stop, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		for i := 0; ; i++ {
			select {
			case <-stop:
				return
			default:
				must(0, db.Bucket("busy").PutJSON(fmt.Sprint(i%500), i))
			}
		}
	}()
	defer func() { close(stop); <-stopped }()
	for range 5 {
		a := must(Read(bytes.NewReader(packed(must(Take(cfg, db, FlowLog(cfg)))))))
		elsewhere := &config.Config{StateDir: t.TempDir()}
		must(Restore(t.Context(), elsewhere, a, Options{Trust: true}))
		if found := statedir.Check(elsewhere); found.Err() != nil || !found.Started {
			t.Errorf("%+v", found)
		}
	}
}

func TestABadArchiveIsRefused(t *testing.T) {
	cfg, db := newState(t)
	put := func(a *Archive, name string, data []byte) { a.files[name], a.Files[name] = data, digest(data) }
	for want, spoil := range map[string]func(*Archive){
		"":                        func(*Archive) {},
		"has version 2":           func(a *Archive) { a.Version++ },
		"its manifest lists":      func(a *Archive) { a.files["secrets.key"] = []byte("another key of some length") },
		`lacks "secrets.key"`:     func(a *Archive) { delete(a.files, "secrets.key") },
		"does not belong":         func(a *Archive) { put(a, "../outside", []byte("x")) },
		"its state.db is damaged": func(a *Archive) { put(a, "state.db", a.files["state.db"][:20000]) },
		"its ca/authority.pem":    func(a *Archive) { put(a, "ca/authority.pem", []byte("x")) },
	} {
		a, dir := must(Take(cfg, db, FlowLog(cfg))), t.TempDir()
		spoil(a)
		a, err := Read(bytes.NewReader(packed(a)))
		if err == nil {
			_, err = Restore(t.Context(), &config.Config{StateDir: dir}, a, Options{Trust: true})
		}
		if made := must(os.ReadDir(dir)); (want == "") != (err == nil) || err != nil && (!strings.Contains(err.Error(), want) || len(made) > 0) {
			t.Errorf("%q: %v, with %d files made", want, err, len(made))
		}
	}
}

func TestWhatTheLogTakesAway(t *testing.T) {
	const incomplete = "incomplete"
	for _, c := range []struct{ log, want []string }{
		{nil, nil},
		{[]string{"credential.restore|a|old", "credential.restore||old, for all sandboxes", "credential.revoke||x, for the whole fleet"}, nil},
		{[]string{"cut_off|a|", "reconnect|a|", "credential.revoke|a|x", "credential.restore||x, for all sandboxes"}, nil},
		{[]string{"react|a|label l, revoke x, cut off; not stored"}, []string{"a: revoked x", "a: labelled l", "a: cut off", "s: revoked x", "s: labelled l", "s: cut off"}},
		{[]string{"policy.set|a|narrow"}, []string{"a: put under the policy narrow"}},
		{[]string{"credential.revoke|a|the gateway did not log this"}, []string{incomplete}},
		{[]string{"narrow|a|to the hosts **.a.example b.example;", "narrow|a|to the hosts x.a.example;"}, []string{"a: narrowed to 1 hosts", "s: narrowed to 1 hosts"}},
		{[]string{"narrow|a|to the hosts a.example b.exa"}, []string{"a: narrowed to 0 hosts", "s: narrowed to 0 hosts", incomplete}},
		{[]string{"log.gap||"}, []string{incomplete}},
	} {
		cfg, db := newState(t)
		a := must(Take(cfg, db, FlowLog(cfg)))
		must(0, db.Close())
		logActions(cfg, c.log...)
		report := must(Restore(t.Context(), cfg, a, Options{Trust: true}))
		if report.Incomplete != nil {
			report.Changes = append(report.Changes, incomplete)
		}
		db = must(store.Open(cfg.StateDir))
		if stored := must(db.Get("tenants", "a")); !slices.Equal(report.Changes, c.want) || !bytes.Contains(stored, []byte(`"old"`)) {
			t.Errorf("%q gives %q, and %s", c.log, report.Changes, stored)
		}
		must(0, db.Close())
	}
}

func TestARestoreFollowsSandboxesThatHaveMovedOn(t *testing.T) {
	cfg, db := newState(t)
	for id, record := range map[string]string{"slept": `{"state":"running"}`, "woke": `{"state":"asleep"}`, "extended": `{"state":"paused","expires":"2020-01-01T00:00:00Z"}`} {
		must(0, db.Put("sandboxes", id, []byte(record)))
	}
	a := must(Take(cfg, db, FlowLog(cfg)))
	must(0, db.Close())
	for _, dir := range []string{"asleep/slept", "machines/d/woke", "machines/d/extended"} {
		must(0, os.MkdirAll(filepath.Join(cfg.StateDir, dir), 0o700))
	}
	must(Restore(t.Context(), cfg, a, Options{}))
	db = must(store.Open(cfg.StateDir))
	defer db.Close()
	for id, want := range map[string]string{"slept": "asleep", "woke": "running", "extended": "paused"} {
		if got := string(must(db.Get("sandboxes", id))); !strings.Contains(got, want) || strings.Contains(got, "2020") {
			t.Errorf("%s is %s", id, got)
		}
	}
}

func TestARestoreKeepsALaterAuthorityAndSnapshot(t *testing.T) {
	cfg, db := newState(t)
	a, dir := must(Take(cfg, db, FlowLog(cfg))), filepath.Join(cfg.StateDir, statedir.AuthorityDir)
	must(0, db.Close())
	ring := must(ca.OpenRing(dir, nil))
	old := ring.Current().ID()
	must(0, ring.Rotate(nil))
	must(0, ring.Prune(func(string) bool { return false }))
	logActions(cfg, "ca.rotate||")
	must(0, os.MkdirAll(filepath.Join(cfg.StateDir, "snapshots", "later"), 0o700))

	report := must(Restore(t.Context(), cfg, a, Options{}))
	if now := must(ca.OpenRing(dir, nil)); now.Current().ID() != ring.Current().ID() || now.Has(old) != nil {
		t.Errorf("the current one is %s, and of the old one: %v", now.Current().ID(), now.Has(old))
	}
	must(os.Stat(filepath.Join(report.KeptIn, "snapshots", "later")))
}
