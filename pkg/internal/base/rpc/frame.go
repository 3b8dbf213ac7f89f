package rpc

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

// A frame's header is the body's length (4 bytes), the call's id (8), the kind,
// the number of descriptors and the length of the method's name (1 each).
const headerSize = 15

// The kinds of frame.
const (
	kindCall byte = iota + 1
	kindReply
	kindError
	kindCancel
)

// writeTimeout ends a connection whose peer has stopped reading.
const writeTimeout = time.Minute

type frame struct {
	kind   byte
	id     uint64
	method string
	body   []byte
	files  []*os.File
}

// Pair returns two connected sockets: one to use, and one to give to another process.
func Pair() (*net.UnixConn, *os.File, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	near, far := os.NewFile(uintptr(fds[0]), "socket"), os.NewFile(uintptr(fds[1]), "socket")
	defer near.Close()
	conn, err := Socket(near)
	if err != nil {
		return nil, nil, errors.Join(err, far.Close())
	}
	return conn, far, nil
}

// Socket returns a copy of a Unix socket's descriptor as a connection.
func Socket(f *os.File) (*net.UnixConn, error) {
	conn, err := net.FileConn(f)
	if err != nil {
		return nil, err
	}
	socket, ok := conn.(*net.UnixConn)
	if !ok {
		return nil, errors.Join(errors.New("the descriptor is not a Unix socket"), conn.Close())
	}
	return socket, nil
}

// Rights encodes descriptors for WriteMsgUnix. Unlike File.Fd, it leaves a shared
// socket non-blocking. The files must stay open until the message is written.
func Rights(files ...*os.File) ([]byte, error) {
	if len(files) == 0 {
		return nil, nil
	}
	fds := make([]int, len(files))
	for i, f := range files {
		raw, err := f.SyscallConn()
		if err == nil {
			err = raw.Control(func(fd uintptr) { fds[i] = int(fd) })
		}
		if err != nil {
			return nil, err
		}
	}
	return unix.UnixRights(fds...), nil
}

// Received returns the descriptors in the control data of ReadMsgUnix.
func Received(control []byte) (files []*os.File) {
	messages, _ := unix.ParseSocketControlMessage(control) // the kernel wrote it
	for _, m := range messages {
		fds, _ := unix.ParseUnixRights(&m)
		for _, fd := range fds {
			files = append(files, os.NewFile(uintptr(fd), "received"))
		}
	}
	return files
}

// lockWriter waits for the right to call write.
func (c *Conn) lockWriter(ctx context.Context) error {
	select {
	case c.writer <- struct{}{}:
		return nil
	case <-c.ctx.Done():
		return c.Err()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// write sends a frame and unlocks the writer. A failure ends the connection.
func (c *Conn) write(f frame) {
	defer func() { <-c.writer }()
	data := make([]byte, 0, headerSize+len(f.method)+len(f.body))
	data = binary.BigEndian.AppendUint32(data, uint32(len(f.body)))
	data = binary.BigEndian.AppendUint64(data, f.id)
	data = append(data, f.kind, byte(len(f.files)), byte(len(f.method)))
	data = append(append(data, f.method...), f.body...)

	rights, err := Rights(f.files...)
	_ = c.socket.SetWriteDeadline(time.Now().Add(writeTimeout)) // on a closed socket the write fails too
	sent := 0
	if err == nil {
		sent, _, err = c.socket.WriteMsgUnix(data, rights, nil)
		runtime.KeepAlive(f.files)
	}
	if err == nil && sent < len(data) {
		_, err = c.socket.Write(data[sent:])
	}
	if err != nil {
		c.end(err)
	}
}

// socketReader keeps the descriptors that arrive, until their frame is complete.
type socketReader struct {
	socket *net.UnixConn
	// control is empty if no descriptor is taken, and the kernel then drops them.
	control []byte
	files   []*os.File
}

func (r *socketReader) Read(p []byte) (int, error) {
	n, controlLen, _, _, err := r.socket.ReadMsgUnix(p, r.control)
	if r.files = append(r.files, Received(r.control[:max(controlLen, 0)])...); len(r.files) > 2*MaxFiles {
		err = errors.New("descriptors came without a message")
	}
	return max(n, 0), err
}

func readFrame(in *bufio.Reader, from *socketReader) (f frame, err error) {
	var header [headerSize]byte
	if _, err := io.ReadFull(in, header[:]); err != nil {
		return f, err
	}
	size, files, nameLen := binary.BigEndian.Uint32(header[:]), int(header[13]), int(header[14])
	if size > MaxMessage {
		return f, tooLarge(int(size))
	}
	data := make([]byte, nameLen+int(size))
	if _, err := io.ReadFull(in, data); err != nil {
		return f, err
	}
	if files > len(from.files) {
		return f, fmt.Errorf("a message lacks its %d descriptors", files)
	}
	f = frame{kind: header[12], id: binary.BigEndian.Uint64(header[4:]), method: string(data[:nameLen]), body: data[nameLen:]}
	f.files, from.files = from.files[:files:files], from.files[files:]
	return f, nil
}

func tooLarge(size int) error {
	return fmt.Errorf("a message of %d bytes is past the limit of %d MiB", size, MaxMessage>>20)
}

func closeAll(files []*os.File) {
	for _, f := range files {
		_ = f.Close()
	}
}
