// Package isolate runs a package's tests in a network namespace of their own,
// which has a loopback device and no route out. Only tests may import it.
package isolate

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// marker holds the network namespace that a test binary was started from.
const marker = "WEIR_TEST_OUTER_NETNS"

// Main is a TestMain for tests that open sockets.
func Main(m *testing.M) {
	Enter()
	os.Exit(m.Run())
}

// Enter returns only in a new network namespace. Outside one, it runs the
// program again inside and exits with its status.
func Enter() {
	here, err := os.Readlink("/proc/self/ns/net")
	check(err)
	if outer := os.Getenv(marker); outer != "" && outer != here {
		check(raiseLoopback())
		return
	}

	cmd := exec.Command("/proc/self/exe")
	cmd.Args = os.Args
	cmd.Env = append(os.Environ(), marker+"="+here)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNET, Pdeathsig: unix.SIGKILL}
	if os.Geteuid() != 0 {
		cmd.SysProcAttr.Cloneflags |= unix.CLONE_NEWUSER
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	runtime.LockOSThread() // Pdeathsig follows the thread that forked
	err = cmd.Run()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		os.Exit(max(exit.ExitCode(), 1))
	}
	check(err)
	os.Exit(0)
}

func raiseLoopback() error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(fd) }()
	lo, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	lo.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK)
	return unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, lo)
}

func check(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "cannot give the tests a network namespace of their own:", err)
		os.Exit(1)
	}
}
