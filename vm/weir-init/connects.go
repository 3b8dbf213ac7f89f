package main

import (
	"bytes"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weirproject/weir/pkg/api"
)

// portPatience is how long a socket is watched for the port that connect gives it.
const portPatience = 500 * time.Millisecond

// ancestor is the command that all the processes under one filter descend from.
type ancestor struct {
	program string
	id      atomic.Int64
}

// nameCaller says in a record which program made the call.
func (a *ancestor) nameCaller(record *api.GuestSyscall) {
	record.Command, record.CommandID = a.program, int(a.id.Load())
	if !strings.HasPrefix(record.Name, "execve") { // whose arguments name the program that matters
		record.Process, _ = os.Readlink("/proc/" + strconv.Itoa(record.PID) + "/exe")
	}
}

// dialling is a socket that is about to connect to somewhere outside the guest.
type dialling struct {
	fd   int
	note api.GuestSyscall
}

// watchConnect takes a copy of a connect's socket, or returns nil if it leads nowhere that Weir sees.
func watchConnect(record api.GuestSyscall, fd int) *dialling {
	if to, err := netip.ParseAddrPort(record.Args[0]); err != nil || to.Addr().Unmap().IsLoopback() || !to.Addr().Unmap().Is4() {
		return nil
	}
	// The notification names a thread.
	status, _ := os.ReadFile("/proc/" + strconv.Itoa(record.PID) + "/status")
	_, status, _ = bytes.Cut(status, []byte("\nTgid:\t"))
	status, _, _ = bytes.Cut(status, []byte("\n"))
	record.PID, _ = strconv.Atoi(string(status))
	process, err := unix.PidfdOpen(record.PID, 0)
	if err != nil {
		return nil
	}
	defer unix.Close(process)
	if fd, err = unix.PidfdGetfd(process, fd, 0); err != nil {
		return nil
	}
	kind, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TYPE)
	record.Args, record.Socket = nil, &api.GuestSocket{Datagram: kind == unix.SOCK_DGRAM}
	return &dialling{fd, record}
}

// report tells the host whose socket it is. The kernel chooses the port only once the call has been let through.
func (d *dialling) report(log *syscallLog) {
	if !d.settle(log) {
		go func() {
			for pause := 50 * time.Microsecond; pause < portPatience/2; pause *= 2 {
				if time.Sleep(pause); d.settle(log) {
					return
				}
			}
			_ = unix.Close(d.fd)
		}()
	}
}

func (d *dialling) settle(log *syscallLog) bool {
	switch local, _ := unix.Getsockname(d.fd); local := local.(type) {
	case *unix.SockaddrInet4:
		d.note.Socket.Port = uint16(local.Port)
	case *unix.SockaddrInet6:
		d.note.Socket.Port = uint16(local.Port)
	}
	if d.note.Socket.Port == 0 {
		return false
	}
	_ = unix.Close(d.fd) // first, since the copy keeps the connection open
	log.addNote(d.note)
	return true
}

// routine reports whether a connect says nothing: the C library's look for a cache of
// names, or the aiming of a UDP socket, which sends no packet.
func routine(address string, d *dialling) bool {
	return d != nil && d.note.Socket.Datagram || address == "family 0" || strings.HasSuffix(address, "run/nscd/socket")
}
