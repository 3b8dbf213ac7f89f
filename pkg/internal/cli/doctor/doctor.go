// Package doctor checks that a host is ready to run Weir, by trying each part
// where it can. It leaves the host as it was, and must not know how its
// results are shown.
package doctor

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sys/unix"

	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/daemon/config"
	"github.com/weirproject/weir/pkg/internal/daemon/node"
	"github.com/weirproject/weir/pkg/internal/daemon/statedir"
	"github.com/weirproject/weir/pkg/internal/host/bridge"
	"github.com/weirproject/weir/pkg/internal/host/driver/drivers"
	"github.com/weirproject/weir/pkg/internal/host/driver/namespace"
	"github.com/weirproject/weir/pkg/internal/host/hostkernel"
	"github.com/weirproject/weir/pkg/internal/policy"
	"github.com/weirproject/weir/pkg/internal/secrets/ca"
)

// Status is a check's outcome.
type Status string

// The outcomes.
const (
	OK   Status = "ok"
	Warn Status = "warn"
	Fail Status = "fail"
)

// Result is what one check found.
type Result struct {
	ID     string `json:"id"`
	Status Status `json:"status"`
	Detail string `json:"detail"`
	Remedy string `json:"hint,omitempty"`
}

// warning is an error that does not keep Weir from working.
type warning struct{ error }

func (w warning) Unwrap() error { return w.error }

// errNothing is the error of a check that has nothing to look at.
var errNothing = errors.New("nothing to check")

// checker is what the checks share.
type checker struct {
	cfg *config.Config
	// rules is nil until they have compiled.
	rules *policy.Rules
}

// check returns what it found to be well, or else an error. remedy serves an
// error that has no hint of its own.
type check struct {
	id, remedy string
	run        func(*checker, context.Context) (string, error)
}

var checks = []check{
	{"kernel", "", (*checker).kernel},
	{"cgroups", "mount the control groups at /sys/fs/cgroup, with the cpu, memory and pids controllers", (*checker).cgroups},
	{"firecracker", "or do without microVMs, with --driver namespace", (*checker).firecracker},
	{"clock", "run chrony or systemd-timesyncd: signatures and certificates need the right time", (*checker).clock},
	{"state", "choose another folder, with state_dir or --state", (*checker).state},
	{"stored", "", (*checker).stored},
	{"rules", "`weir rules check` shows the same, and needs no root", (*checker).compile},
	{"secrets", "run doctor as the daemon runs: with its user and its environment", (*checker).secrets},
	{"webhooks", "fix the webhook block in the settings", (*checker).webhooks},
	{"sinks", "start the collector, or fix the sink block in the settings", (*checker).sinks},
	{"ca", "replace it with `weir ca rotate`", (*checker).authority},
	{"api", "give the api block a current certificate and its key", (*checker).certificate},
}

// Examine yields each result as soon as it is known. It takes what loading the
// settings returned, and goes on with the defaults if they are broken.
func Examine(ctx context.Context, cfg *config.Config, broken error) iter.Seq[Result] {
	return func(yield func(Result) bool) {
		if broken != nil {
			cfg = config.Default()
		}
		if !yield(result("settings", "fix them: the checks below use the defaults", cmp.Or(cfg.Path, "the defaults"), broken)) {
			return
		}
		p := &checker{cfg: cfg}
		for _, c := range checks {
			if found, err := c.run(p, ctx); err != errNothing && !yield(result(c.id, c.remedy, found, err)) {
				return
			}
		}
	}
}

func result(id, remedy, found string, err error) Result {
	if err == nil {
		return Result{ID: id, Status: OK, Detail: found}
	}
	r := Result{ID: id, Status: Fail, Detail: err.Error(), Remedy: cmp.Or(hint.Of(err), remedy)}
	if _, ok := errors.AsType[warning](err); ok {
		r.Status = Warn
	}
	return r
}

func (*checker) kernel(context.Context) (string, error) {
	if err := bridge.CheckHost(); err != nil {
		return "", err
	}
	bridge, err := bridge.Open(bridge.Config{Log: hclog.NewNullLogger()})
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("Linux %s made a bridge with eBPF steering", hostkernel.Release()), bridge.Close()
}

// unlessNeeded makes a warning of a failure that the default driver does not meet.
func unlessNeeded(needed bool, err error) error {
	if err != nil && !needed {
		return warning{err}
	}
	return err
}

func (p *checker) usesVMs() bool { return drivers.Capabilities(p.cfg.Driver).VM }

func (p *checker) cgroups(ctx context.Context) (string, error) {
	return "control groups and overlayfs serve the namespace driver", unlessNeeded(!p.usesVMs(), namespace.New().Check(ctx))
}

func (p *checker) firecracker(ctx context.Context) (string, error) {
	return "KVM boots a microVM", unlessNeeded(p.usesVMs(), node.Firecracker(p.cfg).Probe(ctx))
}

func (*checker) clock(context.Context) (string, error) {
	var clock unix.Timex
	if _, err := unix.Adjtimex(&clock); err != nil {
		return "", warning{fmt.Errorf("cannot ask about the clock: %w", err)}
	}
	now := time.Now().UTC().Format(time.RFC3339)
	if clock.Status&unix.STA_UNSYNC != 0 {
		return "", warning{fmt.Errorf("nothing keeps the clock in time; it says %s", now)}
	}
	return "synchronised, at " + now, nil
}

// lowSpace is too little for a snapshot of a sandbox of the default size, and a flow log.
const lowSpace = 2 << 30

func (p *checker) state(context.Context) (string, error) {
	dir := p.cfg.StateDir
	info, err := os.Stat(dir)
	for errors.Is(err, os.ErrNotExist) {
		dir = filepath.Dir(dir)
		info, err = os.Stat(dir)
	}
	if err != nil {
		return "", err
	}
	var fs unix.Statfs_t
	if err := cmp.Or(unix.Access(dir, unix.W_OK), unix.Statfs(dir, &fs)); err != nil || !info.IsDir() {
		return "", fmt.Errorf("cannot write to %s: %w", dir, cmp.Or(err, error(unix.ENOTDIR)))
	}
	free := int64(fs.Bavail) * fs.Bsize
	switch {
	case fs.Flags&(unix.ST_NODEV|unix.ST_NOEXEC) != 0:
		return "", unlessNeeded(p.usesVMs(), fmt.Errorf("%s is mounted nodev or noexec, where the jailer cannot work", dir))
	case free < lowSpace:
		return "", warning{fmt.Errorf("%s has only %d MiB free", dir, free>>20)}
	}
	return fmt.Sprintf("%s has %d GiB free", p.cfg.StateDir, free>>30), nil
}

func (p *checker) compile(ctx context.Context) (_ string, err error) {
	if p.rules, err = node.LoadRules(ctx, p.cfg, p.cfg.Rules); err != nil {
		if _, missing := os.Stat(p.cfg.Rules); missing != nil && p.cfg.Rules == config.DefaultRules {
			return "", warning{err} // `weir run --rules` needs none there
		}
		return "", err
	}
	if warnings := p.rules.Warnings(); len(warnings) > 0 {
		return "", warning{warnings}
	}
	return fmt.Sprintf("%s has the policies %q", p.cfg.Rules, p.rules.Names()), nil
}

func (p *checker) secrets(ctx context.Context) (string, error) {
	if p.rules == nil {
		return "", errNothing
	}
	return "every credential that a policy uses can be read", node.CheckSecrets(ctx, p.rules)
}

func (p *checker) webhooks(ctx context.Context) (_ string, err error) {
	if len(p.cfg.Webhooks) == 0 {
		return "", errNothing
	}
	for _, hook := range p.cfg.Webhooks {
		err = errors.Join(err, hook.Check(ctx))
	}
	return "their addresses and secrets can be read; nothing was sent", err
}

func (p *checker) certificate(context.Context) (string, error) {
	if p.cfg.API == nil {
		return "", errNothing
	}
	pair, err := tls.LoadX509KeyPair(p.cfg.API.CertFile, p.cfg.API.KeyFile)
	if err != nil {
		return "", err
	}
	return lasts(pair.Leaf.NotAfter)
}

func (p *checker) authority(context.Context) (string, error) {
	authority, err := node.OwnAuthority(p.cfg)
	if p.cfg.CA == nil {
		if statedir.Check(p.cfg).Authority != nil {
			return "", errNothing // stored has named it
		}
		stored, _ := ca.ReadStored(node.AuthorityDir(p.cfg))
		if authority = stored.Current; authority == nil {
			return "the daemon makes one when it first starts", nil
		}
	}
	if err != nil {
		return "", hint.With(err, "fix the files, or leave out the ca block to have Weir make its own")
	}
	return lasts(authority.Expires())
}

func lasts(until time.Time) (string, error) {
	end := until.Format(time.DateOnly)
	switch left := time.Until(until); {
	case left < 0:
		return "", fmt.Errorf("its certificate expired on %s", end)
	case left < 14*24*time.Hour:
		return "", warning{fmt.Errorf("its certificate expires on %s", end)}
	}
	return "its certificate lasts until " + end, nil
}
