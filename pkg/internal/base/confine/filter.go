package confine

import (
	"os"

	seccomp "github.com/elastic/go-seccomp-bpf"
	"golang.org/x/sys/unix"
)

// allowed are the calls that any helper may make with any arguments. Each has
// that name on both amd64 and arm64.
var allowed = []string{
	// The descriptors that it has
	"read", "write", "readv", "writev", "pread64", "pwrite64", "lseek", "ftruncate", "fstat", "close", "splice", "pipe2",
	"accept4", "recvfrom", "recvmsg", "recvmmsg", "sendto", "sendmsg", "sendmmsg", "shutdown",
	"getsockname", "getpeername", "getsockopt", "setsockopt",
	// Go's runtime
	"epoll_create1", "epoll_ctl", "epoll_pwait", "eventfd2", "ppoll", "futex", "nanosleep", "sched_yield", "sched_getaffinity",
	"munmap", "madvise", "rt_sigaction", "rt_sigprocmask", "rt_sigreturn", "sigaltstack", "restart_syscall",
	"clock_gettime", "gettimeofday", "getrandom", "getpid", "gettid", "getcwd", "getrusage", "uname", "exit", "exit_group",
	// Its profiler
	"setitimer", "timer_create", "timer_settime", "timer_delete",
	// The C library, in a build with the race detector
	"brk", "clock_nanosleep", "rseq", "set_robust_list",
}

const socketFlags = unix.SOCK_CLOEXEC | unix.SOCK_NONBLOCK

func (r Role) loadFilter() error {
	allow := seccomp.SyscallGroup{Action: seccomp.ActionAllow, Names: allowed}
	when := func(name string, conditions ...seccomp.Condition) {
		allow.NamesWithCondtions = append(allow.NamesWithCondtions, seccomp.NameWithConditions{Name: name, Conditions: conditions})
	}
	is := func(argument uint32, value int) seccomp.Condition {
		return seccomp.Condition{Argument: argument, Operation: seccomp.Equal, Value: uint64(value)}
	}
	notExecutable := seccomp.Condition{Argument: 2, Operation: seccomp.BitsNotSet, Value: unix.PROT_EXEC}

	when("mmap", notExecutable)
	when("mprotect", notExecutable)
	when("clone", seccomp.Condition{Argument: 0, Operation: seccomp.BitsSet, Value: unix.CLONE_THREAD})
	when("tgkill", is(0, os.Getpid()))
	when("kill", is(0, os.Getpid()))
	when("prctl", is(0, unix.PR_SET_VMA))
	when("prlimit64", is(0, 0), is(2, 0)) // to read its own
	for _, command := range []int{unix.F_GETFD, unix.F_SETFD, unix.F_GETFL, unix.F_SETFL, unix.F_DUPFD_CLOEXEC, unix.F_SETPIPE_SZ} {
		when("fcntl", is(1, command))
	}
	// Not datagrams: one end of such a pair can send to any address.
	when("socketpair", is(0, unix.AF_UNIX), is(1, unix.SOCK_STREAM|socketFlags))
	if r.calls {
		allow.Names = append([]string{"connect"}, allowed...)
		when("socket", is(0, unix.AF_UNIX), is(1, unix.SOCK_STREAM|socketFlags))
	}
	if r.dials {
		allow.Names = append([]string{"connect", "bind"}, allowed...)
		for _, family := range []int{unix.AF_INET, unix.AF_INET6} {
			when("socket", is(0, family), is(1, unix.SOCK_STREAM|socketFlags), is(2, 0))
			when("socket", is(0, family), is(1, unix.SOCK_DGRAM|socketFlags), is(2, 0))
		}
		// To ask whether an address is the host's own.
		when("socket", is(0, unix.AF_NETLINK), is(2, unix.NETLINK_ROUTE))
	}
	return seccomp.LoadFilter(seccomp.Filter{NoNewPrivs: true, Flag: seccomp.FilterFlagTSync, Policy: seccomp.Policy{
		DefaultAction: seccomp.ActionErrno,
		Syscalls: []seccomp.SyscallGroup{
			// A filter cannot see its flags. With this answer the C library uses clone.
			{Action: seccomp.ActionErrno | seccomp.Action(unix.ENOSYS), Names: []string{"clone3"}},
			allow,
		},
	}})
}
