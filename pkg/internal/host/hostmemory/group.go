package hostmemory

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// prefix starts the name of each group, which goes on with its maker's process id.
const prefix = "weir-limit-"

// Group is a control group that limits one process's memory. A nil one has no limit.
type Group struct {
	dir     string
	unified bool
}

func (g *Group) pick(v1, v2 string) string {
	if g.unified {
		return v2
	}
	return v1
}

func (g *Group) file(v1, v2 string) string { return filepath.Join(g.dir, g.pick(v1, v2)) }

func write(path, value string) error {
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteString(value)
	return errors.Join(err, f.Close())
}

// Limit moves a process into a new group, in which the kernel kills it past so many bytes.
func Limit(pid int, bytes int64) (*Group, error) {
	parent := parentGroup()
	parent.sweep()
	if parent.unified {
		if err := write(parent.file("", "cgroup.subtree_control"), "+memory"); err != nil {
			return nil, err
		}
	}
	name := fmt.Sprintf("%s%d-%s", prefix, os.Getpid(), strings.ToLower(rand.Text()[:6]))
	g := &Group{dir: filepath.Join(parent.dir, name), unified: parent.unified}
	if err := os.Mkdir(g.dir, 0o755); err != nil {
		return nil, err
	}
	limit := strconv.FormatInt(bytes, 10)
	err := write(g.file("memory.limit_in_bytes", "memory.max"), limit)
	if err == nil {
		// A kernel that does not count swap lacks the file.
		if err = write(g.file("memory.memsw.limit_in_bytes", "memory.swap.max"), g.pick(limit, "0")); errors.Is(err, fs.ErrNotExist) {
			err = nil
		}
	}
	if err == nil {
		err = write(g.file("cgroup.procs", "cgroup.procs"), strconv.Itoa(pid))
	}
	if err != nil {
		g.Remove()
		return nil, err
	}
	return g, nil
}

// sweep removes the groups that a killed process has left in this one. One that is in use cannot be removed.
func (g *Group) sweep() {
	dirs, _ := filepath.Glob(filepath.Join(g.dir, prefix+"*"))
	for _, dir := range dirs {
		maker, _, _ := strings.Cut(strings.TrimPrefix(filepath.Base(dir), prefix), "-")
		if _, err := os.Stat(filepath.Join("/proc", maker)); errors.Is(err, fs.ErrNotExist) {
			_ = unix.Rmdir(dir)
		}
	}
}

// Of returns the group that Limit has made for a process, or nil.
func Of(pid int) *Group {
	if g := groupOf(strconv.Itoa(pid)); g != nil && strings.HasPrefix(filepath.Base(g.dir), prefix) {
		return g
	}
	return nil
}

// Kill says why the kernel has killed the group's process for memory. It is nil if it has not.
func (g *Group) Kill() error {
	if g == nil {
		return nil
	}
	events := numbers(g.file("memory.oom_control", "memory.events"))
	if events["oom_kill"] == 0 {
		return nil
	}
	limit := numbers(g.file("memory.limit_in_bytes", "memory.max"))[""]
	// The kills that the whole host's shortage causes are counted there too.
	reached := events["oom"] > 0
	if !g.unified {
		reached = numbers(g.file("memory.max_usage_in_bytes", ""))[""] >= limit/8*7
	}
	if !reached {
		return errors.New("the kernel killed it because the host ran out of memory")
	}
	return fmt.Errorf("the kernel killed it at its memory limit of %d MiB", limit>>20)
}

// Remove removes the group, once its process has ended. If that fails, the first
// Limit after this process has ended does so.
func (g *Group) Remove() {
	if g != nil {
		_ = unix.Rmdir(g.dir)
	}
}
