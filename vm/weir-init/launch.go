package main

import (
	"cmp"
	"crypto/rand"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/weirproject/weir/pkg/api"
)

// Go runs no code between fork and exec, so a command starts as a launcher:
// weir-init again, which confines itself and then becomes the command.

// launchFD is the launcher's socket to process 1. Its control groups follow.
const launchFD = 3

// launchPlan is what process 1 tells a launcher.
type launchPlan struct {
	Args, Env api.RawStrings
	Dir       string
	User      account
	Keep      capabilities
	Cgroups   int
	Syscalls  api.SyscallPolicy
	// Sudo is what the command may gain through a setuid program.
	Sudo capabilities
}

func launch() error {
	var plan launchPlan
	socket := os.NewFile(launchFD, "init")
	defer runtime.KeepAlive(socket)
	unix.CloseOnExec(launchFD)
	err := json.NewDecoder(socket).Decode(&plan)
	if err == nil {
		err = confine(&plan)
	}
	if err != nil {
		_, _ = socket.WriteString(err.Error())
		os.Exit(1)
	}

	path, err := lookPath(&plan)
	if err == nil {
		if err := filterCalls(plan.Syscalls); err != nil {
			_, _ = socket.WriteString(err.Error())
			os.Exit(1)
		}
		err = syscall.Exec(path, plan.Args, plan.Env)
	}
	// As in a shell, this is the command's failure and not Weir's.
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		fmt.Fprintf(os.Stderr, "weir: %q: command not found in the sandbox\n", plan.Args[0])
		os.Exit(127)
	}
	if cause := errors.Unwrap(err); cause != nil {
		err = cause
	}
	fmt.Fprintf(os.Stderr, "weir: cannot run %q: %v\n", plan.Args[0], err)
	os.Exit(126)
	return nil
}

func lookPath(plan *launchPlan) (string, error) {
	if builtins[plan.Args[0]] != nil {
		return "/proc/self/exe", nil
	}
	for _, pair := range plan.Env {
		if path, ok := strings.CutPrefix(pair, "PATH="); ok {
			_ = os.Setenv("PATH", path)
		}
	}
	path, err := exec.LookPath(plan.Args[0])
	if errors.Is(err, exec.ErrDot) {
		err = nil
	}
	return path, err
}

// confine changes only this thread. The others end with the exec.
func confine(plan *launchPlan) error {
	for fd := launchFD + 1; fd <= launchFD+plan.Cgroups; fd++ {
		if _, err := unix.Write(fd, []byte("0")); err != nil {
			return fmt.Errorf("join the sandbox's control group: %w", err)
		}
		_ = unix.Close(fd)
	}
	if err := unix.Setrlimit(unix.RLIMIT_CORE, &unix.Rlimit{}); err != nil {
		return err
	}
	if err := boundBy(plan.Keep|plan.Sudo, syscall.RawSyscall); err != nil {
		return err
	}
	keep, option := plan.Keep, unix.PR_SET_NO_NEW_PRIVS
	if plan.Sudo != 0 {
		// The exec takes the extra capability away, unless it is root's in any case.
		keep, option = keep|filterCapability, unix.PR_SET_KEEPCAPS
	}
	if err := unix.Prctl(option, 1, 0, 0, 0); err != nil {
		return err
	}
	if err := become(plan.User); err != nil {
		return err
	}
	// Until the exec, other threads of this process have rights that a
	// debugger in the sandbox must not borrow.
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return err
	}
	if err := unix.Capset(capabilityData(keep)); err != nil {
		return fmt.Errorf("drop capabilities: %w", err)
	}
	if err := unix.Chdir(plan.Dir); err != nil {
		return fmt.Errorf("start in %s: %w", plan.Dir, err)
	}
	return nil
}

// become changes the user of this thread.
func become(user account) error {
	if err := unix.Setgroups(user.Groups); err != nil {
		return fmt.Errorf("set groups: %w", err)
	}
	if err := cmp.Or(setID(unix.SYS_SETRESGID, user.GID), setID(unix.SYS_SETRESUID, user.UID)); err != nil {
		return fmt.Errorf("become user %s: %w", user.Name, err)
	}
	return nil
}

func setID(call uintptr, id int) error {
	if _, _, errno := unix.Syscall(call, uintptr(id), uintptr(id), uintptr(id)); errno != 0 {
		return errno
	}
	return nil
}

// filterCalls installs the seccomp filter, and hands its listener to process 1.
func filterCalls(p api.SyscallPolicy) error {
	calls, err := newCallPolicy(p)
	if err != nil {
		return err
	}
	var random [8]byte
	_, _ = rand.Read(random[:])
	pass := binary.NativeEndian.Uint64(random[:])
	program, err := calls.compile(pass)
	if err != nil {
		return err
	}
	prog := unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]}
	install := func(flags uintptr) (uintptr, syscall.Errno) {
		fd, _, errno := unix.RawSyscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&prog)))
		return fd, errno
	}
	if calls.mode == api.SyscallsOff {
		if _, errno := install(0); errno != 0 {
			return fmt.Errorf("install the seccomp filter: %w", errno)
		}
		return nil
	}

	// Once the filter is in, any call may wait for a listener that nobody has
	// yet. So the message is made first, and signals are held back.
	rights := unix.UnixRights(0)
	message := unix.Msghdr{Iov: &unix.Iovec{Base: new(byte), Len: 1}, Iovlen: 1, Control: &rights[0]}
	message.SetControllen(len(rights))
	var all, before unix.Sigset_t
	all.Val[0] = ^all.Val[0]
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &all, &before)

	fd, errno := install(unix.SECCOMP_FILTER_FLAG_NEW_LISTENER | unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV)
	if errno == unix.EINVAL { // before Linux 5.19
		fd, errno = install(unix.SECCOMP_FILTER_FLAG_NEW_LISTENER)
	}
	if errno != 0 {
		return fmt.Errorf("install the seccomp filter for the syscall log (--syscalls off does without): %w", errno)
	}
	binary.NativeEndian.PutUint32(rights[unix.SizeofCmsghdr:], uint32(fd))
	if _, _, errno := unix.RawSyscall6(unix.SYS_SENDMSG, launchFD, uintptr(unsafe.Pointer(&message)), 0, 0, 0, uintptr(pass)); errno != 0 {
		os.Exit(1)
	}
	return unix.PthreadSigmask(unix.SIG_SETMASK, &before, nil)
}
