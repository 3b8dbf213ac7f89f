package apiserver

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/confine"
	"github.com/weirproject/weir/pkg/internal/base/rpc"
	"github.com/weirproject/weir/pkg/internal/daemon/e2b"
)

// The process that serves E2B's SDKs is a client like any other, on a socket where every
// call needs a token. That socket is all that its root folder holds. It finds the next
// daemon there too, so it outlives this one for as long as its requests last.
const e2bSocket = "api"

var (
	startE2B = rpc.Method[e2bSettings, rpc.None]{Name: "start"}
	drainE2B = rpc.Method[rpc.None, rpc.None]{Name: "drain"}
)

type e2bSettings struct {
	e2b.Settings
	TLS      bool
	Linger   time.Duration
	LogLevel hclog.Level
}

// E2B says how E2B's SDKs are served.
type E2B struct {
	// Listener is plain TCP. The server works on a copy.
	Listener net.Listener
	// KeyPair is nil for plain HTTP.
	KeyPair   *KeyPair
	Templates map[string]api.SandboxSpec
	// Socket is from ListenE2B. The caller has it served, as a TokensOnly.
	Socket net.Listener
	// Linger is how long requests may go on once the server has closed.
	Linger time.Duration
}

// ListenE2B makes the socket for the E2B process, in a folder beside the daemon's own socket.
func ListenE2B(daemonSocket string) (net.Listener, error) {
	dir := daemonSocket + ".e2b"
	l, err := ListenUnix(filepath.Join(dir, e2bSocket))
	if err != nil {
		return nil, err
	}
	uid, gid := confine.E2B.User()
	if err := errors.Join(os.Chmod(dir, 0o711), os.Chown(l.Addr().String(), uid, gid)); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

// TokensOnly is a listener whose callers are known by their token alone.
type TokensOnly struct{ net.Listener }

type tokenConn struct{ *net.UnixConn }

// Accept implements net.Listener.
func (l TokensOnly) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return tokenConn{conn.(*net.UnixConn)}, nil
}

// ServeE2B starts the E2B process, and returns once it serves.
func (s *Server) ServeE2B(cfg E2B) error {
	key, err := s.node.AccessKey()
	if err != nil {
		return err
	}
	root, err := os.Open(filepath.Dir(cfg.Socket.Addr().String()))
	if err != nil {
		return err
	}
	handlers := rpc.Handlers{}
	readCertificate.Handle(handlers, func(context.Context, rpc.None) (pemPair, error) { return cfg.KeyPair.read() })
	h := &helper{
		role: confine.E2B, title: "the E2B process", log: s.log,
		link: func(conn *net.UnixConn) *rpc.Conn { return rpc.New(conn, rpc.Options{Handlers: handlers}) },
		begin: func(ctx context.Context, conn *rpc.Conn) error {
			_, err := startE2B.Call(ctx, conn, e2bSettings{e2b.Settings{Templates: cfg.Templates, Key: key}, cfg.KeyPair != nil, cfg.Linger, s.log.GetLevel()})
			return err
		},
	}
	err = h.addListener(cfg.Listener)
	if h.files = append(h.files, root); err == nil {
		err = h.run()
	}
	if err != nil {
		h.closeFiles()
		return err
	}
	s.e2b = h
	return nil
}

// releaseE2B has the process stop accepting, and leaves it to finish. One that does not answer is killed.
func (s *Server) releaseE2B() {
	if s.e2b == nil {
		return
	}
	h, conn := s.e2b, s.e2b.retire()
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	_, err := drainE2B.Call(ctx, conn, rpc.None{})
	h.mu.Lock()
	h.spared, s.e2b = err == nil, nil
	h.mu.Unlock()
	conn.Close()
	h.closeFiles()
}

// ReapE2B waits, in the background, for the E2B processes that the binary before an upgrade left to finish.
func ReapE2B() {
	mine := fmt.Sprintf(" %d ", os.Getpid())
	paths, _ := filepath.Glob("/proc/[0-9]*/stat")
	for _, path := range paths {
		stat, _ := os.ReadFile(path) // it may have gone
		pid, rest, named := strings.Cut(string(stat), " ("+confine.E2B.String()+") ")
		if number, err := strconv.Atoi(pid); named && err == nil && strings.HasPrefix(rest[1:], mine) {
			child, _ := os.FindProcess(number) // it never fails on Linux
			go func() { _, _ = child.Wait() }()
		}
	}
}
