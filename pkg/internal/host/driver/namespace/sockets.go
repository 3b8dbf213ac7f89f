package namespace

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/weirproject/weir/pkg/internal/host/hostkernel"
)

// SocketMemory implements driver.KernelSharer.
func (m *machine) SocketMemory() (held int64) {
	c := m.record.Cgroups
	raw, _ := os.ReadFile(c.file("memory", "memory.kmem.tcp.usage_in_bytes", "memory.stat"))
	text := string(raw)
	if c.Unified {
		_, text, _ = strings.Cut(text, "\nsock ")
	}
	text, _, _ = strings.Cut(text, "\n")
	held, _ = strconv.ParseInt(text, 10, 64)
	return held
}

const (
	// waitingBuffer is what a connection takes in before it is accepted, by default.
	waitingBuffer = 128 << 10
	// fewSockets are not worth listing.
	fewSockets = 32
)

// queued is how many bytes a socket holds. A listener's RQueue counts connections.
func queued(s *netlink.Socket) float64 {
	if s.State == netlink.TCP_LISTEN {
		return float64(s.RQueue) * waitingBuffer
	}
	return float64(s.RQueue) + float64(s.WQueue)
}

// BacklogMemory implements driver.KernelSharer.
func (m *machine) BacklogMemory() (held int64) {
	if count, _ := hostkernel.Sockets(m.record.PID); count <= fewSockets {
		return 0
	}
	guest, err := netns.GetFromPid(m.record.PID)
	if err != nil {
		return 0
	}
	defer guest.Close()
	all, _ := listSockets(guest) // ResetSockets reports a kernel that cannot
	for _, s := range all {
		if s.State == netlink.TCP_LISTEN {
			held += int64(queued(s))
		}
	}
	return held
}

func listSockets(guest netns.NsHandle) (all []*netlink.Socket, err error) {
	handle, err := netlink.NewHandleAt(guest, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return nil, err
	}
	defer handle.Close()
	for _, family := range []uint8{unix.AF_INET, unix.AF_INET6} {
		found, err := handle.SocketDiagTCP(family)
		if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
			return nil, fmt.Errorf("list the sockets (tcp_diag): %w", err)
		}
		all = append(all, found...)
	}
	return all, nil
}

// ResetSockets implements driver.KernelSharer.
func (m *machine) ResetSockets(part float64) (count int, err error) {
	guest, err := netns.GetFromPid(m.record.PID)
	if err != nil {
		return 0, err
	}
	defer guest.Close()
	diag, err := nl.GetNetlinkSocketAt(guest, netns.None(), unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return 0, err
	}
	defer diag.Close()
	all, err := listSockets(guest)
	if err != nil {
		return 0, err
	}
	all = slices.DeleteFunc(all, func(s *netlink.Socket) bool { return queued(s) == 0 })
	slices.SortFunc(all, func(a, b *netlink.Socket) int { return cmp.Compare(queued(b), queued(a)) })
	var left float64
	for _, s := range all {
		left += part * queued(s)
	}
	for _, s := range all {
		if left <= 0 {
			break
		}
		request := nl.NewNetlinkRequest(nl.SOCK_DESTROY, unix.NLM_F_ACK)
		request.Sockets = map[int]*nl.SocketHandle{unix.NETLINK_SOCK_DIAG: {Socket: diag}}
		request.AddRawData(destroyRequest(s))
		// One that has ended meanwhile is not found, or stale.
		if _, err := request.Execute(unix.NETLINK_SOCK_DIAG, 0); err == nil {
			count++
		} else if !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.ESTALE) {
			return count, fmt.Errorf("reset a socket (CONFIG_INET_DIAG_DESTROY): %w", err)
		}
		left -= queued(s)
	}
	return count, nil
}

// destroyRequest is a struct inet_diag_req_v2. The library's own takes only IPv4.
func destroyRequest(s *netlink.Socket) []byte {
	b := []byte{s.Family, unix.IPPROTO_TCP, 0, 0, 0, 0, 0, 0}
	b = binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint16(b, s.ID.SourcePort), s.ID.DestinationPort)
	for _, ip := range []net.IP{s.ID.Source, s.ID.Destination} {
		var address [16]byte
		if s.Family == unix.AF_INET {
			ip = ip.To4()
		}
		copy(address[:], ip)
		b = append(b, address[:]...)
	}
	for _, word := range []uint32{s.ID.Interface, s.ID.Cookie[0], s.ID.Cookie[1]} {
		b = binary.NativeEndian.AppendUint32(b, word)
	}
	return b
}
