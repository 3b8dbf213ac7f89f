package hostkernel

import "golang.org/x/sys/unix"

// SocketBudget is how much memory one kind of socket may hold for all sandboxes
// together: half of where the kernel, by default, starts to squeeze all TCP.
func SocketBudget() int64 {
	var info unix.Sysinfo_t
	_ = unix.Sysinfo(&info) // it cannot fail with a valid pointer
	return int64(info.Totalram) * int64(info.Unit) / 32
}
