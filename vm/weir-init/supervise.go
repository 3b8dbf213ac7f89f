package main

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"net/netip"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/weirproject/weir/pkg/api"
)

// Limits on what is logged of one call's arguments. A cut is marked.
const (
	maxArgs     = 128
	maxArgBytes = 8 << 10
	cut         = "…"
)

// notification and response are the kernel's seccomp_notif and seccomp_notif_resp.
type notification struct {
	id          uint64
	pid, _      uint32
	number, abi uint32
	_           uint64
	args        [6]uint64
}

type response struct {
	id    uint64
	_     int64
	errno int32
	flags uint32
}

// supervise answers a filter's notifications until its last process has gone.
// A call is recorded before it is let through.
func (c *callPolicy) supervise(listener int, log *syscallLog, from *ancestor) {
	defer unix.Close(listener)
	// From Linux 6.6, this hands the processor straight over, both ways.
	_ = unix.IoctlSetInt(listener, unix.SECCOMP_IOCTL_NOTIF_SET_FLAGS, unix.SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP)
	poll := []unix.PollFd{{Fd: int32(listener), Events: unix.POLLIN}}
	for {
		if _, err := unix.Poll(poll, -1); err != nil {
			continue
		}
		if poll[0].Revents&unix.POLLIN == 0 {
			if poll[0].Revents&(unix.POLLHUP|unix.POLLNVAL) != 0 {
				return
			}
			continue
		}
		var n notification
		if ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(&n)) != nil {
			continue // the caller was interrupted, or has died
		}
		name, a := c.judge(n.abi, n.number, n.args[0])
		record := api.GuestSyscall{Name: name, PID: int(n.pid), Denied: a.errno != 0 && a.notable}
		if a.notable {
			record.Args = describe(name, &n, processMemory(n.pid))
			from.nameCaller(&record)
		}
		var socket *dialling
		connects := name == "connect" && a.errno == 0
		if connects {
			socket = watchConnect(record, int(int32(n.args[0])))
		}
		if !connects || c.everyConnect || !routine(record.Args[0], socket) {
			log.add(record)
		}

		r := response{id: n.id, errno: -int32(a.errno)}
		if a.errno == 0 {
			r.flags = unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE
		}
		// An answer that is lost to a signal would leave the caller waiting for ever.
		for ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&r)) == unix.EINTR {
		}
		if socket != nil {
			socket.report(log)
		}
	}
}

// processMemory reads the memory of another process.
type processMemory int

func (pid processMemory) ReadAt(buf []byte, address int64) (int, error) {
	if len(buf) == 0 {
		return 0, nil
	}
	local := []unix.Iovec{{Base: &buf[0], Len: uint64(len(buf))}}
	n, err := unix.ProcessVMReadv(int(pid), local, []unix.RemoteIovec{{Base: uintptr(address), Len: len(buf)}}, 0)
	return max(n, 0), err
}

// shapes says how to read the first arguments of a call: a string, a vector of
// strings, a socket address and its length, decimal, hexadecimal, or not at all.
var shapes = map[string]string{
	"execve": "sv", "execveat": "-sv", "connect": "-a", "bind": "-a", "socket": "ddd",
	"open": "sx", "openat": "-sx", "openat2": "-s", "unlink": "s", "unlinkat": "-s", "chdir": "s",
	"mount": "sssx", "umount2": "s", "pivot_root": "ss", "chroot": "s", "fsopen": "s", "open_tree": "-s",
	"clone": "x", "unshare": "x", "setns": "-x", "kill": "dd",
	"ptrace": "dd", "process_vm_readv": "d", "process_vm_writev": "d", "bpf": "d",
	"delete_module": "s", "add_key": "ss", "request_key": "ss", "keyctl": "d",
	"setuid": "d", "setgid": "d", "setfsuid": "d", "setfsgid": "d",
	"setreuid": "dd", "setregid": "dd", "setresuid": "ddd", "setresgid": "ddd",
}

// describe renders a call's arguments for the log.
func describe(name string, n *notification, memory io.ReaderAt) []string {
	if name == "unknown" || name == "foreign_abi" {
		return []string{strconv.FormatUint(uint64(n.number), 10)}
	}
	var args []string
	left := maxArgBytes
	text := func(address uint64) {
		s := readString(memory, address, left)
		args, left = append(args, s), max(left-len(s), 0)
	}
	for i, shape := range shapes[name] {
		switch arg := n.args[i]; shape {
		case 'd':
			args = append(args, strconv.Itoa(int(int32(arg))))
		case 'x':
			args = append(args, fmt.Sprintf("%#x", arg))
		case 's':
			text(arg)
		case 'a':
			buf := make([]byte, min(uint32(n.args[i+1]), unix.SizeofSockaddrAny))
			size, _ := memory.ReadAt(buf, int64(arg))
			args = append(args, socketAddress(buf[:size]))
		case 'v':
			for pointer := make([]byte, 8); ; arg += 8 {
				if size, _ := memory.ReadAt(pointer, int64(arg)); size < 8 || binary.NativeEndian.Uint64(pointer) == 0 {
					break
				}
				if len(args) == maxArgs || left == 0 {
					return append(args, cut)
				}
				text(binary.NativeEndian.Uint64(pointer))
			}
		}
	}
	return args
}

// readString reads a C string in steps that never cross into the next page.
func readString(memory io.ReaderAt, address uint64, limit int) string {
	const step = 256
	var s []byte
	for buf := make([]byte, step); address != 0; {
		n, _ := memory.ReadAt(buf[:step-address%step], int64(address))
		part, _, ended := bytes.Cut(buf[:n], []byte{0})
		s, address = append(s, part...), address+uint64(n)
		if len(s) > limit || n == 0 {
			return string(s[:min(len(s), limit)]) + cut
		}
		if ended {
			break
		}
	}
	return string(s)
}

func socketAddress(raw []byte) string {
	if len(raw) < 2 {
		return cut
	}
	switch family := binary.NativeEndian.Uint16(raw); {
	case family == unix.AF_INET && len(raw) >= 8:
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte(raw[4:])), binary.BigEndian.Uint16(raw[2:])).String()
	case family == unix.AF_INET6 && len(raw) >= 24:
		return netip.AddrPortFrom(netip.AddrFrom16([16]byte(raw[8:])), binary.BigEndian.Uint16(raw[2:])).String()
	case family == unix.AF_UNIX && len(raw) > 2 && raw[2] == 0:
		return "unix:@" + string(bytes.TrimRight(raw[3:], "\x00"))
	case family == unix.AF_UNIX:
		path, _, _ := bytes.Cut(raw[2:], []byte{0})
		return "unix:" + string(path)
	default:
		return fmt.Sprintf("family %d", family)
	}
}
