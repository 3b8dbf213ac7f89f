package apiserver

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"sync"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/net/netutil"

	"github.com/weirproject/weir/pkg/internal/base/confine"
	"github.com/weirproject/weir/pkg/internal/base/rpc"
	"github.com/weirproject/weir/pkg/internal/daemon/e2b"
)

// RunE2B is the main function of the E2B process. It returns when the daemon has gone, and its requests have ended.
func RunE2B() error {
	files, err := confine.E2B.Enter()
	if err != nil {
		return err
	}
	if len(files) != 2 {
		return errors.New("the E2B process was not given its sockets")
	}
	socket, err := unixConn(files[0])
	if err != nil {
		return err
	}
	l, err := net.FileListener(files[1])
	if err = errors.Join(err, files[1].Close()); err != nil {
		return err
	}
	l = netutil.LimitListener(l, e2b.MaxConnections)
	stopAccepting := sync.OnceValue(l.Close)

	started, handlers := make(chan e2bSettings, 1), rpc.Handlers{}
	startE2B.Handle(handlers, func(_ context.Context, s e2bSettings) (rpc.None, error) { started <- s; return rpc.None{}, nil })
	drainE2B.Handle(handlers, func(_ context.Context, n rpc.None) (rpc.None, error) { return n, stopAccepting() })
	daemon := rpc.New(socket, rpc.Options{Handlers: handlers})
	var s e2bSettings
	select {
	case s = <-started:
	case <-daemon.Done():
		return nil
	}
	go func() { <-daemon.Done(); _ = stopAccepting() }()

	server, err := e2b.NewServer(s.Settings, "/"+e2bSocket, hclog.New(&hclog.LoggerOptions{Name: confine.E2B.String(), Level: s.LogLevel}))
	if err != nil {
		return err
	}
	activity := newActivity()
	server.Handler = activity.closing(server.Handler)
	if server.ConnState = activity.track; s.TLS {
		certificate := &certificateCache{load: func() (tls.Certificate, error) { return certificateFrom(daemon) }}
		server.TLSConfig = &tls.Config{GetCertificate: certificate.get, MinVersion: tls.VersionTLS12}
		err = server.ServeTLS(l, "", "")
	} else {
		err = server.Serve(l)
	}
	if !errors.Is(err, net.ErrClosed) {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), s.Linger)
	defer cancel()
	_ = activity.awaitQuiet(ctx)
	_ = server.Shutdown(ctx) // what is left ends with the process
	<-daemon.Done()
	return nil
}
