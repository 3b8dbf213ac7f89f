// Package feed keeps the rules' lists up to date: it watches their files, fetches their
// URLs, and holds on to the last good entries. It must not know how they are put in force.
package feed

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/policy"
	"github.com/weirproject/weir/pkg/internal/policy/hostlist"
)

const (
	// An update is refused if a list with at least minGuarded entries would lose more than half.
	minGuarded = 10
	// retryAfter is the longest pause after a fetch that has failed.
	retryAfter = 5 * time.Minute
)

// Occasion says why rules are being loaded.
type Occasion int

// The occasions.
const (
	// AtStart reads the files, and falls back on the last good entries.
	AtStart Occasion = iota
	// AsKept reads no source that has been read before.
	AsKept
	// AtReload is AtStart, but takes an allow's file as it stands, since an operator may be withdrawing hosts.
	AtReload
	// Forced reads every source, and takes what it has.
	Forced
)

// Config is what a Keeper stands on.
type Config struct {
	// Dir holds the last good entries. Without one they are only in memory.
	Dir      string
	ReadOnly bool
	// Resolvers are the node's.
	Resolvers []string
}

// Keeper is safe for concurrent use.
type Keeper struct {
	cfg      Config
	failures atomic.Int64

	mu    sync.Mutex
	feeds map[string]*feed // by source
}

// feed is one file or URL.
type feed struct {
	// reading is held while the source is read, and guards validators.
	reading sync.Mutex
	validators

	mu sync.Mutex
	// good is nil until the source has given entries.
	good           *hostlist.Set
	checked, tried time.Time
	// problem is that of the last update, and reported the last that Poll has returned.
	problem, reported string
	// seen is the file as Poll last found it, and read as it was last read.
	seen, read stamp
}

// New returns a keeper that knows no list yet.
func New(cfg Config) *Keeper { return &Keeper{cfg: cfg, feeds: map[string]*feed{}} }

func sourceOf(l *policy.List) string {
	if l.URL != nil {
		return l.URL.String()
	}
	return l.File
}

func (k *Keeper) feedOf(l *policy.List) *feed {
	k.mu.Lock()
	defer k.mu.Unlock()
	source := sourceOf(l)
	if k.feeds[source] == nil {
		f := &feed{}
		f.good, f.checked = k.readCopy(source)
		f.tried, k.feeds[source] = f.checked, f
	}
	return k.feeds[source]
}

func (f *feed) entries() *hostlist.Set {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.good
}

// Loader returns the source of entries for rules that are being loaded.
func (k *Keeper) Loader(ctx context.Context, occasion Occasion) policy.ListLoader {
	return func(rules *policy.Rules, l *policy.List) (*hostlist.Set, error) {
		f := k.feedOf(l)
		if set := f.entries(); set != nil && occasion != Forced && (occasion == AsKept || l.URL != nil) {
			return set, nil
		}
		asItStands := occasion == Forced || occasion == AtReload && l.Allows && l.URL == nil
		err := k.update(ctx, rules, l, f, asItStands)
		switch set := f.entries(); {
		case err == nil || set != nil && (!asItStands || l.URL != nil):
			return set, nil
		case l.URL != nil && l.File != "":
			set, err := hostlist.ReadFile(l.File)
			f.mu.Lock()
			defer f.mu.Unlock()
			if f.good == nil {
				f.good = set
			}
			return set, err
		case l.URL != nil:
			return nil, fmt.Errorf("%w; give it a file to start from, or load the rules when the server is back", err)
		}
		return nil, err
	}
}

// update reads a source, and takes its entries if they are good.
func (k *Keeper) update(ctx context.Context, rules *policy.Rules, l *policy.List, f *feed, asItStands bool) error {
	f.reading.Lock()
	defer f.reading.Unlock()
	f.mu.Lock()
	old, unchanged := f.good, f.problem == "" && f.read != stamp{} && f.read == stampOf(l.File)
	f.mu.Unlock()

	var set *hostlist.Set
	var err error
	read, validators := stampOf(l.File), f.validators
	switch {
	case l.URL != nil:
		set, err = k.fetch(ctx, rules, l, old, &validators)
	case unchanged:
		set = old
	default:
		set, err = hostlist.ReadFile(l.File)
	}
	if err == nil {
		err = l.Check(set)
	}
	if err == nil && !asItStands {
		err = checkSize(l, old, set)
	}
	if err == nil {
		err = k.writeCopy(sourceOf(l), old, set)
	}

	f.mu.Lock()
	defer f.mu.Unlock()
	if f.tried, f.read = time.Now(), read; err != nil && !errors.Is(err, errNotKept) {
		f.problem = err.Error()
		k.failures.Add(1)
		return err
	}
	f.good, f.checked, f.validators, f.problem = set, f.tried, validators, ""
	if err != nil {
		f.problem = err.Error()
	}
	return nil
}

func checkSize(l *policy.List, old, set *hostlist.Set) error {
	const remedy = "; if that is right, `weir rules reload --force` takes it"
	switch {
	case set.Len() == 0 && (old == nil && l.URL != nil || old != nil && old.Len() > 0):
		return errors.New("it has no entry" + remedy)
	case old != nil && old.Len() >= minGuarded && 2*set.Len() < old.Len():
		return fmt.Errorf("it has shrunk from %d entries to %d%s", old.Len(), set.Len(), remedy)
	}
	return nil
}

// Poll starts to read, with run, each of the rules' sources that is due. It returns the
// problems that it has not returned before, and whether the rules have outdated entries.
func (k *Keeper) Poll(ctx context.Context, rules *policy.Rules, run func(func())) (problems []error, outdated bool) {
	for _, l := range rules.Lists() {
		f := k.feedOf(l)
		f.mu.Lock()
		if f.due(l) {
			run(func() { _ = k.update(ctx, rules, l, f, false) }) // the next Poll reports it
		}
		if f.problem != f.reported && f.problem != "" {
			problems = append(problems, fmt.Errorf("the list %q keeps its last good entries: %s", l.Name, f.problem))
		}
		f.reported, outdated = f.problem, outdated || f.good != nil && f.good.Digest != l.Set.Digest
		f.mu.Unlock()
	}
	return problems, outdated
}

// due reports whether to read the source now. The caller holds mu.
func (f *feed) due(l *policy.List) bool {
	if !f.reading.TryLock() {
		return false
	}
	defer f.reading.Unlock()
	if l.URL == nil {
		// Only when it has stood still since the last look, since its writer may not have finished.
		was := f.seen
		f.seen = stampOf(l.File)
		return f.seen == was && f.seen != f.read
	}
	pause := l.Every
	if f.problem != "" {
		pause = min(pause, retryAfter)
	}
	if age := time.Since(f.tried); age >= 0 && age < pause {
		return false
	}
	f.tried = time.Now()
	return true
}

// Status describes the rules' lists.
func (k *Keeper) Status(rules *policy.Rules) (list []api.List) {
	for _, l := range rules.Lists() {
		f := k.feedOf(l)
		f.mu.Lock()
		list = append(list, api.List{ID: l.Name, Entries: l.Set.Len(), BadLines: l.Set.Bad, Checked: f.checked.UTC(), Problem: f.problem})
		f.mu.Unlock()
	}
	return list
}

// Failures counts the updates that were not taken.
func (k *Keeper) Failures() int64 { return k.failures.Load() }

// stamp tells that a file has changed. It is zero for one that is missing.
type stamp struct {
	inode         uint64
	size, changed int64
}

func stampOf(path string) stamp {
	var s unix.Stat_t
	if unix.Stat(path, &s) != nil {
		return stamp{}
	}
	return stamp{s.Ino, s.Size, s.Ctim.Nano()}
}
