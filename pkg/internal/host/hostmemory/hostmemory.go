// Package hostmemory says how much memory the host has, and keeps a process within
// a part of it. It must not know what the memory is for.
package hostmemory

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const cgroupRoot = "/sys/fs/cgroup"

// Status is in bytes. Available is what could be had without swapping.
type Status struct{ Total, Available int64 }

// Read returns the host's memory, or that of the control group in which Weir
// makes its own, if that has a lower limit.
func Read() (Status, error) {
	host := numbers("/proc/meminfo")
	s := Status{host["MemTotal:"] << 10, host["MemAvailable:"] << 10}
	if s.Total == 0 {
		return s, errors.New("cannot read the host's memory from /proc/meminfo")
	}
	parent := parentGroup()
	stat := numbers(parent.file("memory.stat", "memory.stat"))
	limit, cache := stat["hierarchical_memory_limit"], stat["total_inactive_file"]+stat["total_active_file"]
	if parent.unified {
		limit, cache = numbers(parent.file("", "memory.max"))[""], stat["inactive_file"]+stat["active_file"]
	}
	if limit > 0 && limit < s.Total {
		used := numbers(parent.file("memory.usage_in_bytes", "memory.current"))[""] - cache
		s = Status{limit, min(s.Available, max(0, limit-used))}
	}
	return s, nil
}

// numbers reads lines of a name and a number. A number alone has the name "".
func numbers(path string) map[string]int64 {
	text, _ := os.ReadFile(path) // a missing file has none
	found := map[string]int64{}
	for line := range strings.Lines(string(text)) {
		fields := strings.Fields(line)
		if len(fields) == 1 {
			fields = []string{"", fields[0]}
		}
		if len(fields) > 1 {
			found[fields[0]], _ = strconv.ParseInt(fields[1], 10, 64) // "max" is 0
		}
	}
	return found
}

func unified() bool {
	var root unix.Statfs_t
	return unix.Statfs(cgroupRoot, &root) == nil && root.Type == unix.CGROUP2_SUPER_MAGIC
}

// parentGroup is where new groups go. Under cgroup v2 a group with processes can have
// no limited children, so that is the root. Under v1 it is Weir's own.
func parentGroup() *Group {
	if unified() {
		return &Group{dir: cgroupRoot, unified: true}
	}
	if own := groupOf("self"); own != nil {
		return own
	}
	return &Group{dir: filepath.Join(cgroupRoot, "memory")} // a container sees only its own part of the tree
}

// groupOf returns the group that counts a process's memory, if it can be seen.
func groupOf(process string) *Group {
	table, _ := os.ReadFile(filepath.Join("/proc", process, "cgroup")) // one that is gone has none
	g := &Group{unified: unified()}
	controller := g.pick("memory", "")
	for line := range strings.Lines(string(table)) {
		if f := strings.SplitN(strings.TrimSpace(line), ":", 3); len(f) == 3 && slices.Contains(strings.Split(f[1], ","), controller) {
			g.dir = filepath.Join(cgroupRoot, controller, filepath.Join("/", f[2]))
		}
	}
	if _, err := os.Stat(g.dir); err != nil {
		return nil
	}
	return g
}
