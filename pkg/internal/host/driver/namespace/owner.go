package namespace

import (
	"fmt"
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/host/driver"
	"github.com/weirproject/weir/pkg/internal/host/hostkernel"
)

// ownerAsGuest returns a user namespace in which the owner of path and the
// guest's default user have changed places, so that the workload can read a
// private folder that it was given. It returns nil where the kernel cannot.
func ownerAsGuest(path string) (*os.File, error) {
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return nil, err
	}
	if !hostkernel.AtLeast(hostkernel.Release(), 5, 19) { // overlayfs does not take such a mount
		return nil, nil
	}
	program, err := driver.FindInit()
	if err != nil {
		return nil, err
	}
	// A namespace needs a process. This one only waits for the end of its input.
	holder := &exec.Cmd{Path: program, Args: []string{api.GuestIdle}, Env: []string{}, SysProcAttr: &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER,
		UidMappings: exchange(int(stat.Uid), api.GuestUID),
		GidMappings: exchange(int(stat.Gid), api.GuestUID),
	}}
	if _, err := holder.StdinPipe(); err != nil {
		return nil, err
	}
	if holder.Start() != nil {
		return nil, nil // user namespaces are switched off
	}
	defer func() {
		_ = holder.Process.Kill()
		_ = holder.Wait()
	}()
	return os.Open(fmt.Sprintf("/proc/%d/ns/user", holder.Process.Pid))
}

// exchange maps every id to itself, but a and b to each other.
func exchange(a, b int) (ranges []syscall.SysProcIDMap) {
	const ids = 1<<32 - 1
	low, high := min(a, b), max(a, b)
	if low == high {
		return []syscall.SysProcIDMap{{Size: ids}}
	}
	for _, r := range [][3]int{{0, 0, low}, {low, high, 1}, {low + 1, low + 1, high - low - 1}, {high, low, 1}, {high + 1, high + 1, ids - high - 1}} {
		if r[2] > 0 {
			ranges = append(ranges, syscall.SysProcIDMap{ContainerID: r[0], HostID: r[1], Size: r[2]})
		}
	}
	return ranges
}
