package hostkernel

import (
	"os"
	"strconv"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// SocketBudget is how much memory one kind of socket may hold for all sandboxes
// together: a third of where the kernel, by default, starts to squeeze all TCP.
func SocketBudget() int64 {
	var info unix.Sysinfo_t
	_ = unix.Sysinfo(&info) // it cannot fail with a valid pointer
	return int64(info.Totalram) * int64(info.Unit) / 48
}

// Sockets returns how many sockets a process's network namespace has, and how many
// bytes the TCP sockets of the whole host hold. Both are zero if the process is gone.
func Sockets(pid int) (count int, hostBytes int64) {
	fs, err := procfs.NewFS("/proc/" + strconv.Itoa(pid))
	if err != nil {
		return 0, 0
	}
	stat, err := fs.NetSockstat()
	if err != nil || stat.Used == nil {
		return 0, 0
	}
	for _, p := range stat.Protocols {
		if p.Protocol == "TCP" && p.Mem != nil {
			hostBytes = int64(*p.Mem) * int64(os.Getpagesize())
		}
	}
	return *stat.Used, hostBytes
}
