package bridge

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"
	"time"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/google/gopacket/pcapgo"
	"golang.org/x/sys/unix"
)

// snapLength holds any frame, also one that is yet to be cut into segments.
const snapLength = 1 << 17

// Capture writes a port's frames to w as pcapng, those that the guard then
// drops included, until ctx ends, the port is unplugged, or count frames are
// written (0: any number). A slow w loses frames and never slows the guest;
// the file's statistics say how many.
func (p *Port) Capture(ctx context.Context, w io.Writer, count int) error {
	p.mu.Lock()
	index := p.index
	p.mu.Unlock()
	if index == 0 {
		return net.ErrClosed
	}
	var socket *os.File
	if err := p.bridge.ns.do(func() (err error) { socket, err = packetSocket(index); return err }); err != nil {
		return err
	}
	defer socket.Close()
	defer context.AfterFunc(ctx, func() { _ = socket.SetReadDeadline(time.Unix(1, 0)) })()

	file, err := pcapgo.NewNgWriterInterface(w,
		pcapgo.NgInterface{Name: p.ID, LinkType: layers.LinkTypeEthernet, SnapLength: snapLength, TimestampResolution: 9},
		pcapgo.NgWriterOptions{SectionInfo: pcapgo.NgSectionInfo{Application: "Weir"}})
	if err != nil {
		return err
	}
	buf := make([]byte, snapLength)
	for written := 0; count == 0 || written < count; written++ {
		if err := file.Flush(); err != nil {
			return err
		}
		info, err := readFrame(socket, buf)
		if ctx.Err() != nil || errors.Is(err, unix.ENETDOWN) {
			break
		} else if err != nil {
			return err
		}
		if err := file.WritePacket(info, buf[:info.CaptureLength]); err != nil {
			return err
		}
	}

	return control(socket, func(fd int) error {
		stats, err := unix.GetsockoptTpacketStats(fd, unix.SOL_PACKET, unix.PACKET_STATISTICS)
		if err != nil {
			return err
		}
		return errors.Join(file.WriteInterfaceStats(0, pcapgo.NgInterfaceStatistics{
			LastUpdate: time.Now(), PacketsReceived: uint64(stats.Packets), PacketsDropped: uint64(stats.Drops),
		}), file.Flush())
	})
}

func readFrame(socket *os.File, buf []byte) (info gopacket.CaptureInfo, err error) {
	raw, err := socket.SyscallConn()
	if err != nil {
		return info, err
	}
	var stamp unix.Timespec
	var extra [64]byte
	var extraSize int
	var failed error
	err = raw.Read(func(fd uintptr) bool {
		info.Length, extraSize, _, _, failed = unix.Recvmsg(int(fd), buf, extra[:], unix.MSG_TRUNC)
		return !errors.Is(failed, unix.EAGAIN)
	})
	if err = errors.Join(err, failed); err != nil {
		return info, err
	}
	// The one control message that was asked for says when the frame passed.
	_, err = binary.Decode(extra[min(unix.CmsgLen(0), extraSize):extraSize], binary.NativeEndian, &stamp)
	info.Timestamp, info.CaptureLength = time.Unix(stamp.Unix()), min(info.Length, len(buf))
	return info, err
}

// packetSocket sees a device's frames in both directions, ahead of any program
// on it. It must be opened inside the device's namespace.
func packetSocket(index int) (*os.File, error) {
	// With protocol 0 it sees nothing until it is bound: no other port's frames.
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	_ = growBuffer(fd) // the default only makes bursts lossier
	all := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, unix.ETH_P_ALL))
	if err := errors.Join(
		unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TIMESTAMPNS, 1),
		unix.Bind(fd, &unix.SockaddrLinklayer{Protocol: all, Ifindex: index}),
	); err != nil {
		_ = unix.Close(fd)
		return nil, err
	}
	return os.NewFile(uintptr(fd), "packet socket"), nil
}
