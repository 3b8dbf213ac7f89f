package backup

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/audit/flowlog"
	"github.com/weirproject/weir/pkg/internal/base/durable"
	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/base/store"
	"github.com/weirproject/weir/pkg/internal/daemon/config"
	"github.com/weirproject/weir/pkg/internal/daemon/statedir"
	"github.com/weirproject/weir/pkg/internal/policy"
	"github.com/weirproject/weir/pkg/internal/secrets/ca"
)

// Options say how to restore.
type Options struct {
	// OnlyDamaged leaves the parts that are sound as they are.
	OnlyDamaged bool
	// Trust believes the backup where the flow log cannot say what has happened since.
	Trust bool
	// DryRun changes nothing.
	DryRun bool
}

// Report is what a restore has done.
type Report struct {
	// Replaced names the parts of the state folder that are new, and KeptIn the folder that has the old ones.
	Replaced []string
	KeptIn   string
	// RolledBack says that the state file is among them.
	RolledBack bool
	// Changes says how the state differs from the backup's.
	Changes []string
	// Incomplete says why the flow log may lack changes that were made since.
	Incomplete error
}

// restore is one restore under way. It builds the new files in stage.
type restore struct {
	Options
	Report
	cfg   *config.Config
	stage string
	since *since
	// snapshots are the folders of those that the new state file does not know.
	snapshots []string
}

// FlowLog returns the path of a daemon's flow log.
func FlowLog(cfg *config.Config) string {
	return cmp.Or(cfg.FlowLog, filepath.Join(cfg.StateDir, statedir.FlowLogFile))
}

// Restore puts an archive's state in place. With no archive, the parts are made anew.
// Nothing is replaced until all of the new state has been built and checked.
func Restore(ctx context.Context, cfg *config.Config, a *Archive, o Options) (*Report, error) {
	if err := os.MkdirAll(cfg.StateDir, 0o700); err != nil {
		return nil, err
	}
	lock, err := store.Lock(cfg.StateDir)
	if err != nil {
		return nil, hint.With(err, "stop the daemon first; its sandboxes keep running")
	}
	defer lock.Close()
	r, found := &restore{Options: o, cfg: cfg}, statedir.Check(cfg)
	if r.stage, err = os.MkdirTemp(cfg.StateDir, ".restore"); err != nil {
		return nil, err
	}
	defer os.RemoveAll(r.stage)
	if a == nil {
		a = &Archive{}
	} else if err := r.unpack(a); err != nil {
		return nil, fmt.Errorf("the backup cannot be used: %s", strings.ReplaceAll(err.Error(), r.stage+"/", "its "))
	}
	r.since = &since{incomplete: errors.New("the flow log is not an ordinary file")}
	if info, err := os.Stat(FlowLog(cfg)); err != nil || info.Mode().IsRegular() {
		r.since = readSince(ctx, FlowLog(cfg), a.manifest)
	}
	if lost := flowlog.Unwritten(r.live(statedir.TallyFile)); lost > 0 {
		r.since.incomplete = fmt.Errorf("the last daemon could not write %d records", lost)
	}
	// The state file comes last: while it is missing, no daemon starts.
	for _, part := range []struct {
		name   string
		damage error
		build  func() (bool, error)
	}{
		{statedir.KeyFile, found.Key, func() (bool, error) { return r.buildKey(found.Key != nil) }},
		{statedir.AuthorityDir, found.Authority, r.buildAuthorities},
		{store.FileName, found.DB, r.buildState},
	} {
		if o.OnlyDamaged && part.damage == nil && (part.name != statedir.AuthorityDir || !r.addsAuthority()) {
			continue
		}
		if built, err := part.build(); err != nil {
			return nil, err
		} else if built {
			r.Replaced = append(r.Replaced, part.name)
		}
	}
	if err := ctx.Err(); err != nil || o.DryRun || r.Replaced == nil {
		return &r.Report, err
	}
	if err := r.swap(); err != nil {
		return nil, hint.With(err, "run the restore again; what it has replaced so far is in %s", r.KeptIn)
	}
	return &r.Report, r.record(a)
}

func (r *restore) unpack(a *Archive) error {
	if err := os.Mkdir(r.staged(statedir.AuthorityDir), 0o700); err != nil {
		return err
	}
	for name, data := range a.files {
		if err := durable.Replace(r.staged(name), data); err != nil {
			return err
		}
	}
	// With the mark, a part that is missing counts.
	if err := statedir.Mark(r.stage); err != nil {
		return err
	}
	return statedir.Check(&config.Config{StateDir: r.stage}).Err()
}

func (r *restore) staged(name string) string { return filepath.Join(r.stage, name) }
func (r *restore) live(name string) string   { return filepath.Join(r.cfg.StateDir, name) }

// buildKey leaves the key alone if the backup has none, unless it is damaged.
func (r *restore) buildKey(damaged bool) (bool, error) {
	if _, err := os.Stat(r.staged(statedir.KeyFile)); err == nil || !damaged {
		return err == nil, nil
	}
	r.Changes = append(r.Changes, "made a new sealing key: tokens and cookies that services issued to sandboxes no longer work")
	return true, durable.Replace(r.staged(statedir.KeyFile), []byte(rand.Text()+rand.Text()))
}

// authorities returns those that are intact, here and in the backup.
func (r *restore) authorities() (here, saved ca.Stored) {
	here, _ = ca.ReadStored(r.live(statedir.AuthorityDir))
	saved, _ = ca.ReadStored(r.staged(statedir.AuthorityDir))
	return here, saved
}

// addsAuthority reports whether the backup has an authority that is missing here, and which a sandbox may trust.
func (r *restore) addsAuthority() bool {
	here, saved := r.authorities()
	return len(merge(here, saved).Files()) > len(here.Files())
}

// buildAuthorities keeps all that are intact. The daemon deletes those that nobody trusts.
func (r *restore) buildAuthorities() (_ bool, err error) {
	here, saved := r.authorities()
	all := merge(saved, here)
	switch {
	case here.Current != nil && (r.since.rotated || r.OnlyDamaged):
		all = merge(here, saved)
	case all.Current == nil || r.since.rotated: // one that was rotated out must not sign for new sandboxes
		var fresh ca.Stored
		if fresh.Current, err = ca.New(); err != nil {
			return false, err
		}
		all = merge(fresh, all)
		r.Changes = append(r.Changes, "made a new certificate authority: sandboxes that trust one that is lost are listed as failed")
	}
	dir := r.staged(statedir.AuthorityDir)
	return true, errors.Join(os.RemoveAll(dir), all.Write(dir))
}

// buildState takes from the backup's state file what has been taken away since.
func (r *restore) buildState() (_ bool, err error) {
	db, err := store.Open(r.stage)
	if err != nil {
		return false, err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	r.RolledBack, r.Incomplete = true, r.since.incomplete
	shut := r.Incomplete != nil && !r.Trust
	// A fleet keeps its revocations itself.
	if shut && r.cfg.Fleet == nil {
		rules, err := policy.Load(r.cfg.Rules)
		if err != nil {
			return false, hint.With(fmt.Errorf("the flow log cannot say what was revoked since (%w), and the rules cannot say what there is to revoke: %w", r.Incomplete, err),
				"name them with --log or --rules, or take the backup as it is with --trust")
		}
		r.since.RevokeAll(slices.Collect(maps.Keys(rules.Credentials))...)
	}
	changes, err := r.since.Apply(db, shut)
	if err != nil {
		return false, err
	}
	withdrawn, err := r.since.removeAllowances(db, shut)
	if err != nil {
		return false, err
	}
	changes = append(changes, withdrawn...)
	removed, err := r.since.removeTokens(db, shut)
	if err != nil {
		return false, err
	}
	r.Changes = slices.Concat(r.Changes, changes, removed)

	// The daemon would delete a snapshot's folder that has no record, as one that was never finished.
	entries, _ := os.ReadDir(r.live("snapshots"))
	for _, e := range entries {
		if record, _ := db.Get("snapshots", e.Name()); record == nil {
			r.snapshots = append(r.snapshots, filepath.Join("snapshots", e.Name()))
			r.Changes = append(r.Changes, "set aside the snapshot "+e.Name()+", which has no record")
		}
	}
	return true, r.keepSandboxes(db)
}

// swap moves what is replaced aside, and the new files in.
func (r *restore) swap() (err error) {
	if r.KeptIn, err = os.MkdirTemp(r.cfg.StateDir, "replaced-"+time.Now().UTC().Format("20060102-150405-")); err != nil {
		return err
	}
	// With the mark and without the state file, a restore that is cut short is not taken for a first start.
	if err := durable.Create(r.live(statedir.MarkFile), nil); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	old := slices.Concat(r.snapshots, r.Replaced)
	for _, name := range slices.Backward(old) {
		to := filepath.Join(r.KeptIn, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(to), 0o700), os.Rename(r.live(name), to)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	for _, name := range r.Replaced {
		if err := os.Rename(r.staged(name), r.live(name)); err != nil {
			return err
		}
		if name == statedir.KeyFile {
			if err := statedir.Mark(r.cfg.StateDir); err != nil {
				return err
			}
		}
	}
	if os.Remove(r.KeptIn) == nil { // there was nothing to keep
		r.KeptIn = ""
	}
	dir, err := os.Open(r.cfg.StateDir)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// record puts the restore in the flow log.
func (r *restore) record(a *Archive) error {
	if info, err := os.Stat(FlowLog(r.cfg)); err == nil && !info.Mode().IsRegular() {
		return nil
	}
	source := "made anew"
	if a.files != nil {
		source = "from the backup of " + a.Created.Format(time.RFC3339)
	}
	log, err := flowlog.Open(FlowLog(r.cfg), flowlog.Options{Node: r.cfg.Node})
	if err == nil {
		log.Record(&api.Event{
			Kind: api.KindControl, Verdict: api.VerdictAllow, Severity: api.SeverityHigh, Actor: "root", Action: "state.restore",
			Detail: fmt.Sprintf("%s, %s, with %d changes", strings.Join(r.Replaced, ", "), source, len(r.Changes)),
		})
		err = log.Close()
	}
	if err != nil {
		return fmt.Errorf("the state has been restored, but that cannot be logged: %w", err)
	}
	return nil
}
