package apiserver

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/user"
	"slices"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"
)

// maxGroups is the most supplementary groups that Linux gives a process.
const maxGroups = 65536

// ShareSocket lets the members of a group use the socket at path, as developers. The group is a
// name or a number. If it is empty, or after an error, the socket is for root only. Call it before Serve.
func (s *Server) ShareSocket(path, group string) error {
	if err := os.Chmod(path, 0o600); err != nil || group == "" {
		return err
	}
	if g, err := user.LookupGroup(group); err == nil {
		group = g.Gid
	}
	gid, err := strconv.ParseUint(group, 10, 32)
	if err != nil {
		return fmt.Errorf("/etc/group has no group %q", group)
	}
	if err := os.Chown(path, -1, int(gid)); err != nil {
		return err
	}
	s.group = new(uint32(gid))
	return os.Chmod(path, 0o660)
}

// inGroup asks the kernel which groups a peer had when it connected.
func inGroup(conn *net.UnixConn, peer *unix.Ucred, gid uint32) (member bool, err error) {
	if peer.Gid == gid {
		return true, nil
	}
	raw, err := conn.SyscallConn()
	if err != nil {
		return false, err
	}
	failed := raw.Control(func(fd uintptr) {
		for _, room := range []int{256, maxGroups} {
			groups, size := make([]uint32, room), uint32(4*room)
			// Package unix has no call for an option of this shape.
			_, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, fd, unix.SOL_SOCKET, unix.SO_PEERGROUPS,
				uintptr(unsafe.Pointer(&groups[0])), uintptr(unsafe.Pointer(&size)), 0)
			if errno == 0 {
				member, err = slices.Contains(groups[:size/4], gid), nil
				return
			}
			err = errno
		}
	})
	return member, errors.Join(failed, err)
}
