package main

import (
	"cmp"
	"fmt"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"github.com/weirproject/weir/pkg/api"
)

var (
	// refusedCalls serve an escape, or would get around the log, and no ordinary workload.
	refusedCalls = strings.Fields(`
		mount umount2 pivot_root fsopen fsconfig fsmount fspick move_mount open_tree open_tree_attr mount_setattr
		setns open_by_handle_at bpf perf_event_open userfaultfd init_module finit_module delete_module
		kexec_load kexec_file_load add_key request_key keyctl io_uring_setup io_uring_enter io_uring_register
		iopl ioperm modify_ldt uselib swapon swapoff reboot acct syslog quotactl quotactl_fd lookup_dcookie`)
	notableCalls = strings.Fields(`
		execve execveat connect chroot unshare ptrace process_vm_readv process_vm_writev pidfd_getfd
		setuid setgid setreuid setregid setresuid setresgid setfsuid setfsgid setgroups capset`)
	// families are the sockets that a workload may open.
	families = []uint32{unix.AF_UNIX, unix.AF_INET, unix.AF_INET6, unix.AF_NETLINK}

	nativeABI = map[string]uint32{"amd64": unix.AUDIT_ARCH_X86_64, "arm64": unix.AUDIT_ARCH_AARCH64}[runtime.GOARCH]
)

const newNamespaces = unix.CLONE_NEWNS | unix.CLONE_NEWCGROUP | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC |
	unix.CLONE_NEWUSER | unix.CLONE_NEWPID | unix.CLONE_NEWNET

// action is what becomes of one call.
type action struct {
	errno   unix.Errno // refuses the call, unless zero
	notable bool
}

// callRule is how one system call is treated. Only its number and its first
// argument count: memory could change between the check and the call.
type callRule struct {
	name  string
	cases []callCase // the first that matches
	usual action
}

type callCase struct {
	test  bpf.JumpTest // JumpEqual or JumpBitsSet, of the first argument
	value uint32
	action
}

// callPolicy says, by number, what becomes of each system call. The kernel
// applies it as a filter, and process 1 to the calls that the filter hands over.
type callPolicy struct {
	mode  api.SyscallMode
	rules []callRule
	// everyConnect has the routine ones logged too.
	everyConnect bool
}

// A call that this build does not know, or one of another ABI, does not exist.
var unknownCall = action{errno: unix.ENOSYS, notable: true}

func newCallPolicy(p api.SyscallPolicy) (*callPolicy, error) {
	c := &callPolicy{mode: cmp.Or(p.Mode, api.SyscallsNotable)}
	c.everyConnect = c.mode == api.SyscallsAll || slices.Contains(p.Log, "connect")
	if !slices.Contains([]api.SyscallMode{api.SyscallsOff, api.SyscallsNotable, api.SyscallsAll}, c.mode) {
		return nil, fmt.Errorf("the syscall mode is off, notable or all, not %q", p.Mode)
	}
	for _, name := range slices.Concat(p.Allow, p.Deny, p.Log) {
		if !api.KnownSyscall(name) {
			return nil, fmt.Errorf("there is no system call %q", name)
		}
	}
	for _, name := range api.SyscallTable() {
		c.rules = append(c.rules, ruleFor(name, p))
	}
	return c, nil
}

func ruleFor(name string, p api.SyscallPolicy) callRule {
	refuse := action{errno: unix.EPERM, notable: true}
	guarded := refuse
	if slices.Contains(p.Allow, name) {
		guarded.errno = 0
	}
	r := callRule{name: name, usual: action{notable: slices.Contains(notableCalls, name) || slices.Contains(p.Log, name)}}
	switch {
	case name == "-":
		r.usual = unknownCall
	case slices.Contains(p.Deny, name):
		r.usual = refuse
	case slices.Contains(refusedCalls, name):
		r.usual = guarded
	case name == "clone":
		r.cases = []callCase{{bpf.JumpBitsSet, newNamespaces, guarded}}
	case name == "unshare":
		r.cases = []callCase{{bpf.JumpBitsSet, newNamespaces | unix.CLONE_NEWTIME, guarded}}
	case name == "clone3" && guarded == refuse:
		// Its flags are in memory. Told that it is missing, libraries use clone.
		r.usual.errno = unix.ENOSYS
	case name == "clone3":
		r.usual = guarded
	case name == "socket":
		// No namespace covers vsock, so no policy can allow it.
		r.cases = []callCase{{bpf.JumpEqual, unix.AF_VSOCK, refuse}}
		for _, family := range families {
			r.cases = append(r.cases, callCase{bpf.JumpEqual, family, r.usual})
		}
		r.usual = guarded
	}
	return r
}

// judge is the filter's verdict, in Go.
func (c *callPolicy) judge(abi, number uint32, first uint64) (string, action) {
	if abi != nativeABI {
		return "foreign_abi", unknownCall
	}
	if int(number) >= len(c.rules) || c.rules[number].name == "-" {
		return "unknown", unknownCall
	}
	r := &c.rules[number]
	for _, k := range r.cases {
		if k.test == bpf.JumpEqual && uint32(first) == k.value || k.test == bpf.JumpBitsSet && uint32(first)&k.value != 0 {
			return r.name, k.action
		}
	}
	return r.name, r.usual
}

// result is what the filter returns for an action.
func (c *callPolicy) result(a action) bpf.RetConstant {
	switch {
	case c.mode == api.SyscallsAll, c.mode == api.SyscallsNotable && a.notable:
		return bpf.RetConstant{Val: unix.SECCOMP_RET_USER_NOTIF}
	case a.errno != 0:
		return bpf.RetConstant{Val: unix.SECCOMP_RET_ERRNO | uint32(a.errno)}
	}
	return bpf.RetConstant{Val: unix.SECCOMP_RET_ALLOW}
}

// compile makes the filter. It lets a sendmsg through that has pass as an
// unused sixth argument: with that one, the launcher hands over the listener.
func (c *callPolicy) compile(pass uint64) ([]unix.SockFilter, error) {
	// Offsets in struct seccomp_data, on a little-endian machine.
	load := func(offset uint32) bpf.Instruction { return bpf.LoadAbsolute{Off: offset, Size: 4} }
	number, abi, first, sixthLow, sixthHigh := load(0), load(4), load(16), load(56), load(60)
	when := func(test bpf.JumpTest, value uint32, then ...bpf.Instruction) []bpf.Instruction {
		return append([]bpf.Instruction{bpf.JumpIf{Cond: test, Val: value, SkipFalse: uint8(len(then))}}, then...)
	}
	allow, usual := bpf.RetConstant{Val: unix.SECCOMP_RET_ALLOW}, c.result(action{})

	program := append([]bpf.Instruction{abi}, when(bpf.JumpNotEqual, nativeABI, c.result(unknownCall))...)
	program = append(program, number)
	program = append(program, when(bpf.JumpGreaterOrEqual, uint32(len(c.rules)), c.result(unknownCall))...)
	for n, r := range c.rules {
		var body []bpf.Instruction
		if r.name == "sendmsg" && c.mode != api.SyscallsOff && c.result(r.usual) != allow {
			high := append([]bpf.Instruction{sixthHigh}, when(bpf.JumpEqual, uint32(pass>>32), allow)...)
			body = append([]bpf.Instruction{sixthLow}, when(bpf.JumpEqual, uint32(pass), high...)...)
		}
		if len(r.cases) > 0 {
			body = append(body, first)
		}
		for _, k := range r.cases {
			body = append(body, when(k.test, k.value, c.result(k.action))...)
		}
		last := c.result(r.usual)
		if r.name == "rt_sigreturn" && r.usual.errno == 0 {
			last = allow // if a signal interrupted it while it waited, it could not be resumed
		}
		if len(body) > 0 || last != usual {
			program = append(program, when(bpf.JumpEqual, uint32(n), append(body, last)...)...)
		}
	}

	raw, err := bpf.Assemble(append(program, usual))
	filter := make([]unix.SockFilter, len(raw))
	for i, r := range raw {
		filter[i] = unix.SockFilter{Code: r.Op, Jt: r.Jt, Jf: r.Jf, K: r.K}
	}
	return filter, err
}
