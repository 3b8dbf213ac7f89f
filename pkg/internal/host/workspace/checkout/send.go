package checkout

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/host/workspace/ignore"
	"github.com/weirproject/weir/pkg/internal/host/workspace/tree"
)

// maxListing bounds the bytes of a guest's list of its base, which has no content.
const maxListing = 256 << 20

// Progress counts what has been sent. It may be read meanwhile.
type Progress struct{ Files, Total, Bytes atomic.Int64 }

func (p *Progress) count(r io.Reader) io.Reader { return counter{r, &p.Bytes} }

type counter struct {
	io.Reader
	bytes *atomic.Int64
}

func (c counter) Read(p []byte) (int, error) {
	n, err := c.Reader.Read(p)
	c.bytes.Add(int64(n))
	return n, err
}

// Copy is a first copy whose history is being packed.
type Copy struct {
	*Checkout
	Progress
	// extras are ignored files that were asked for.
	extras []string
	cancel func()
	// packed waits until histories is filled.
	packed    func() error
	histories map[string]*history
}

// NewCopy starts on the first copy, which also has the ignored files that match one of
// the gitignore patterns in include. Call Close.
func (c *Checkout) NewCopy(ctx context.Context, include []string) (*Copy, error) {
	extras, err := c.matching(include)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	cp := &Copy{Checkout: c, extras: extras, cancel: cancel, histories: map[string]*history{}}
	cp.Total.Store(int64(len(c.files) + len(extras)))
	cp.packed = sync.OnceValue(func() error {
		for dir, r := range c.repos {
			h, err := r.history(ctx)
			if err != nil {
				return err
			}
			cp.histories[dir] = h
		}
		return nil
	})
	go cp.packed() //nolint:errcheck // Send gets the error
	return cp, nil
}

// Close removes the packed history.
func (c *Copy) Close() {
	c.cancel()
	_ = c.packed()
	for _, h := range c.histories {
		h.close()
	}
}

// matching returns the files that match patterns and are not the project's.
func (c *Checkout) matching(patterns []string) (names []string, err error) {
	if len(patterns) == 0 {
		return nil, nil
	}
	var mu sync.Mutex
	wanted := ignore.NewTree(ignore.Outer{Sources: []ignore.Source{{Text: strings.Join(patterns, "\n")}}}, noRules)
	walker := tree.Walker{
		Rules: noRules,
		Unreadable: func(problem error) {
			mu.Lock()
			defer mu.Unlock()
			c.Warn("left out: %v", problem)
		},
		Visit: func(name string, st tree.Stat, _ *ignore.Rules) bool {
			mu.Lock()
			defer mu.Unlock()
			if _, listed := c.files[name]; !listed && st.Mode.IsFile() && wanted.Ignores(name) {
				names = append(names, name)
			}
			return !c.inGitDir(name) && len(names) <= tree.MaxFiles
		},
	}
	walker.Walk(c.Folder, "", &ignore.Rules{})
	if len(names)+len(c.files) > tree.MaxFiles {
		return nil, fmt.Errorf("with the ignored ones, %s has more than %d files", c.Path, tree.MaxFiles)
	} else if len(names) == 0 {
		c.Warn("no ignored file matches %s", strings.Join(patterns, " or "))
	}
	slices.Sort(names)
	return names, nil
}

// Send fills a new workspace.
func (c *Copy) Send(ctx context.Context, guest Guest) error {
	return guest(ctx, api.WorkspaceReceive, func(_ io.Reader, to io.Writer) error {
		out := tree.NewWriter(to)
		if err := cmp.Or(c.sendFiles(out, tree.KindFile, c.sortedFiles()), c.sendFiles(out, tree.KindExtra, c.extras)); err != nil {
			return err
		}
		if err := c.packed(); err != nil {
			return err
		}
		state := tree.State{Ignore: c.outer}
		dirs := slices.DeleteFunc(slices.Clone(c.dirs), func(dir string) bool {
			st, _ := c.Lstat(dir)
			return st.Mode.Git() != tree.Dir
		})
		for dir, h := range c.histories {
			gitDir := tree.Join(dir, ".git")
			if err := h.send(out, gitDir, c.count); err != nil {
				return err
			}
			if dirs = append(dirs, gitDir+"/objects/pack", gitDir+"/refs/heads", gitDir+"/refs/tags"); dir == "" {
				state.Shared = h.commits
			}
		}
		for _, dir := range dirs {
			if err := out.Put(tree.Record{Kind: tree.KindExtra, Path: dir, Mode: tree.Dir}, nil); err != nil {
				return err
			}
		}
		return out.End(state)
	})
}

func (c *Copy) sendFiles(out *tree.Writer, kind tree.Kind, names []string) error {
	for _, name := range names {
		file, err := c.Open(name)
		if err != nil {
			return err
		}
		if file.Mode.IsFile() {
			err = out.Put(tree.Record{Kind: kind, Path: name, Mode: file.Mode, Size: file.Size, Modified: file.Modified}, c.count(file))
		} else if file.Mode != 0 && file.Mode.Git() != tree.Dir {
			c.Warn("left out %s: it is no file, folder or link", name)
		}
		if file.Close(); err != nil {
			return err
		}
		c.Files.Add(1)
	}
	return nil
}

// Synced is what a sync did. The Report is the guest's word.
type Synced struct {
	Report []tree.Result
	// Commits says that the user's new commits went in, and Moved that the workspace's branch has followed.
	Commits, Moved bool
}

// Sync sends a workspace what has changed in the folder since the two last agreed. After a conflict, nothing is changed.
func (c *Checkout) Sync(ctx context.Context, guest Guest, choices tree.Choices) (s Synced, err error) {
	if len(c.withheld) > 0 {
		c.Warn("what was ignored when the workspace was made stays out until git tracks it: %s (%d in all)", slices.Min(c.withheld), len(c.withheld))
	}
	err = guest(ctx, api.WorkspaceSync, func(from io.Reader, to io.Writer) error {
		in, out := tree.NewReader(from, maxListing), tree.NewWriter(to)
		base := map[string]tree.Version{}
		theirs, err := in.Each(func(r tree.Record) error {
			if base[r.Path] = (tree.Version{Mode: r.Mode.Git(), Sum: r.Sum}); r.Kind != tree.KindBase {
				return tree.Unexpected(r)
			}
			return nil
		})
		if err != nil {
			return err
		}
		if err := c.sendChanges(ctx, out, base); err != nil {
			return err
		}
		ours := tree.State{Ignore: c.outer, Choices: choices}
		if c.isTop && theirs.Head != (tree.Tip{}) && !choices.DryRun {
			if s.Commits, err = c.repo.sendCommits(ctx, out, theirs.Shared, &ours); err != nil {
				return err
			}
		}
		if err := out.End(ours); err != nil {
			return err
		}
		answer, err := in.Each(tree.Unexpected)
		s.Report, s.Moved = answer.Report, answer.Moved
		return err
	})
	return s, err
}

// sendChanges sends the project's files that differ from base. The guest may have made base up,
// so what is sent never depends on a file that is not the project's, not even on whether it exists.
func (c *Checkout) sendChanges(ctx context.Context, out *tree.Writer, base map[string]tree.Version) error {
	for _, name := range c.sortedFiles() {
		old := base[name]
		delete(base, name)
		now, _, err := c.Version(name)
		if !now.Mode.IsFile() {
			now = tree.Version{}
		}
		if err = cmp.Or(err, ctx.Err()); err == nil && now != old {
			err = c.sendChange(out, name)
		}
		if err != nil {
			return err
		}
	}
	ignored := c.ignorer(c.RulesIn)
	for _, name := range slices.Sorted(maps.Keys(base)) {
		if err := ctx.Err(); err != nil {
			return err
		} else if ignored(name) || c.ignoredAtFirst(name) {
			continue
		}
		if err := out.Put(tree.Record{Kind: tree.KindFile, Path: name}, nil); err != nil {
			return err
		}
	}
	return nil
}

func (c *Checkout) sendChange(out *tree.Writer, name string) error {
	file, err := c.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	if !file.Mode.IsFile() {
		return out.Put(tree.Record{Kind: tree.KindFile, Path: name}, nil)
	}
	return out.PutFile(tree.KindFile, name, file)
}

// sendCommits sends the objects of HEAD and the branches, less those of the commits that
// the guest says it has, and reports whether there were any. It fills in s.
func (r *repo) sendCommits(ctx context.Context, out *tree.Writer, has []string, s *tree.State) (bool, error) {
	refs, err := r.refs(ctx)
	if err != nil {
		return false, err
	}
	s.Head = r.head(ctx)
	s.Shared = strings.Fields(s.Head.Commit)
	for _, ref := range refs {
		if name, ok := strings.CutPrefix(ref.name, headsPrefix); ok {
			s.Branches, s.Shared = append(s.Branches, tree.Tip{Branch: name, Commit: ref.id}), append(s.Shared, ref.id)
		}
	}
	if slices.ContainsFunc(has, func(id string) bool { return !tree.IsHash(id) }) {
		return false, errors.New("the sandbox named a commit by something that is no hash")
	}
	types, err := r.output(ctx, has, "cat-file", "--batch-check=%(objectname) %(objecttype)")
	if err != nil {
		return false, err
	}
	revs := slices.Clone(s.Shared)
	for line := range strings.Lines(types) {
		if id, ok := strings.CutSuffix(line, " commit\n"); ok {
			revs = append(revs, "^"+id)
		}
	}
	h, err := r.pack(ctx, revs)
	if err != nil {
		return false, err
	}
	defer h.close()
	return len(h.copies) > 0, h.send(out, ".git", func(r io.Reader) io.Reader { return r })
}
