package apiserver

import (
	"context"
	"errors"
	"net"

	"github.com/weirproject/weir/pkg/internal/base/confine"
	"github.com/weirproject/weir/pkg/internal/base/rpc"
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
	helper
	server *Server
	cfg    TCP
	// listener yields the calls that a front has opened, and calls counts them.
	listener *Private
	calls    chan struct{}
}

// ServeTCP starts the front process, if there is an address for it, and returns
// once it serves. Close ends it.
func (s *Server) ServeTCP(cfg TCP) (err error) {
	p := &frontProcess{server: s, cfg: cfg, listener: ListenPrivate(), calls: make(chan struct{}, 4*MaxTCPConns)}
	p.helper = helper{role: confine.Front, title: "the front process", log: s.log, link: p.newLink, begin: p.startFront}
	for _, l := range []net.Listener{cfg.API, cfg.Metrics} {
		if l != nil && err == nil {
			err = p.addListener(l)
		}
	}
	if err == nil && p.files != nil {
		err = p.run()
	}
	if err != nil || p.files == nil {
		p.closeFiles()
		return err
	}
	s.front = p
	go func() { _ = s.Serve(p.listener) }() // a private listener fails only when it is closed
	return nil
}

func (p *frontProcess) newLink(socket *net.UnixConn) *rpc.Conn {
	link := &frontLink{frontProcess: p}
	link.conn.Store(rpc.New(socket, rpc.Options{Handlers: link.handlers()}))
	return link.conn.Load()
}

func (p *frontProcess) startFront(ctx context.Context, conn *rpc.Conn) error {
	_, err := startFront.Call(ctx, conn, frontSettings{API: p.cfg.API != nil, Console: p.cfg.Console, LogLevel: p.log.GetLevel()})
	return err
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
	p.closeFiles()
}
