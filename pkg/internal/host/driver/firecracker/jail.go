package firecracker

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/host/driver"
)

// A machine's folder holds these, and the jail's root.
const (
	jailVersion = 1
	jailFile    = "jail.json"
	// consoleFile is a pipe that takes the VMM's output. Nobody reads it while
	// the guest runs, so a guest can fill it and no more. The VMM holds a lock
	// on it from before it exists until it is gone.
	consoleFile = "console"
)

// Files in the jail's root.
const (
	apiSocket   = "api.sock"
	guestSocket = "guest.sock"
)

const (
	// Each VMM has a user and group of its own, from a range that neither
	// useradd nor systemd hands out.
	firstUID, uidCount = 0x7000_0000, 1 << 27

	cgroupRoot   = "/sys/fs/cgroup"
	cgroupParent = "weir-vm"
	// vmmMemory and vmmThreads are what a VMM may use beyond its guest.
	vmmMemory  = 128 << 20
	vmmThreads = 32
	cpuPeriod  = 100_000 // microseconds: the kernel's default

	endTimeout = time.Minute
)

// shape is what a snapshot fixes about a machine.
type shape struct {
	CPUs    int   `json:"cpus"`
	Memory  int64 `json:"memory"`
	Network bool  `json:"network"`
	// Disks are the read-only disks in the jail's root.
	Disks []string `json:"disks"`
	// Writable counts the workspace and the volumes.
	Writable int `json:"writable,omitempty"`
}

// jail is the place in which one VMM runs.
type jail struct {
	Version int `json:"version"`
	// Program is the name of Firecracker's file, which is part of the root's path.
	Program string `json:"program"`
	shape

	// The id and uid follow from the folder, so that a sweep needs nothing else.
	dir, id string
	uid     int
}

func newJail(dir string) *jail {
	sum := sha256.Sum256([]byte(filepath.Clean(dir)))
	return &jail{
		Version: jailVersion, dir: dir, id: fmt.Sprintf("%.8x", sum),
		uid: firstUID + int(binary.BigEndian.Uint32(sum[8:])%uidCount),
	}
}

func readJail(dir string) (*jail, error) {
	j := newJail(dir)
	data, err := os.ReadFile(filepath.Join(dir, jailFile))
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(data, j); err != nil {
		return nil, driver.ErrGone // cut short by a crash of the host
	}
	if j.Version != jailVersion {
		return nil, fmt.Errorf("%s has version %d, and this Weir knows %d", filepath.Join(dir, jailFile), j.Version, jailVersion)
	}
	return j, nil
}

func (j *jail) path(name string) string { return filepath.Join(j.dir, j.Program, j.id, "root", name) }

func (j *jail) create(p *parts, s shape) error {
	j.Program, j.shape = filepath.Base(p.firecracker), s
	if err := os.MkdirAll(j.path(""), 0o700); err != nil {
		return err
	}
	var mount unix.Statfs_t
	if unix.Statfs(j.dir, &mount) == nil && mount.Flags&(unix.ST_NODEV|unix.ST_NOEXEC) != 0 {
		return hint.With(fmt.Errorf("%s is mounted nodev or noexec, and the jailer needs devices and a program there", j.dir),
			"put Weir's state folder on another file system")
	}
	record, err := json.Marshal(j)
	if err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(j.dir, jailFile), record, 0o600); err != nil {
		return err
	}
	return unix.Mkfifo(filepath.Join(j.dir, consoleFile), 0o600)
}

// share shows the VMM a file that it may only read.
func (j *jail) share(file, name string) error { return linkOrCopy(file, j.path(name)) }

// clone gives the VMM its own copy of a file.
func (j *jail) clone(file, name string) error {
	if _, err := copyFile(file, j.path(name), 0o600); err != nil {
		return err
	}
	return os.Chown(j.path(name), j.uid, j.uid)
}

// lend lets the VMM write to a file that outlives it.
func (j *jail) lend(file, name string) error {
	if err := os.Link(file, j.path(name)); err != nil {
		return hint.With(err, "keep Weir's state folder on one file system")
	}
	return os.Chown(j.path(name), j.uid, j.uid)
}

// command returns the jailer's command line. The SDK's builder is not used: it
// can set no limits, and pins every VM to one NUMA node. Without --no-seccomp,
// Firecracker installs its filter.
func (j *jail) command(p *parts, netns string) *exec.Cmd {
	// Writing a snapshot takes as much page cache as the guest has memory.
	memory, cpu := 2*j.Memory+vmmMemory, (j.CPUs+1)*cpuPeriod
	version, limits := "1", []string{fmt.Sprint("memory.limit_in_bytes=", memory), fmt.Sprint("cpu.cfs_quota_us=", cpu)}
	if unifiedCgroups() {
		version, limits = "2", []string{fmt.Sprint("memory.max=", memory), fmt.Sprint("cpu.max=", cpu)}
	}
	args := []string{
		"--id", j.id, "--uid", strconv.Itoa(j.uid), "--gid", strconv.Itoa(j.uid),
		"--exec-file", p.firecracker, "--chroot-base-dir", j.dir,
		"--cgroup-version", version, "--parent-cgroup", cgroupParent,
	}
	for _, limit := range append(limits, fmt.Sprint("pids.max=", j.CPUs+vmmThreads)) {
		args = append(args, "--cgroup", limit)
	}
	// With the jailer's own --new-pid-ns, the VMM would not be our child.
	namespaces := uintptr(unix.CLONE_NEWPID | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS)
	if netns == "" {
		namespaces |= unix.CLONE_NEWNET
	} else {
		args = append(args, "--netns", netns)
	}
	cmd := exec.Command(p.jailer, append(args, "--", "--api-sock", apiSocket, "--level", "Error")...)
	cmd.Env, cmd.Dir = []string{}, "/"
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Cloneflags: namespaces, Credential: &syscall.Credential{}}
	return cmd
}

func unifiedCgroups() bool {
	var mount unix.Statfs_t
	return unix.Statfs(cgroupRoot, &mount) == nil && mount.Type == unix.CGROUP2_SUPER_MAGIC
}

func (j *jail) cgroups() (dirs []string) {
	for _, controller := range []string{"", "memory", "cpu", "pids"} {
		dirs = append(dirs, filepath.Join(cgroupRoot, controller, cgroupParent, j.id))
	}
	return dirs
}

// members returns the processes in the jail's cgroups. KVM's own kernel
// threads join those too, and are left out.
func (j *jail) members() (pids []int) {
	for _, dir := range j.cgroups() {
		list, _ := os.ReadFile(filepath.Join(dir, "cgroup.procs"))
		for text := range strings.FieldsSeq(string(list)) {
			if _, err := os.Readlink("/proc/" + text + "/exe"); err == nil {
				pid, _ := strconv.Atoi(text)
				pids = append(pids, pid)
			}
		}
	}
	return pids
}

func (j *jail) openConsole() (*os.File, error) {
	return os.OpenFile(filepath.Join(j.dir, consoleFile), os.O_RDWR|unix.O_NONBLOCK, 0)
}

// occupied tells whether the jailer or the VMM runs.
func (j *jail) occupied() bool {
	console, err := j.openConsole()
	if err != nil {
		return false
	}
	defer console.Close()
	return errors.Is(unix.Flock(int(console.Fd()), unix.LOCK_SH|unix.LOCK_NB), unix.EWOULDBLOCK)
}

// end kills whatever runs in the jail, and removes its cgroups.
func (j *jail) end() error {
	for deadline := time.Now().Add(endTimeout); ; time.Sleep(5 * time.Millisecond) {
		for _, pid := range j.members() {
			if process, err := j.find(pid); err == nil {
				_ = process.Kill()
				_ = process.Release()
			}
		}
		err := errors.New("it is still running")
		if !j.occupied() {
			err = j.removeCgroups()
		}
		if err == nil {
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("cannot end the VMM in %s: %w", j.dir, err)
		}
	}
}

// find returns a handle that stays with a member even if its pid is used again.
func (j *jail) find(pid int) (*os.Process, error) {
	process, err := os.FindProcess(pid)
	if err != nil {
		return nil, err
	}
	if !slices.Contains(j.members(), pid) {
		_ = process.Release()
		return nil, driver.ErrGone
	}
	return process, nil
}

func (j *jail) removeCgroups() error {
	for _, dir := range j.cgroups() {
		if _, err := os.Stat(dir); err != nil {
			continue
		}
		if err := os.Remove(dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// empty removes what the driver put in the folder.
func (j *jail) empty() error {
	var err error
	roots, _ := filepath.Glob(filepath.Join(j.dir, "*", j.id))
	for _, root := range roots {
		err = errors.Join(err, os.RemoveAll(filepath.Dir(root)))
	}
	return errors.Join(err, os.RemoveAll(filepath.Join(j.dir, jailFile)), os.RemoveAll(filepath.Join(j.dir, consoleFile)))
}
