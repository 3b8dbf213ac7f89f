package e2b

import (
	"context"
	"errors"
	"net"
	"net/http"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/weirproject/weir/pkg/api"
)

// MaxConnections is how many the server is to be given at once.
const MaxConnections = 2048

// daemonPatience is how long a request waits for a daemon that is being restarted.
const daemonPatience = time.Minute

// Settings are all that the server knows of the node.
type Settings struct {
	// Templates are by name. With none, "base" is a sandbox with every default.
	Templates map[string]api.SandboxSpec
	// Key makes access tokens, which hold for as long as it is the same.
	Key []byte
}

// NewServer returns a server that does not listen yet, and reaches the daemon at a socket's path.
func NewServer(s Settings, socket string, log hclog.Logger) (*http.Server, error) {
	handler, err := newServer(s, func(ctx context.Context) (net.Conn, error) { return dial(ctx, socket) }, log)
	protocols := &http.Protocols{}
	protocols.SetHTTP1(true)
	protocols.SetHTTP2(true)
	protocols.SetUnencryptedHTTP2(true)
	return &http.Server{
		Handler: handler, Protocols: protocols, MaxHeaderBytes: maxHeader, ReadHeaderTimeout: readTimeout, IdleTimeout: idleTimeout,
		ErrorLog: log.StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Debug}),
	}, err
}

func dial(ctx context.Context, socket string) (net.Conn, error) {
	for deadline := time.Now().Add(daemonPatience); ; time.Sleep(50 * time.Millisecond) {
		conn, err := (&net.Dialer{}).DialContext(ctx, "unix", socket)
		away := errors.Is(err, syscall.ENOENT) || errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.EAGAIN) || errors.Is(err, syscall.EACCES)
		if !away || time.Now().After(deadline) {
			return conn, err
		}
	}
}
