package handover

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// manifestVariable holds the descriptor of the manifest.
const manifestVariable = "WEIR_HANDOVER"

// deathSignal is the signal that this process's parent wants it to get when the
// parent dies. Only the first thread has it, which is where packages are initialised.
var deathSignal = func() (sig int32) {
	_, _, _ = unix.RawSyscall(unix.SYS_PRCTL, unix.PR_GET_PDEATHSIG, uintptr(unsafe.Pointer(&sig)), 0)
	return sig
}()

// ownPath returns the path that the process was started from. Its links are not
// followed, since a new version may be installed by changing one.
func ownPath() (string, error) {
	if path, err := exec.LookPath(os.Args[0]); err == nil {
		named, _ := os.Stat(path)
		running, _ := os.Stat("/proc/self/exe")
		if os.SameFile(named, running) {
			return filepath.Abs(path)
		}
	}
	return os.Executable()
}

// Listen returns the socket that this or the last binary had under that name, or else
// one from open. The socket outlasts the listener's Close, until Release.
func (p *Process) Listen(name string, open func() (net.Listener, error)) (l net.Listener, err error) {
	if fd, ok := p.kept(name); ok {
		if fd, err = duplicate(fd); err != nil {
			return nil, err
		}
		file := os.NewFile(uintptr(fd), name)
		defer file.Close()
		l, err = net.FileListener(file)
	} else {
		l, err = open()
	}
	if err != nil {
		return nil, err
	}
	if local, ok := l.(*net.UnixListener); ok {
		local.SetUnlinkOnClose(false)
	}
	fd, err := descriptorOf(l.(syscall.Conn))
	if err != nil {
		return nil, errors.Join(err, l.Close())
	}
	if earlier, ok := p.listeners[name]; ok {
		_ = unix.Close(earlier)
	}
	p.listeners[name] = fd
	return l, nil
}

func (p *Process) kept(name string) (fd int, ok bool) {
	if fd, ok = p.listeners[name]; !ok && p.inherited != nil {
		fd, ok = p.inherited.Listeners[name]
	}
	return fd, ok
}

// Release closes the sockets for good, as the daemon stops.
func (p *Process) Release() {
	for _, fd := range p.listeners {
		address, _ := unix.Getsockname(fd)
		if local, ok := address.(*unix.SockaddrUnix); ok {
			_ = os.Remove(local.Name)
		}
		_ = unix.Close(fd)
	}
	clear(p.listeners)
}

// Exec turns the process into the binary that was checked or, failing that, into
// this one afresh. It returns only if neither can be run.
func (p *Process) Exec(checked Checked, settings Settings, node json.RawMessage, files map[string]*os.File) (err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	m := manifest{
		Program: p.program, Upgrades: p.upgrades, Settings: settings, Node: node,
		Listeners: p.listeners, NodeFiles: map[string]int{},
	}
	if m.OldBinary, err = unix.Open("/proc/self/exe", unix.O_PATH|unix.O_CLOEXEC, 0); err != nil {
		return err
	}
	for name, file := range files {
		if m.NodeFiles[name], err = descriptorOf(file); err != nil {
			return err
		}
	}
	if err = checked.unchanged(p.program); err == nil {
		err = execute(p.program, m)
	}
	return fallBack(m, err)
}

// execute replaces the process, and gives the program the manifest and all that it names.
func execute(program string, m manifest) error {
	fd, err := unix.MemfdCreate("weir-handover", unix.MFD_CLOEXEC)
	if err != nil {
		return os.NewSyscallError("memfd_create", err)
	}
	file := os.NewFile(uintptr(fd), "manifest")
	defer file.Close()
	if err := json.NewEncoder(file).Encode(m); err != nil {
		return err
	}

	// No child may start while the descriptors can be inherited.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	for _, fd := range append(m.descriptors(), fd) {
		if _, err := unix.FcntlInt(uintptr(fd), unix.F_SETFD, 0); err != nil {
			return os.NewSyscallError("fcntl", err)
		}
		defer unix.CloseOnExec(fd)
	}
	// A SIGHUP would kill the program before it has a handler.
	signal.Ignore(syscall.SIGHUP)
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	_ = unix.Prctl(unix.PR_SET_PDEATHSIG, uintptr(deathSignal), 0, 0, 0)
	env := append(os.Environ(), manifestVariable+"="+strconv.Itoa(fd))
	return os.NewSyscallError("execve", syscall.Exec(program, os.Args, env))
}

// readManifest returns nil at an ordinary start.
func readManifest() (*manifest, error) {
	value := os.Getenv(manifestVariable)
	if value == "" {
		return nil, nil
	}
	fd, err := strconv.Atoi(value)
	if err := errors.Join(err, os.Unsetenv(manifestVariable)); err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), "manifest")
	defer file.Close()
	m := new(manifest)
	if err := json.NewDecoder(io.NewSectionReader(file, 0, math.MaxInt64)).Decode(m); err != nil {
		return nil, err
	}
	if len(m.Upgrades) == 0 {
		return nil, errors.New("it names no upgrade")
	}
	for _, fd := range m.descriptors() {
		unix.CloseOnExec(fd)
	}
	// The kernel names a program that is run from a descriptor by its number.
	_ = os.WriteFile("/proc/self/comm", []byte(filepath.Base(m.Program)), 0)
	return m, nil
}

func (m *manifest) descriptors() []int {
	return slices.Concat([]int{m.OldBinary}, slices.Collect(maps.Values(m.Listeners)), slices.Collect(maps.Values(m.NodeFiles)))
}

func duplicate(fd int) (int, error) {
	fd, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 3)
	return fd, os.NewSyscallError("dup", err)
}

// descriptorOf returns a new descriptor. File.Fd would make the socket blocking,
// for every process that has it.
func descriptorOf(conn syscall.Conn) (fd int, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	failed := raw.Control(func(own uintptr) { fd, err = duplicate(int(own)) })
	return fd, errors.Join(failed, err)
}

// reapChildren waits for each child from before the execve, since the goroutines
// that did are gone. To wait for any child would take new ones from os/exec.
func reapChildren() {
	stats, _ := filepath.Glob("/proc/[0-9]*/stat")
	for _, path := range stats {
		stat, _ := os.ReadFile(path)
		var pid, parent int
		var state string
		_, _ = fmt.Sscan(string(stat), &pid)
		_, _ = fmt.Sscan(string(stat[bytes.LastIndexByte(stat, ')')+1:]), &state, &parent)
		if parent != os.Getpid() {
			continue
		}
		if fd, err := unix.PidfdOpen(pid, unix.PIDFD_NONBLOCK); err == nil {
			go reap(os.NewFile(uintptr(fd), "pidfd"))
		}
	}
}

// reap waits in the poller, and so needs no thread for each of a thousand sandboxes.
func reap(process *os.File) {
	defer process.Close()
	if raw, err := process.SyscallConn(); err == nil {
		_ = raw.Read(func(fd uintptr) bool {
			return !errors.Is(unix.Waitid(unix.P_PIDFD, int(fd), nil, unix.WEXITED, nil), unix.EAGAIN)
		})
	}
}
