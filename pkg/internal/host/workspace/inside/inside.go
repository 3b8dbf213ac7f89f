// Package inside is the guest's end of a workspace: it takes the first copy, finds what
// has changed since, and exchanges changes with the host. It has only the workload's
// rights and needs no git. It guards nothing, since the host does not trust it.
package inside

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/host/workspace/ignore"
	"github.com/weirproject/weir/pkg/internal/host/workspace/tree"
)

// settleTime is how old a file's last change must be before its times are
// trusted to show the next: two changes in one tick of the clock look like one.
const settleTime = 2 * time.Second

// Command is one run of api.GuestWorkspace.
type Command struct {
	// Tree is the workspace, and Meta the folder for its base.
	Tree, Meta     string
	Stdin          io.Reader
	Stdout, Stderr io.Writer

	folder *tree.Folder
	base   *base
}

// Run runs an operation. Those that write may be followed by the key of the host's folder.
func (c *Command) Run(args []string) (err error) {
	operations := map[string]func() error{
		api.WorkspaceReceive: c.receive, api.WorkspaceExport: c.export, api.WorkspaceSync: c.sync,
		api.WorkspacePatch: c.patch, api.WorkspaceStat: c.stat, api.WorkspaceCount: c.count,
	}
	if len(args) == 0 || operations[args[0]] == nil {
		return fmt.Errorf("this sandbox's weir-init does not know the operation %q: start a new sandbox in the workspace", args)
	}
	if c.folder, err = tree.OpenFolder(c.Tree); err != nil {
		return err
	}
	defer c.folder.Close()
	writes := slices.Contains([]string{api.WorkspaceReceive, api.WorkspaceExport, api.WorkspaceSync}, args[0])
	if c.base, err = openBase(c.Meta, strings.Join(args[1:], ""), writes); err != nil {
		return err
	}
	defer c.base.close()
	if err = operations[args[0]](); errors.Is(err, syscall.ENOSPC) {
		err = fmt.Errorf("%w: the workspace is full, and --workspace-size makes it larger", err)
	}
	return err
}

func (c *Command) count() error {
	changed, unreadable, err := c.scan(c.Stderr, "")
	if err != nil {
		return err
	}
	return json.NewEncoder(c.Stdout).Encode(api.WorkspaceChanges{Files: len(changed) + unreadable, Branches: len(c.newTips())})
}

// scan returns the paths that differ from the base, sorted. What it cannot
// read it counts, and names to warnings, each on a line that begins with prefix.
func (c *Command) scan(warnings io.Writer, prefix string) (changed []string, unreadable int, err error) {
	var mu sync.Mutex
	warn := func(err error) {
		mu.Lock()
		defer mu.Unlock()
		unreadable++
		fmt.Fprintf(warnings, "%sleft out: %s\n", prefix, quote(err.Error()))
	}
	// check takes a file that is new, or whose Stat is not the base's.
	check := func(e *entry) {
		if same, err := c.unchanged(e); err != nil {
			warn(err)
		} else if !same {
			mu.Lock()
			defer mu.Unlock()
			changed = append(changed, e.path)
		}
	}
	b := c.base
	seen := make([]bool, len(b.entries))
	walker := tree.Walker{Unreadable: warn, Visit: func(name string, st tree.Stat, rules *ignore.Rules) bool {
		if !st.Mode.IsFile() {
			return st.Mode.Git() == tree.Dir && !rules.Match(name, true)
		}
		if i, ok := b.byPath[name]; ok {
			if seen[i] = true; st != b.entries[i].Stat {
				check(&b.entries[i])
			}
		} else if !rules.Match(name, false) {
			check(&entry{path: name})
		}
		return false
	}}
	walker.Walk(c.folder, "", b.state.Ignore.Rules().With("", c.folder.Text(".git/info/exclude", tree.MaxRules)))
	// The rest are deleted, or tracked in a folder that is ignored.
	for i := range seen {
		if !seen[i] {
			check(&b.entries[i])
		}
	}
	if len(changed) > tree.MaxFiles {
		return nil, 0, fmt.Errorf("more than %d files have changed: put what is no work in .gitignore", tree.MaxFiles)
	}
	slices.Sort(changed)
	return changed, unreadable, nil
}

// unchanged reports whether a file is as in the base. If so, it brings e's Stat up to date.
func (c *Command) unchanged(e *entry) (bool, error) {
	file, err := c.open(e.path)
	if err != nil {
		return false, err
	}
	defer file.Close()
	if file.Mode.Git() != e.Mode.Git() || file.Size != e.Size {
		return false, nil
	} else if file.Stat == e.Stat {
		return true, nil
	}
	now, before := make([]byte, min(e.Size, 64<<10)), make([]byte, min(e.Size, 64<<10))
	for left, old := e.Size, c.base.open(*e); left > 0; left -= int64(len(now)) {
		n := min(left, int64(len(now)))
		_, nowErr := io.ReadFull(file, now[:n])
		_, oldErr := io.ReadFull(old, before[:n])
		if err := errors.Join(nowErr, oldErr); err != nil || !bytes.Equal(now[:n], before[:n]) {
			return false, err
		}
	}
	if time.Since(time.Unix(0, file.Changed)) > settleTime {
		e.Stat = file.Stat
	}
	return true, nil
}

// open is Folder.Open to which a folder or a pipe is no file at all.
func (c *Command) open(name string) (*tree.File, error) {
	file, err := c.folder.Open(name)
	if err == nil && !file.Mode.IsFile() {
		file.Stat = tree.Stat{}
	}
	return file, err
}
