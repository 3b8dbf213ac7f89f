package main

import (
	"fmt"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// capabilities is a set, by bit.
type capabilities uint64

const (
	// rootCapabilities are enough to install packages. They apply to files and
	// processes that the guest can name, and give no way to reach process 1.
	rootCapabilities capabilities = 1<<unix.CAP_CHOWN | 1<<unix.CAP_DAC_OVERRIDE | 1<<unix.CAP_FOWNER |
		1<<unix.CAP_FSETID | 1<<unix.CAP_KILL | 1<<unix.CAP_SETUID | 1<<unix.CAP_SETGID
	// initCapabilities are what process 1 keeps on the host's kernel, in order
	// to start commands and to read the arguments of their system calls.
	initCapabilities = rootCapabilities | 1<<unix.CAP_SETPCAP | 1<<unix.CAP_SYS_PTRACE
	// allCapabilities are root's in a microVM with sudo.
	allCapabilities = ^capabilities(0)
	// filterCapability lets a launcher install its filter without no_new_privs.
	filterCapability capabilities = 1 << unix.CAP_SYS_ADMIN
)

// keepOnly takes all other capabilities from every thread, for good. A launcher
// starts with those in forLaunchers too.
func keepOnly(keep, forLaunchers capabilities) error {
	if err := boundBy(keep|forLaunchers, syscall.AllThreadsSyscall); err != nil {
		return err
	}
	header, data := capabilityData(keep)
	if _, _, errno := syscall.AllThreadsSyscall(unix.SYS_CAPSET, uintptr(unsafe.Pointer(header)), uintptr(unsafe.Pointer(data)), 0); errno != 0 {
		return fmt.Errorf("drop capabilities: %w", errno)
	}
	return nil
}

func capabilityData(keep capabilities) (*unix.CapUserHeader, *unix.CapUserData) {
	low, high := uint32(keep), uint32(keep>>32)
	data := [2]unix.CapUserData{{Effective: low, Permitted: low}, {Effective: high, Permitted: high}}
	return &unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &data[0]
}

// boundBy keeps any later program from gaining other capabilities than these.
func boundBy(keep capabilities, call func(trap, a, b, c uintptr) (uintptr, uintptr, syscall.Errno)) error {
	for bit := range uintptr(64) {
		held, err := unix.PrctlRetInt(unix.PR_CAPBSET_READ, bit, 0, 0, 0)
		if err == unix.EINVAL {
			break
		}
		if keep&(1<<bit) != 0 || err == nil && held == 0 {
			continue
		}
		if _, _, errno := call(unix.SYS_PRCTL, unix.PR_CAPBSET_DROP, bit, 0); errno != 0 {
			return fmt.Errorf("drop capability %d: %w", bit, errno)
		}
	}
	return nil
}
