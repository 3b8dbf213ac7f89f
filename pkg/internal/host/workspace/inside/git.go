package inside

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/weirproject/weir/pkg/internal/host/workspace/tree"
)

const (
	headsPrefix = "refs/heads/"
	// hostPrefix is where a sync puts the host's branches.
	hostPrefix    = "refs/remotes/host/"
	maxPackedRefs = 256 << 20
)

// branches returns the commit of each branch.
func (c *Command) branches() map[string]string {
	branches := map[string]string{}
	for line := range strings.Lines(c.folder.Text(".git/packed-refs", maxPackedRefs)) {
		if commit, name, ok := strings.Cut(strings.TrimSpace(line), " "+headsPrefix); ok {
			branches[name] = commit
		}
	}
	top := filepath.Join(c.Tree, ".git", headsPrefix)
	_ = filepath.WalkDir(top, func(path string, _ fs.DirEntry, _ error) error {
		if name, ok := strings.CutPrefix(path, top+"/"); ok && !strings.HasSuffix(name, ".lock") {
			if commit := c.gitLine(headsPrefix + name); tree.IsHash(commit) {
				branches[name] = commit
			}
		}
		return nil
	})
	return branches
}

func (c *Command) gitLine(name string) string {
	return strings.TrimSpace(c.folder.Text(".git/"+name, tree.MaxPath))
}

// head has neither field if there is no repository.
func (c *Command) head(branches map[string]string) tree.Tip {
	text := c.gitLine("HEAD")
	if name, ok := strings.CutPrefix(text, "ref: "+headsPrefix); ok {
		return tree.Tip{Branch: name, Commit: branches[name]}
	}
	return tree.Tip{Commit: text}
}

// newTips returns the commits of HEAD and then of the branches, unless the host is known to have them.
func (c *Command) newTips() (tips []tree.Tip) {
	known, branches := map[string]bool{}, c.branches()
	for _, commit := range c.base.state.Shared {
		known[commit] = true
	}
	all := []tree.Tip{c.head(branches)}
	for _, name := range slices.Sorted(maps.Keys(branches)) {
		all = append(all, tree.Tip{Branch: name, Commit: branches[name]})
	}
	for _, tip := range all {
		if tree.IsHash(tip.Commit) && !known[tip.Commit] {
			tips, known[tip.Commit] = append(tips, tip), true
		}
	}
	return tips
}

// sendObjects sends the files of all objects but those that came from the host.
func (c *Command) sendObjects(out *tree.Writer) error {
	top := filepath.Join(c.Tree, ".git/objects") + "/"
	// Loose objects come first: what git packs meanwhile is then still found.
	for _, pattern := range []string{"[0-9a-f][0-9a-f]/[0-9a-f]*", "pack/pack-*.pack"} {
		paths, err := fs.Glob(os.DirFS(top), pattern)
		if err != nil {
			return err
		}
		for _, name := range paths {
			source := ".git/objects/" + name
			if pack, isPack := strings.CutSuffix(source, ".pack"); isPack {
				if name = ""; c.folder.Text(pack+".keep", tree.MaxPath) == tree.KeepNote {
					continue
				}
			} else if !tree.IsHash(strings.Replace(name, "/", "", 1)) {
				continue
			}
			file, err := c.folder.Open(source)
			if err != nil {
				return err
			}
			if file.Mode.IsRegular() {
				err = out.PutFile(tree.KindObject, name, file)
			}
			if file.Close(); err != nil {
				return err
			}
		}
	}
	return nil
}

// takeBranches puts the host's branches under hostPrefix. If the workspace is on the host's
// branch and has no commits of its own there, it moves that on too, and says so.
func (c *Command) takeBranches(host tree.State) (moved bool, err error) {
	if len(host.Shared) == 0 {
		return false, nil
	}
	top := filepath.Join(c.Tree, ".git", hostPrefix)
	if err := os.RemoveAll(top); err != nil {
		return false, err
	}
	for _, tip := range append(host.Branches, tree.Tip{Branch: "HEAD", Commit: host.Head.Commit}) {
		if tip.Commit == "" {
			continue
		}
		path := filepath.Join(top, tip.Branch)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(tip.Commit+"\n"), 0o644)); err != nil {
			return false, err
		}
	}
	c.share(host.Shared)

	// Only git itself changes the index, under its own locks. Without git, nobody here looks at it.
	here, to := c.head(c.branches()), host.Head.Commit
	if to == "" || here.Branch != host.Head.Branch || here.Commit == to ||
		here.Commit != "" && c.git("merge-base", "--is-ancestor", here.Commit, to) != nil {
		return false, nil
	}
	// The first way keeps what is staged, and fails if the new commits changed that too.
	if here.Commit != "" && c.git("read-tree", "-m", "-i", here.Commit, to) == nil {
		err = c.git("update-ref", "-m", "weir sync", "HEAD", to, here.Commit)
	} else if err = c.git("reset", "-q", to, "--"); errors.Is(err, exec.ErrNotFound) {
		return false, nil
	}
	return err == nil, err
}

func (c *Command) git(args ...string) error {
	cmd := exec.Command("git", append([]string{"-c", "core.hooksPath=/dev/null"}, args...)...)
	cmd.Dir = c.Tree
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("git %s: %w: %.500s", args[0], err, out)
	}
	return nil
}
