// Package checkout is the user's end of a workspace: it copies a folder in, and applies
// what comes back. All that a guest sends is hostile, and the folder alone decides what may
// be read or written. It runs in the command line, never in the daemon, and knows nothing of sandboxes.
package checkout

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/host/workspace/ignore"
	"github.com/weirproject/weir/pkg/internal/host/workspace/tree"
)

// Guest runs an operation of api.GuestWorkspace, and calls talk with its output and input.
type Guest func(ctx context.Context, operation string, talk func(from io.Reader, to io.Writer) error) error

// Options are for Open.
type Options struct {
	// User, if set, owns what is written and runs git, in place of root.
	User *User
	// FirstRules is what Rules returned when the workspace was made.
	FirstRules string
	// Warn is told of what is left out. Its text may be a guest's.
	Warn func(format string, args ...any)
}

// User is the user who called sudo.
type User struct {
	tree.Owner
	Groups     []uint32
	Name, Home string
}

func (u *User) owner() *tree.Owner {
	if u == nil {
		return nil
	}
	return &u.Owner
}

// Checkout is a folder on the user's machine, as it was when it was opened.
type Checkout struct {
	*tree.Folder
	Options
	// repo is the repository that holds the folder, or nil. isTop says that the folder is all of it.
	repo  *repo
	isTop bool
	outer ignore.Outer
	// files holds the project's files: those that may go in, and may be changed. The value says that git tracks it.
	files map[string]bool
	// dirs are folders that go in even if they are empty.
	dirs []string
	// repos has the repositories at and below the top, by their folders.
	repos map[string]*repo
	// first judges by FirstRules. withheld are the files that only those keep out.
	first    *ignore.Tree
	withheld []string
}

// Open lists a folder's files. Call Close.
func Open(ctx context.Context, dir string, o Options) (_ *Checkout, err error) {
	c := &Checkout{Options: o, files: map[string]bool{}, repos: map[string]*repo{}}
	if dir, err = filepath.Abs(dir); err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	if err == nil {
		c.Folder, err = tree.OpenFolder(dir)
	}
	if err != nil {
		return nil, err
	}
	if err := c.list(ctx); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (c *Checkout) list(ctx context.Context) (err error) {
	if slices.Contains(strings.Split(c.Path, "/"), ".git") || isGitHead(c.Text("HEAD", tree.MaxPath)) {
		return hint.With(fmt.Errorf("%s is a bare repository, or part of a .git folder", c.Path), "name a checkout")
	}
	if c.repo, err = findRepo(ctx, c.Path, c.User); err != nil {
		return err
	}
	if c.repo != nil {
		if c.outer, err = c.repo.outerRules(ctx, c.Path); err != nil {
			return err
		}
		c.isTop = c.outer.Prefix == ""
		if err := c.listRepo(ctx, "", c.repo); err != nil {
			return err
		}
		// A folder that a repository above ignores as a whole is no part of that.
		if !c.isTop && len(c.files) == 0 && ignore.NewTree(ignore.Outer{Sources: c.outer.Sources}, noRules).Ignores(c.outer.Prefix+"*") {
			c.repo, c.outer = nil, ignore.Outer{}
		}
	}
	if c.repo == nil {
		if err := c.listPlain(ctx); err != nil {
			return err
		}
	}
	if len(c.files) > tree.MaxFiles {
		return fmt.Errorf("%s has more than %d files", c.Path, tree.MaxFiles)
	}
	var first ignore.Outer
	if err := json.Unmarshal([]byte(cmp.Or(c.FirstRules, "{}")), &first); err != nil {
		return fmt.Errorf("cannot read the workspace's first ignore rules: %w", err)
	}
	c.first = ignore.NewTree(first, noRules)
	for name, tracked := range c.files {
		switch {
		case tracked:
		case c.inGitDir(name):
			delete(c.files, name)
		case c.ignoredAtFirst(name):
			delete(c.files, name)
			c.withheld = append(c.withheld, name)
		}
	}
	return nil
}

func noRules(string) string { return "" }

// listRepo adds what git tracks or does not ignore in a folder.
func (c *Checkout) listRepo(ctx context.Context, dir string, r *repo) error {
	if dir != "" || c.isTop {
		c.repos[dir] = r
	}
	out, err := r.output(ctx, nil, "-C", filepath.Join(c.Path, dir), "ls-files", "-z", "-t", "--stage", "--cached", "--others", "--exclude-standard")
	if err != nil {
		return err
	}
	for line := range fields(out) {
		// A line is "? PATH", or "H MODE ID STAGE\tPATH" with a letter of git's choice.
		name, untracked := strings.CutPrefix(line, "? ")
		if !untracked {
			_, name, _ = strings.Cut(line, "\t")
		}
		name, nested := strings.CutSuffix(tree.Join(dir, name), "/")
		if nested || !untracked && strings.HasPrefix(line[1:], " 160000 ") {
			if err := c.listNested(ctx, name); err != nil {
				return err
			}
		} else if !strings.Contains(name, tree.StagePrefix) {
			c.files[name] = !untracked
		}
	}
	return nil
}

// listNested adds a submodule, or another repository within the folder.
func (c *Checkout) listNested(ctx context.Context, dir string) error {
	if c.repos[dir] != nil || dir == "." {
		return nil
	}
	if st, err := c.Lstat(dir + "/.git"); err != nil || st.Mode == 0 {
		c.dirs = append(c.dirs, dir) // a submodule that is not checked out
		return err
	}
	path := filepath.Join(c.Path, dir)
	r, err := findRepo(ctx, path, c.User)
	if err == nil && (r == nil || r.top != path) {
		err = fmt.Errorf("%s/.git is not a repository", path)
	}
	if err != nil {
		return err
	}
	return c.listRepo(ctx, dir, r)
}

// listPlain lists a folder that is in no repository. Its .gitignore files hold all the same.
func (c *Checkout) listPlain(ctx context.Context) (err error) {
	var mu sync.Mutex
	var nested []string
	walker := tree.Walker{
		Unreadable: func(problem error) {
			mu.Lock()
			defer mu.Unlock()
			err = cmp.Or(err, problem)
		},
		Visit: func(name string, st tree.Stat, rules *ignore.Rules) bool {
			isDir := st.Mode.Git() == tree.Dir
			if rules.Match(name, isDir) || ctx.Err() != nil {
				return false
			}
			mu.Lock()
			defer mu.Unlock()
			switch {
			case !isDir:
				c.files[name] = false
			case hasGit(filepath.Join(c.Path, name)):
				nested = append(nested, name)
			default:
				c.dirs = append(c.dirs, name)
				return len(c.files) <= tree.MaxFiles
			}
			return false
		},
	}
	walker.Walk(c.Folder, "", c.outer.Rules())
	for _, dir := range nested {
		if err == nil {
			err = c.listNested(ctx, dir)
		}
	}
	return cmp.Or(err, ctx.Err())
}

// hasGit reports whether a folder has a .git that is not just an empty folder.
func hasGit(dir string) bool {
	info, err := os.Stat(dir + "/.git")
	if err == nil && info.IsDir() {
		_, err = os.Lstat(dir + "/.git/HEAD")
	}
	return err == nil
}

// inGitDir reports whether a path is in the folder of a repository's own data, which need not be named .git.
func (c *Checkout) inGitDir(name string) bool {
	for _, r := range c.repos {
		if r.commonDir == r.top+"/.git" {
			continue
		}
		if rel, ok := c.relative(r.commonDir); ok && tree.Within(name, rel) {
			return true
		}
	}
	return false
}

func (c *Checkout) ignoredAtFirst(name string) bool {
	return c.inTopRepo(name) && c.first.Ignores(name)
}

// inTopRepo reports whether a path is in none of the repositories below the top.
func (c *Checkout) inTopRepo(name string) bool { return c.repoOf(name) == "" }

// repoOf returns the folder of the innermost repository that holds a path, or "".
func (c *Checkout) repoOf(name string) string {
	dir, _ := tree.Split(name)
	for dir != "" && c.repos[dir] == nil {
		dir, _ = tree.Split(dir)
	}
	return dir
}

// relative turns an absolute path into one within the folder.
func (c *Checkout) relative(path string) (string, bool) {
	return strings.CutPrefix(path, strings.TrimSuffix(c.Path, "/")+"/")
}

// ignorer returns a function that says whether rules ignore a file, as git would if it
// did not track it. Read gives a folder's rules.
func (c *Checkout) ignorer(read func(dir string) string) func(name string) bool {
	trees := map[string]*ignore.Tree{"": ignore.NewTree(c.outer, read)}
	return func(name string) bool {
		top := c.repoOf(name)
		if trees[top] == nil {
			trees[top] = ignore.NewTree(ignore.Outer{}, func(dir string) string { return read(strings.TrimSuffix(top+"/"+dir, "/")) })
		}
		return trees[top].Ignores(strings.TrimPrefix(name[len(top):], "/"))
	}
}

// Rules returns the ignore rules as they are now, for Options.FirstRules. What they ignore stays
// out of the workspace for good unless git tracks it, whatever a guest later does to the rules.
func (c *Checkout) Rules() string {
	rules := c.outer
	var dirs []string
	for name := range c.files {
		if dir, last := tree.Split(name); last == ignore.FileName && c.inTopRepo(name) {
			dirs = append(dirs, dir)
		}
	}
	slices.Sort(dirs) // which puts a folder before those in it
	rules.Sources = slices.Clone(rules.Sources)
	for _, dir := range dirs {
		rules.Sources = append(rules.Sources, ignore.Source{Dir: strings.TrimSuffix(rules.Prefix+dir, "/"), Text: c.RulesIn(dir)})
	}
	for {
		text, _ := json.Marshal(rules)
		if len(text) <= api.MaxOriginIgnore {
			return string(text)
		}
		rules.Sources = rules.Sources[:len(rules.Sources)*3/4]
	}
}

// Repository returns the top of the repository that holds the folder, or "".
func (c *Checkout) Repository() string {
	if c.repo == nil {
		return ""
	}
	return c.repo.top
}

func (c *Checkout) sortedFiles() []string { return slices.Sorted(maps.Keys(c.files)) }
