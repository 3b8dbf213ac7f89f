package namespace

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
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/host/driver"
)

const (
	cgroupRoot = "/sys/fs/cgroup"
	cpuPeriod  = 100_000 // microseconds
	// cpuWeight is a tenth of the default. Under cgroup v2 each guest's group is beside
	// the one with all of the host's services, which a few busy guests would starve.
	cpuWeight = "10"
)

// cgroups are the control groups of a guest's commands. weir-init stays outside
// them, so that it can still report when they hit a limit.
type cgroups struct {
	Unified bool `json:"unified,omitempty"`
	// Dirs holds the folder of each controller. Under cgroup v2 they are one.
	Dirs map[string]string `json:"dirs"`
}

var controllers = []string{"cpu", "memory", "pids", "freezer"}

// planCgroups chooses a guest's control groups, and makes nothing.
func planCgroups(id string) (cgroups, error) {
	// Several Weirs share the host, and need not agree on ids.
	name := "weir-" + id + "-" + strings.ToLower(rand.Text()[:6])
	c := cgroups{Dirs: map[string]string{}}
	var root unix.Statfs_t
	if unix.Statfs(cgroupRoot, &root) == nil && root.Type == unix.CGROUP2_SUPER_MAGIC {
		// A group with processes can have no limited children, so Weir's own is of no use.
		c.Unified = true
		for _, controller := range controllers {
			c.Dirs[controller] = filepath.Join(cgroupRoot, name)
		}
		return c, nil
	}

	// Below Weir's own groups, a guest stays within the limits that Weir was given.
	own, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return c, err
	}
	for _, controller := range controllers {
		top, err := filepath.EvalSymlinks(filepath.Join(cgroupRoot, controller))
		if err != nil {
			return c, fmt.Errorf("the namespace driver needs the %s control group: mount cgroup2 at %s", controller, cgroupRoot)
		}
		parent := filepath.Join(top, ownGroup(string(own), controller))
		if _, err := os.Stat(parent); err != nil {
			parent = top // a container sees only its own part of the tree
		}
		c.Dirs[controller] = filepath.Join(parent, name)
	}
	return c, nil
}

// ownGroup finds a controller's path in the text of /proc/self/cgroup.
func ownGroup(table, controller string) string {
	for line := range strings.Lines(table) {
		if f := strings.SplitN(strings.TrimSpace(line), ":", 3); len(f) == 3 && slices.Contains(strings.Split(f[1], ","), controller) {
			return filepath.Join("/", f[2])
		}
	}
	return "/"
}

func (c cgroups) dirs() []string { return slices.Compact(slices.Sorted(maps.Values(c.Dirs))) }

// file names a controller's file, by its name in cgroup v1 and in v2.
func (c cgroups) file(controller, v1, v2 string) string {
	if c.Unified {
		return filepath.Join(c.Dirs[controller], v2)
	}
	return filepath.Join(c.Dirs[controller], v1)
}

func (c cgroups) pick(v1, v2 string) string {
	if c.Unified {
		return v2
	}
	return v1
}

func set(path, value string) error {
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteString(value)
	return errors.Join(err, f.Close())
}

// create makes the groups, and hands weir-init the means to put commands in them.
func (c cgroups) create(l driver.Limits, plan *api.GuestRoot, files *handover) error {
	if c.Unified {
		if err := set(cgroupRoot+"/cgroup.subtree_control", "+cpu +memory +pids"); err != nil {
			return fmt.Errorf("%w (in a container, give it the host's cgroup namespace)", err)
		}
	}
	for _, dir := range c.dirs() {
		if err := os.Mkdir(dir, 0o755); err != nil {
			return err
		}
		// A thread that moves only itself is spared a lock on all of the host's forks.
		join, err := os.OpenFile(filepath.Join(dir, c.pick("tasks", "cgroup.procs")), os.O_WRONLY, 0)
		if err != nil {
			return err
		}
		plan.Cgroups = append(plan.Cgroups, files.add(join))
	}
	oom, err := os.Open(c.file("memory", "memory.oom_control", "memory.events"))
	if err != nil {
		return err
	}
	plan.OOM = files.add(oom)

	memory := strconv.FormatInt(cmp.Or(l.Memory, DefaultMemory), 10)
	errs := []error{
		set(c.file("memory", "memory.limit_in_bytes", "memory.max"), memory),
		set(c.file("pids", "pids.max", "pids.max"), strconv.Itoa(cmp.Or(l.Processes, driver.DefaultProcesses))),
	}
	// A kernel that does not count swap lacks the file.
	if err := set(c.file("memory", "memory.memsw.limit_in_bytes", "memory.swap.max"), c.pick(memory, "0")); !errors.Is(err, fs.ErrNotExist) {
		errs = append(errs, err)
	}
	if c.Unified {
		errs = append(errs, set(c.file("cpu", "", "cpu.weight"), cpuWeight))
	} else {
		// Cgroup v1 counts sockets apart, and only once they have a limit.
		errs = append(errs, set(c.file("memory", "memory.kmem.tcp.limit_in_bytes", ""), memory))
	}
	if l.CPUs > 0 {
		errs = append(errs, set(c.file("cpu", "cpu.cfs_quota_us", "cpu.max"), strconv.Itoa(l.CPUs*cpuPeriod)))
	}
	return errors.Join(errs...)
}

func (c cgroups) freeze(ctx context.Context) error {
	err := until(ctx, func() (bool, error) {
		// Cgroup v1 may give up on a busy process, and needs to be asked again.
		if err := set(c.file("freezer", "freezer.state", "cgroup.freeze"), c.pick("FROZEN", "1")); err != nil {
			return false, err
		}
		state, err := os.ReadFile(c.file("freezer", "freezer.state", "cgroup.events"))
		return strings.Contains(string(state), c.pick("FROZEN", "frozen 1")), err
	})
	if err != nil {
		return errors.Join(fmt.Errorf("pause the sandbox: %w", err), c.thaw())
	}
	return nil
}

func (c cgroups) thaw() error {
	if len(c.Dirs) == 0 {
		return nil
	}
	return set(c.file("freezer", "freezer.state", "cgroup.freeze"), c.pick("THAWED", "0"))
}

func (c cgroups) remove() error {
	for _, dir := range c.dirs() {
		err := until(context.Background(), func() (bool, error) {
			switch err := unix.Rmdir(dir); err {
			case nil, unix.ENOENT:
				return true, nil
			case unix.EBUSY:
				return false, nil
			default:
				return false, err
			}
		})
		if err != nil {
			return fmt.Errorf("remove the control group %s: %w", dir, err)
		}
	}
	return nil
}

// until tries again until try succeeds or fails, for at most settleTimeout.
func until(ctx context.Context, try func() (bool, error)) error {
	ctx, cancel := context.WithTimeout(ctx, settleTimeout)
	defer cancel()
	for pause := time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		if ok, err := try(); ok || err != nil {
			return err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
