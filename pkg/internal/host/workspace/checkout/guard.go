package checkout

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"unicode"

	"github.com/weirproject/weir/pkg/internal/host/workspace/ignore"
	"github.com/weirproject/weir/pkg/internal/host/workspace/tree"
)

// Why a change is left out.
const (
	whyGit     = "it is part of a git repository's own files or settings"
	whyIgnored = "git ignores it here, or did when the workspace was made"
	whyLink    = "it is a link that leads outside the folder, or into .git"
)

const (
	// maxHops is how many links the kernel follows in one path.
	maxHops = 40
	// maxLinkRounds bounds how often links are judged again because others were left out.
	maxLinkRounds = 8
)

// guard decides which of a guest's changes may be made.
type guard struct {
	*Checkout
	update *tree.Update
	// settings are the paths in the folder from which git reads settings, and hooks those that it runs.
	settings, hooks []string
	// gitDirs remembers which folders are repositories without being named .git.
	gitDirs map[string]bool
	runsAs  func(name string) string
}

func (c *Checkout) newGuard(ctx context.Context, update *tree.Update) (*guard, error) {
	g := &guard{Checkout: c, update: update, gitDirs: map[string]bool{}}
	note := func(list *[]string, path string) {
		if name, ok := c.relative(path); ok {
			*list = append(*list, name)
		}
	}
	repos := []*repo{c.repo}
	for dir, r := range c.repos {
		if dir != "" {
			repos = append(repos, r)
		}
	}
	for _, r := range repos {
		if r == nil {
			continue
		}
		settings, err := r.settings(ctx)
		if err != nil {
			return nil, err
		}
		hooks := r.commonDir + "/hooks"
		for i, s := range settings {
			if i == 0 || s.file != settings[i-1].file {
				note(&g.settings, s.file)
			}
			switch {
			case s.key == "core.hookspath":
				hooks = r.resolve(r.top, s.value)
			case s.key == "core.excludesfile" || s.key == "core.attributesfile":
				note(&g.settings, r.resolve(r.top, s.value))
			case strings.HasPrefix(s.key, "include") && strings.HasSuffix(s.key, ".path"):
				note(&g.settings, r.resolve(filepath.Dir(s.file), s.value))
			}
		}
		// The folder of hooks, and each hook, may be a link into the project.
		note(&g.hooks, r.resolve("/", hooks))
		entries, _ := os.ReadDir(hooks)
		for _, e := range entries {
			note(&g.hooks, r.resolve(hooks, e.Name()))
		}
	}
	g.runsAs = g.newRunsAs()
	return g, nil
}

// plan gives each change its outcome.
func (g *guard) plan(ctx context.Context, choices tree.Choices) error {
	for _, c := range g.update.Changes {
		why, err := g.forbids(c.Path)
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return err
		} else if why != "" {
			c.Outcome, c.Why = tree.LeftOut, why
		}
	}
	if err := g.update.Plan(ctx, choices); err != nil {
		return err
	}
	if err := cmp.Or(g.checkIgnored(ctx), g.checkLinks(ctx)); err != nil {
		return err
	}
	g.checkExposed(ctx, choices)
	return g.update.CheckRoom()
}

// forbids says why nothing may be done to a path, or returns "".
func (g *guard) forbids(name string) (string, error) {
	if g.isGits(name) {
		return whyGit, nil
	}
	if _, listed := g.files[name]; listed {
		return "", nil
	}
	// A file that is there and not the project's never went in.
	st, err := g.Lstat(name)
	if st.Mode != 0 && st.Mode.Git() != tree.Dir {
		return whyIgnored, nil
	}
	return "", err
}

// isGits reports whether git may read a path as part of a repository or of its settings.
func (g *guard) isGits(name string) bool {
	if hasDotGit(name) || strings.Contains(name, tree.StagePrefix) || g.inGitDir(name) || tree.Names(g.settings, name) {
		return true
	}
	dir, last := tree.Split(name)
	// No folder is a repository without a HEAD, so that is what never arrives.
	if c := g.update.At(name); c != nil && isNamed(last, "head") {
		if c.New.Mode == tree.Link || g.incomingIsHead(c) {
			return true
		}
	}
	for ; dir != ""; dir, _ = tree.Split(dir) {
		is, seen := g.gitDirs[dir]
		if !seen {
			head := g.update.At(dir + "/HEAD")
			is = isGitHead(g.Text(dir+"/HEAD", tree.MaxText)) || head != nil && (head.New.Mode == tree.Link || g.incomingIsHead(head))
			g.gitDirs[dir] = is
		}
		if is {
			return true
		}
	}
	return false
}

func (g *guard) incomingIsHead(c *tree.Change) bool {
	file, err := g.update.Content(c)
	if err != nil {
		return true
	}
	defer file.Close()
	start := make([]byte, 64)
	n, _ := file.Read(start)
	return isGitHead(string(start[:n]))
}

// isGitHead reports whether git might take text for the start of a repository's HEAD.
func isGitHead(text string) bool {
	return strings.HasPrefix(text, "ref:") || len(text) >= 40 && tree.IsHash(strings.ToLower(text[:40]))
}

// hasDotGit reports whether any file system would read a part of a path as .git.
func hasDotGit(name string) bool {
	for part := range strings.FieldsFuncSeq(name, func(r rune) bool { return r == '/' || r == '\\' }) {
		if isNamed(part, ".git") || isNamed(part, "git~1") {
			return true
		}
	}
	return false
}

// isNamed compares names as the most lenient file systems do: without case, invisible
// characters, final dots and spaces, or the name of a stream after a colon.
func isNamed(name, lower string) bool {
	name, _, _ = strings.Cut(name, ":")
	name = strings.Map(func(r rune) rune {
		if r > unicode.MaxASCII && unicode.In(r, unicode.Cf, unicode.Variation_Selector, unicode.Other_Default_Ignorable_Code_Point) {
			return -1
		}
		return unicode.ToLower(unicode.ToUpper(r))
	}, name)
	return strings.TrimRight(name, ". ") == lower
}

func (g *guard) rulesAfter(dir string) string {
	return g.update.TextAfter(tree.Join(dir, ignore.FileName), tree.MaxRules)
}

// checkIgnored leaves out what would be ignored once it had arrived, and so would never show
// in `git status`. It does so whether or not such a file is there, which the guest must not learn.
func (g *guard) checkIgnored(ctx context.Context) error {
	// Files of rules come first, so that one that is left out has no say in the rest.
	for _, ofRules := range []bool{true, false} {
		ignored := g.ignorer(g.rulesAfter)
		for _, c := range g.update.Changes {
			_, listed := g.files[c.Path]
			if _, last := tree.Split(c.Path); listed || (last == ignore.FileName) != ofRules || c.Outcome == tree.LeftOut || c.Outcome == tree.Kept {
				continue
			}
			if err := ctx.Err(); err != nil {
				return err
			} else if ignored(c.Path) {
				c.Outcome, c.Why = tree.LeftOut, whyIgnored
			}
		}
	}
	return nil
}

// checkExposed turns into a conflict a change of rules by which a file that is here would
// no longer be ignored. The next `git add`, or the next workspace, would take that file.
func (g *guard) checkExposed(ctx context.Context, choices tree.Choices) {
	changed := map[string]*tree.Change{}
	for _, c := range g.update.Changes {
		if dir, last := tree.Split(c.Path); isNamed(last, ignore.FileName) && c.Outcome.Writes() && !tree.Names(choices.Overwrite, c.Path) {
			changed[dir] = c
		}
	}
	if len(changed) == 0 {
		return
	}
	var mu sync.Mutex
	exposed := map[*tree.Change]string{}
	ignoredNow := g.ignorer(g.RulesIn)
	walker := tree.Walker{Rules: g.rulesAfter, Unreadable: func(error) {}, Visit: func(name string, st tree.Stat, rules *ignore.Rules) bool {
		isDir := st.Mode.Git() == tree.Dir
		if _, listed := g.files[name]; listed || ctx.Err() != nil || rules.Match(name, isDir) {
			return false
		}
		mu.Lock()
		defer mu.Unlock()
		for dir := name; !isDir && dir != "" && ignoredNow(name); {
			if dir, _ = tree.Split(dir); changed[dir] != nil {
				exposed[changed[dir]] = min(cmp.Or(exposed[changed[dir]], name), name)
			}
		}
		return true
	}}
	walker.Walk(g.Folder, "", g.outer.Rules())
	for c, name := range exposed {
		c.Outcome, c.Why = tree.Conflict, fmt.Sprintf("git would no longer ignore %s", name)
	}
}

// checkLinks leaves out each link that leads outside, or that makes one of the user's own do so.
func (g *guard) checkLinks(ctx context.Context) error {
	var incoming []*tree.Change
	for _, c := range g.update.Changes {
		if c.New.Mode == tree.Link && c.Outcome.Writes() {
			incoming = append(incoming, c)
		}
	}
	if len(incoming) == 0 {
		return nil
	}
	// own are the user's links that stay inside as things are.
	var own []string
	for name := range g.files {
		if g.linkNow(name) != "" && follow(name, g.linkNow) {
			own = append(own, name)
		}
	}
	for round, again := 1, true; again; round++ {
		var unsafe []*tree.Change
		for _, c := range incoming {
			if err := ctx.Err(); err != nil {
				return err
			} else if c.Outcome.Writes() && (round == maxLinkRounds || !safeLink(c.Path, c.Target, g.linkAfter)) {
				unsafe = append(unsafe, c)
			}
		}
		for _, name := range own {
			var met []*tree.Change
			if !follow(name, func(name string) string {
				met = append(met, g.update.At(name))
				return g.linkAfter(name)
			}) {
				unsafe = append(unsafe, met...)
			}
		}
		again = false
		for _, c := range unsafe {
			if c != nil && c.New.Mode == tree.Link && c.Outcome.Writes() {
				c.Outcome, c.Why, again = tree.LeftOut, whyLink, true
			}
		}
	}
	return nil
}

// linkNow returns the target of the link at a path, or "".
func (g *guard) linkNow(name string) string {
	if st, err := g.Lstat(name); err != nil {
		return "/" // what cannot be seen may lead anywhere
	} else if st.Mode.Git() != tree.Link {
		return ""
	}
	file, err := g.Open(name)
	if err != nil {
		return "/"
	}
	defer file.Close()
	return file.Target
}

// linkAfter is linkNow once the planned changes are made.
func (g *guard) linkAfter(name string) string {
	if c := g.update.At(name); c != nil && c.Outcome.Writes() {
		return c.Target
	}
	return g.linkNow(name)
}

// safeLink reports whether a new link stays inside, and will whatever other such links arrive. So
// ".." may only come first: after a name that becomes a link, it would lead to the parent of that link's target.
func safeLink(name, target string, linkAt func(string) string) bool {
	rest := target
	for strings.HasPrefix(rest, "../") || strings.HasPrefix(rest, "./") {
		_, rest, _ = strings.Cut(rest, "/")
	}
	return (rest == ".." || !strings.Contains("/"+rest+"/", "/../")) && follow(name, func(path string) string {
		if path == name {
			return target
		}
		return linkAt(path)
	})
}

// follow resolves a path as the kernel would, and reports whether it stays inside the folder and outside .git.
func follow(name string, linkAt func(string) string) bool {
	at, hops := "", 0
	for rest := name; rest != ""; {
		var part string
		switch part, rest, _ = strings.Cut(rest, "/"); {
		case part == "" || part == ".":
		case part == ".." && at != "":
			at, _ = tree.Split(at)
		case part == ".." || hasDotGit(part) || strings.Count(at, "/") > tree.MaxDepth:
			return false
		default:
			target := linkAt(tree.Join(at, part))
			if target == "" {
				at = tree.Join(at, part)
			} else if hops++; hops > maxHops || target[0] == '/' {
				return false
			} else {
				rest = target + "/" + rest
			}
		}
	}
	return true
}
