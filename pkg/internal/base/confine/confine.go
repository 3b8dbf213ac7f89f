// Package confine starts a helper process of this binary, and lets that process
// give up everything but its descriptors. It must not know what a helper does.
package confine

import (
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"os/user"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/landlock-lsm/go-landlock/landlock"
	"golang.org/x/sys/unix"
	"kernel.org/pub/linux/libs/security/libcap/psx"

	"github.com/weirproject/weir/pkg/api"
)

// Role is a kind of helper process.
type Role struct {
	name string
	// id is its user and group where the host has no system user of its name.
	// Jails end just below, and systemd hands out none of these.
	id int
	// dials lets it open TCP and UDP sockets, and verify servers.
	dials bool
	// calls lets it connect to the Unix sockets in a folder: the last of its files, which becomes its root.
	calls bool
}

var (
	// Gateway reads the guests' traffic.
	Gateway = Role{name: "gateway", id: 0x7800_0000, dials: true}
	// Front reads the requests that reach the daemon's TCP addresses.
	Front = Role{name: "front", id: 0x7800_0001}
	// E2B reads the requests of E2B's SDKs.
	E2B = Role{name: "e2b", id: 0x7800_0002, calls: true}
)

// firstFile is the descriptor of the first file that a helper is given.
const firstFile = 3

// settings are the variables that the standard library needs to find the
// host's roots and time zone. They travel as arguments.
var settings = []string{"SSL_CERT_FILE", "SSL_CERT_DIR", "TZ"}

// String is the name of the role's process, and of its system user.
func (r Role) String() string { return "weir-" + r.name }

func (r Role) argument() string { return "confined-" + r.name }

// Command returns the command that starts a helper with these files. It shares
// this process's standard error. No signal ties it to this process, which may
// replace itself: a helper ends when one of its sockets does.
func (r Role) Command(files ...*os.File) *exec.Cmd {
	args := []string{"weir", r.argument(), strconv.Itoa(len(files))}
	for _, name := range settings {
		if value, set := os.LookupEnv(name); set {
			args = append(args, name+"="+value)
		}
	}
	attr := &syscall.SysProcAttr{Setpgid: true}
	if r.calls {
		attr.Cloneflags = unix.CLONE_NEWNET // so that it finds none of the host's abstract sockets
	}
	return &exec.Cmd{Path: "/proc/self/exe", Args: args, Env: []string{}, Stderr: os.Stderr, ExtraFiles: files, SysProcAttr: attr}
}

// Started reports whether this process was started by the role's Command.
func (r Role) Started() bool { return len(os.Args) > 2 && os.Args[1] == r.argument() }

// Enter confines all threads of a process that Command started, for good, and
// returns the files that it was given. After an error the process must exit.
func (r Role) Enter() ([]*os.File, error) {
	count, err := strconv.Atoi(os.Args[2])
	if err != nil || count < 0 {
		return nil, fmt.Errorf("%s is started by Weir itself", r)
	}
	// In the background, these make a terminal fail a read and take a write.
	signal.Ignore(unix.SIGTTIN, unix.SIGTTOU, unix.SIGPIPE)
	r.preload(os.Args[3:])
	uid, gid := r.User()
	root := -1
	findRoot := func() (err error) {
		if r.calls {
			count--
			root = firstFile + count
		} else {
			root, err = emptyFolder()
		}
		return err
	}
	for _, step := range []struct {
		what string
		do   func() error
	}{
		{"close stray descriptors", func() error { return closeInherited(firstFile + count) }},
		{"take its name", func() error { return os.WriteFile("/proc/self/comm", []byte(r.String()), 0) }},
		{"make its root", findRoot},
		// In a cgo build these two find the threads in /proc, so the root changes after them.
		{"limit its capabilities", limitCapabilities},
		{"apply Landlock", applyLandlock},
		{"enter its root", func() error { return errors.Join(unix.Fchdir(root), unix.Chroot("."), unix.Close(root)) }},
		{"become its own user", func() error { return become(uid, gid) }},
		{"forbid core dumps and tracing", func() error { return unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0) }},
		{"load its seccomp filter", r.loadFilter},
	} {
		if err := step.do(); err != nil {
			return nil, fmt.Errorf("%s cannot %s: %w", r, step.what, err)
		}
	}
	files := make([]*os.File, count)
	for i := range files {
		files[i] = os.NewFile(uintptr(firstFile+i), "inherited")
	}
	return files, nil
}

// preload has the standard library read now what it would read at first use.
func (r Role) preload(assignments []string) {
	for _, assignment := range assignments {
		name, value, _ := strings.Cut(assignment, "=")
		_ = os.Setenv(name, value) // fails only for a name that Command does not pass
	}
	_, _ = time.Now().Zone()
	if r.dials {
		_, _ = x509.SystemCertPool() // each handshake repeats the error
	}
	os.Clearenv()
}

// User is whom the role runs as. It takes only a system account, so it is never root's or a guest's.
func (r Role) User() (uid, gid int) {
	if u, err := user.Lookup(r.String()); err == nil {
		uid, _ = strconv.Atoi(u.Uid)
		gid, _ = strconv.Atoi(u.Gid)
	}
	if uid <= 0 || uid >= api.GuestUID || gid <= 0 {
		return r.id, r.id
	}
	return uid, gid
}

// closeInherited closes what the parent leaked. All that this process has
// opened itself is marked close-on-exec.
func closeInherited(from int) error {
	entries, err := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name())
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); fd >= from && err == nil && flags&unix.FD_CLOEXEC == 0 {
			_ = unix.Close(fd)
		}
	}
	return err
}

// emptyFolder returns a read-only file system that is mounted nowhere.
func emptyFolder() (int, error) {
	config, err := unix.Fsopen("tmpfs", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return -1, err
	}
	defer func() { _ = unix.Close(config) }()
	if err := unix.FsconfigCreate(config); err != nil {
		return -1, err
	}
	return unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, unix.MOUNT_ATTR_RDONLY|unix.MOUNT_ATTR_NOEXEC)
}

// limitCapabilities empties the bounding set, and undoes any setting under
// which capabilities would outlast the change of user.
func limitCapabilities() error {
	if _, _, errno := psx.Syscall6(unix.SYS_PRCTL, unix.PR_SET_SECUREBITS, 0, 0, 0, 0, 0); errno != 0 {
		return errno
	}
	for capability := uintptr(0); ; capability++ {
		if _, _, errno := psx.Syscall6(unix.SYS_PRCTL, unix.PR_CAPBSET_DROP, capability, 0, 0, 0, 0); errno == unix.EINVAL {
			return nil // past the kernel's last
		} else if errno != 0 {
			return errno
		}
	}
}

// applyLandlock grants no path, and no signal or abstract socket outside the
// process, as far as the kernel knows of each.
func applyLandlock() error {
	rules := landlock.Config{HandledAccessFS: landlock.V6.HandledAccessFS, Scoped: landlock.V6.Scoped}
	return rules.BestEffort().Restrict()
}

func become(uid, gid int) error {
	return errors.Join(syscall.Setgroups(nil), syscall.Setresgid(gid, gid, gid), syscall.Setresuid(uid, uid, uid))
}
