package apiserver

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weirproject/weir/pkg/internal/base/confine"
	"github.com/weirproject/weir/pkg/internal/base/rpc"
)

const (
	frontStartTimeout = 30 * time.Second
	// frontRestartDelay keeps a front that dies at once from using a whole CPU.
	frontRestartDelay = 200 * time.Millisecond
)

// TCP names the addresses that the front process serves.
type TCP struct {
	// API and Metrics are plain TCP listeners, and either may be nil. The server
	// works on copies, and leaves the sockets open for whoever else has one.
	API, Metrics net.Listener
	// KeyPair and Console go with API.
	KeyPair *KeyPair
	Console bool
}

// frontProcess keeps one front running.
type frontProcess struct {
	server *Server
	cfg    TCP
	// sockets are the listeners, on which connections queue while no front runs.
	sockets []*os.File
	// listener yields the calls that a front has opened, and calls counts them.
	listener *Private
	calls    chan struct{}

	mu   sync.Mutex
	last bool // no other front is to be started
	conn *rpc.Conn
	// ended is closed when the last front has been waited for.
	ended chan struct{}
}

// ServeTCP starts the front process, if there is an address for it, and returns
// once it serves. Close ends it.
func (s *Server) ServeTCP(cfg TCP) error {
	p := &frontProcess{
		server: s, cfg: cfg, listener: ListenPrivate(), calls: make(chan struct{}, 4*MaxTCPConns), ended: make(chan struct{}),
	}
	for _, l := range []net.Listener{cfg.API, cfg.Metrics} {
		if l != nil {
			socket, err := copyOf(l)
			if err != nil {
				p.closeSockets()
				return err
			}
			p.sockets = append(p.sockets, socket)
		}
	}
	if p.sockets == nil {
		return nil
	}
	cmd, err := p.start()
	if err != nil {
		p.closeSockets()
		return err
	}
	s.front = p
	go func() { _ = s.Serve(p.listener) }() // a private listener fails only when it is closed
	go p.supervise(cmd)
	return nil
}

// copyOf does not use the listener's File, which would make the socket block once it is passed on.
func copyOf(l net.Listener) (socket *os.File, err error) {
	raw, err := l.(syscall.Conn).SyscallConn()
	if err != nil {
		return nil, err
	}
	unusable := raw.Control(func(fd uintptr) {
		var copied int
		if copied, err = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0); err == nil {
			socket = os.NewFile(uintptr(copied), l.Addr().String())
		}
	})
	return socket, errors.Join(unusable, err)
}

func (p *frontProcess) closeSockets() {
	for _, socket := range p.sockets {
		_ = socket.Close()
	}
}

// start is called with mu held, or before anything else runs.
func (p *frontProcess) start() (*exec.Cmd, error) {
	near, far, err := socketPair()
	if err != nil {
		return nil, err
	}
	cmd := confine.Front.Command(append([]*os.File{far}, p.sockets...)...)
	if err := errors.Join(cmd.Start(), far.Close()); err != nil {
		return nil, fmt.Errorf("cannot start the front process: %w", errors.Join(err, near.Close()))
	}
	link := &frontLink{frontProcess: p}
	p.conn = rpc.New(near, rpc.Options{Handlers: link.handlers()})
	link.conn.Store(p.conn)
	ctx, cancel := context.WithTimeout(context.Background(), frontStartTimeout)
	defer cancel()
	_, err = startFront.Call(ctx, p.conn, frontSettings{API: p.cfg.API != nil, Console: p.cfg.Console, LogLevel: p.server.log.GetLevel()})
	if err != nil {
		p.conn.Close()
		_, _ = cmd.Process.Kill(), cmd.Wait()
		return nil, fmt.Errorf("the front process did not start: %w", err)
	}
	return cmd, nil
}

// supervise kills a front whose link has ended, and starts the next.
func (p *frontProcess) supervise(cmd *exec.Cmd) {
	defer close(p.ended)
	for {
		var ending error
		if cmd != nil {
			<-p.conn.Done()
			_ = cmd.Process.Kill() // it has probably gone already
			ending = cmd.Wait()
		}
		p.mu.Lock()
		last := p.last
		p.mu.Unlock()
		if last {
			return
		}
		if cmd != nil {
			p.server.log.Error("the front process has ended; starting another", "status", ending)
		}
		time.Sleep(frontRestartDelay)
		var err error
		p.mu.Lock()
		if cmd = nil; !p.last {
			cmd, err = p.start()
		}
		p.mu.Unlock()
		if err != nil {
			p.server.log.Error("the TCP addresses are not served", "error", err)
			time.Sleep(time.Second)
		}
	}
}

// retire returns the link to the front that is running, after which none is started.
func (p *frontProcess) retire() *rpc.Conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.last = true
	return p.conn
}

// drain has the front stop accepting, and answer the connections that it has.
func (p *frontProcess) drain(ctx context.Context) error {
	if _, err := drainFront.Call(ctx, p.retire(), rpc.None{}); !errors.Is(err, rpc.ErrClosed) {
		return err
	}
	return nil
}

// close lets the front pass on the last replies, and returns when it has gone.
func (p *frontProcess) close() {
	conn := p.retire()
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	_, _ = finishFront.Call(ctx, conn, rpc.None{}) // it is killed either way
	conn.Close()
	<-p.ended
	p.closeSockets()
}
