package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/weirproject/weir/pkg/api"
)

// What a sandbox with sudo has lies in a read-only file system of its own,
// which under the namespace driver is the only one that honours setuid bits.
const (
	sudoDir    = "/run/weir-sudo"
	sudoBin    = sudoDir + "/bin"
	sudoerFile = sudoDir + "/uid"
	// sudoLink is for a shell that sets a PATH of its own.
	sudoLink = "/usr/local/bin/sudo"
)

// installSudo lets the guest's user become root. No command has run yet.
func (g *guest) installSudo() error {
	if noGain, _ := unix.PrctlRetInt(unix.PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0); noGain != 0 {
		return errors.New("Weir itself runs with no_new_privs, which a sandbox on the host's kernel inherits: use --driver firecracker") //nolint:staticcheck // a name
	}
	program, err := os.ReadFile("/proc/self/exe")
	if err != nil {
		return err
	}
	if err := mountAt(sudoDir, "tmpfs", "tmpfs", unix.MS_NODEV, "mode=755"); err != nil {
		return err
	}
	errs := []error{
		replace(sudoBin+"/sudo", program), unix.Chmod(sudoBin+"/sudo", unix.S_ISUID|0o755),
		replace(sudoerFile, []byte(strconv.Itoa(g.user.UID))),
	}
	names := engines
	if g.ownKernel {
		names = runtimes
		errs = append(errs, openVM(), prepareContainers(g.user))
	}
	for _, name := range names {
		errs = append(errs, os.Symlink("sudo", filepath.Join(sudoBin, name)))
	}
	// Neither is needed, and a mount may cover their places.
	if root, err := findAccount("0"); err == nil {
		_ = makeDir(root.Home, root)
	}
	if makeDir(filepath.Dir(sudoLink), account{}) == nil && os.Symlink(sudoBin+"/sudo", sudoLink) == nil {
		g.written = append(g.written, sudoLink)
	}
	return errors.Join(append(errs, unix.Mount("", sudoDir, "", unix.MS_REMOUNT|unix.MS_RDONLY|unix.MS_NODEV, ""))...)
}

// openVM gives a microVM the mounts of an ordinary machine. Those that it had
// kept root from the kernel, which is now its own.
func openVM() error {
	errs := []error{unix.Mount("", "/", "", unix.MS_REMOUNT|unix.MS_BIND, "")}
	for _, dir := range []string{"/proc", "/sys", "/dev"} {
		errs = append(errs, unix.Unmount(dir, unix.MNT_DETACH))
	}
	errs = append(errs,
		mountAt("/proc", "proc", "proc", inert, ""),
		mountAt("/sys", "sysfs", "sysfs", inert, ""),
		mountAt("/sys/fs/cgroup", "cgroup2", "cgroup2", inert, ""),
		mountAt("/dev", "devtmpfs", "devtmpfs", unix.MS_NOSUID, ""),
		mountAt("/dev/pts", "devpts", "devpts", unix.MS_NOSUID|unix.MS_NOEXEC, "ptmxmode=666,mode=620"),
		mountAt("/dev/shm", "tmpfs", "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=1777,size=256m"),
	)
	for name, target := range deviceLinks {
		if name != "ptmx" { // devtmpfs has it
			errs = append(errs, os.Symlink(target, "/dev/"+name))
		}
	}
	for _, device := range []string{"/dev/fuse", "/dev/net/tun"} {
		_ = os.Chmod(device, 0o666) // the kernel may lack it
	}
	return errors.Join(errs...)
}

// syscallRules are the policy's, with what real root needs no longer refused.
// io_uring stays refused, since it gets around the log and programs do without it.
func (g *guest) syscallRules(c *api.GuestConfig) api.SyscallPolicy {
	p := c.Syscalls
	if c.Sudo && g.ownKernel {
		needed := slices.DeleteFunc(slices.Clone(refusedCalls), func(name string) bool { return strings.HasPrefix(name, "io_uring_") })
		p.Allow = slices.Concat(p.Allow, needed, []string{"clone", "unshare", "socket"})
	}
	return p
}

// grant sets what a command may do as root.
func (g *guest) grant(plan *launchPlan, c *api.GuestConfig) {
	var root capabilities
	switch {
	case c.Sudo && g.ownKernel:
		root = allCapabilities
	case c.Sudo, g.ownKernel:
		root = rootCapabilities
	case plan.Args[0] == api.GuestExport:
		root = 1 << unix.CAP_DAC_OVERRIDE
	}
	if plan.User.UID == 0 {
		plan.Keep = root
	}
	if !c.Sudo {
		return
	}
	plan.Sudo = root
	for i, pair := range plan.Env {
		if path, ok := strings.CutPrefix(pair, "PATH="); ok {
			plan.Env[i] = fmt.Sprintf("PATH=%s:%s", sudoBin, path)
		}
	}
}

// sealProc makes all of /proc read-only but the processes' own folders. The
// modes and owners there are the kernel's, so root could change the host's.
func sealProc() error {
	entries, err := os.ReadDir("/proc")
	for _, entry := range entries {
		name := "proc/" + entry.Name()
		if _, isProcess := parseID(entry.Name()); !isProcess && entry.Type() != os.ModeSymlink && !slices.Contains(sealed, name) && !slices.Contains(masked, name) {
			err = errors.Join(err, seal("/"+name))
		}
	}
	return err
}
