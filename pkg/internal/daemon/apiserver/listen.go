package apiserver

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/weirproject/weir/pkg/internal/base/hint"
)

// maxSocketPath is the room in a sockaddr_un.
const maxSocketPath = 107

// ListenUnix listens at path for root alone. It replaces a socket that a dead
// daemon has left, but not one that answers.
func ListenUnix(path string) (net.Listener, error) {
	if len(path) > maxSocketPath {
		return nil, hint.With(fmt.Errorf("the socket's path has %d bytes, and Linux takes %d", len(path), maxSocketPath),
			"choose a shorter one with --socket")
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, fmt.Errorf("the socket's folder: %w", err)
	}
	if info, err := os.Lstat(path); err == nil {
		if info.Mode().Type() != fs.ModeSocket {
			return nil, hint.With(fmt.Errorf("%s exists and is not a socket", path), "choose another path with --socket")
		}
		conn, err := net.Dial("unix", path)
		if err == nil {
			conn.Close()
		}
		if !errors.Is(err, unix.ECONNREFUSED) {
			return nil, hint.With(fmt.Errorf("another Weir is listening at %s", path), "give this one its own --socket and --state")
		}
		if err := os.Remove(path); err != nil {
			return nil, err
		}
	}
	l, err := net.Listen("unix", path)
	if err != nil {
		return nil, err
	}
	// Whoever connects before this is still refused, by their credentials.
	if err := os.Chmod(path, 0o600); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

// Private is a listener that only this process can reach.
type Private struct {
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

// ListenPrivate returns a listener with no address. Its Dial connects to it.
func ListenPrivate() *Private {
	return &Private{conns: make(chan net.Conn), closed: make(chan struct{})}
}

// Dial returns one end of a socket pair, whose other end is accepted.
func (p *Private) Dial(ctx context.Context) (net.Conn, error) {
	near, far, err := socketPair()
	if err != nil {
		return nil, err
	}
	accepted, err := unixConn(far)
	if err != nil {
		return nil, errors.Join(err, near.Close())
	}
	if err := p.offer(ctx, accepted); err != nil {
		return nil, errors.Join(err, near.Close(), accepted.Close())
	}
	return near, nil
}

// offer has conn accepted.
func (p *Private) offer(ctx context.Context, conn net.Conn) error {
	select {
	case p.conns <- conn:
		return nil
	case <-p.closed:
		return net.ErrClosed
	case <-ctx.Done():
		return ctx.Err()
	}
}

// socketPair returns one end as a file, which another process can be given.
func socketPair() (*net.UnixConn, *os.File, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	far := os.NewFile(uintptr(fds[1]), "control")
	near, err := unixConn(os.NewFile(uintptr(fds[0]), "control"))
	if err != nil {
		return nil, nil, errors.Join(err, far.Close())
	}
	return near, far, nil
}

// unixConn takes over one end of a socket pair.
func unixConn(f *os.File) (*net.UnixConn, error) {
	defer f.Close()
	conn, err := net.FileConn(f)
	if err != nil {
		return nil, err
	}
	return conn.(*net.UnixConn), nil
}

// Accept implements net.Listener.
func (p *Private) Accept() (net.Conn, error) {
	select {
	case conn := <-p.conns:
		return conn, nil
	case <-p.closed:
		return nil, net.ErrClosed
	}
}

// Close implements net.Listener.
func (p *Private) Close() error {
	p.once.Do(func() { close(p.closed) })
	return nil
}

// Addr implements net.Listener.
func (p *Private) Addr() net.Addr { return &net.UnixAddr{Net: "unix"} }
