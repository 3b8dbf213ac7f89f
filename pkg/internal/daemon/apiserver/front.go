package apiserver

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"reflect"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/prometheus/common/expfmt"
	"golang.org/x/net/netutil"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/confine"
	"github.com/weirproject/weir/pkg/internal/base/rpc"
	"github.com/weirproject/weir/pkg/internal/daemon/token"
)

// MaxTCPConns bounds the connections on a TCP address.
const MaxTCPConns = 512

// front is the confined process that reads what TCP clients send. It has the
// daemon's routes and no node: each call that passes its checks is rewritten
// and handed to the daemon, and the reply copied back.
type front struct {
	server *Server
	daemon *rpc.Conn
	// linked is closed once daemon is set.
	linked    chan struct{}
	sockets   []*os.File
	listeners []net.Listener
	stopped   chan struct{}
	// relaying counts the replies under way, upgraded connections too.
	relaying atomic.Int64
}

// RunFront is the main function of the front process. It returns when the daemon has gone.
func RunFront() error {
	files, err := confine.Front.Enter()
	if err != nil {
		return err
	}
	if len(files) == 0 {
		return errors.New("the front was given no socket")
	}
	socket, err := unixConn(files[0])
	if err != nil {
		return err
	}
	f := &front{linked: make(chan struct{}), sockets: files[1:], stopped: make(chan struct{}, len(files))}
	handlers := rpc.Handlers{}
	startFront.Handle(handlers, f.start)
	drainFront.Handle(handlers, f.drain)
	finishFront.Handle(handlers, f.finish)
	pingFront.Handle(handlers, func(_ context.Context, n rpc.None) (rpc.None, error) { return n, nil })
	f.daemon = rpc.New(socket, rpc.Options{Handlers: handlers, TakeFiles: true})
	close(f.linked)
	<-f.daemon.Done()
	return nil
}

func (f *front) start(_ context.Context, s frontSettings) (n rpc.None, err error) {
	<-f.linked
	log := hclog.New(&hclog.LoggerOptions{Name: confine.Front.String(), Level: s.LogLevel})
	f.server = newServer(log, f.admit)
	if s.Console {
		f.server.serveConsole()
	}
	for i, socket := range f.sockets {
		l, err := net.FileListener(socket)
		if err = errors.Join(err, socket.Close()); err != nil {
			return n, err
		}
		server := f.server.monitoring
		if l = netutil.LimitListener(l, MaxTCPConns); i == 0 && s.API {
			// HTTP/2 has no upgrade, which exec needs.
			certificate := &certificateCache{load: func() (tls.Certificate, error) { return certificateFrom(f.daemon) }}
			server, l = f.server.http, tls.NewListener(l, &tls.Config{GetCertificate: certificate.get, MinVersion: tls.VersionTLS12, NextProtos: []string{"http/1.1"}})
		}
		f.listeners = append(f.listeners, l)
		go func() {
			if err := server.Serve(l); !errors.Is(err, net.ErrClosed) && !errors.Is(err, http.ErrServerClosed) {
				log.Error("cannot accept connections", "error", err)
				f.daemon.Close() // the daemon starts another front
			}
			f.stopped <- struct{}{}
		}()
	}
	return n, nil
}

func (f *front) stopAccepting() {
	for _, l := range f.listeners {
		_ = l.Close() // the daemon's copy stays open
	}
	for range f.listeners {
		<-f.stopped // its last connection is now listed
	}
	f.listeners = nil
}

func (f *front) drain(ctx context.Context, n rpc.None) (rpc.None, error) {
	f.stopAccepting()
	return n, f.server.Drain(ctx)
}

// finish returns when the replies that the daemon has ended have gone out.
func (f *front) finish(ctx context.Context, n rpc.None) (rpc.None, error) {
	f.stopAccepting()
	for f.relaying.Load() > 0 && ctx.Err() == nil {
		time.Sleep(5 * time.Millisecond)
	}
	f.server.Close()
	return n, nil
}

// admit has the caller checked before it reads the body.
func (f *front) admit(c *call, r route) error {
	who := frontCaller{Route: r.name, Monitoring: c.r.TLS == nil}
	if r.open {
		c.limitStranger()
	} else {
		secret, err := bearer(c.r)
		if err != nil {
			return err
		}
		who.Token = token.DigestOf(secret)
		if answer, err := checkCaller.Call(c.ctx, f.daemon, who); err != nil || answer.Problem != nil {
			return answer.failure(err)
		}
	}
	if r.name == "" {
		return r.serve(c) // there is no such route
	}
	request, body, err := normalise(c, r)
	if err != nil {
		return err
	}
	request.frontCaller = who
	f.relaying.Add(1)
	defer f.relaying.Add(-1)
	answer, err := openCall.Call(c.ctx, f.daemon, request)
	if err != nil || answer.Problem != nil {
		return answer.failure(err)
	}
	conn, err := unixConn(answer.Files[0])
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(c.ctx, func() { _ = conn.Close() })()
	_, _ = conn.Write(body) // if the daemon has stopped reading, its reply says why
	if r.inMedia == bytesMedia {
		if err := relayUpload(c, conn); err != nil {
			return err
		}
	}
	return relayReply(c, conn)
}

// relayUpload passes on a body of raw bytes, in chunks of the front's own. Without the last, the daemon writes nothing.
func relayUpload(c *call, daemon io.Writer) error {
	chunks := httputil.NewChunkedWriter(daemon)
	_, err := io.Copy(chunks, upload{c})
	if _, unread := errors.AsType[*api.Error](err); unread {
		return err
	} else if err == nil && chunks.Close() == nil {
		_, _ = io.WriteString(daemon, "\r\n")
	}
	return nil // if the daemon has stopped reading, its reply says why
}

// normalise keeps only what the route declares. The body is encoded anew from
// the value that it was decoded into.
func normalise(c *call, r route) (request frontCall, body []byte, err error) {
	request.Query, request.Path, request.Headers = url.Values{}, map[string]string{}, map[string]string{}
	for name, values := range c.r.URL.Query() {
		if _, declared := r.query[name]; declared {
			request.Query[name] = values
		}
	}
	for _, match := range wildcard.FindAllStringSubmatch(r.path, -1) {
		request.Path[match[1]] = c.r.PathValue(match[1])
	}
	for name := range r.headers {
		if values := c.r.Header.Values(name); values != nil {
			request.Headers[name] = values[0]
		}
	}
	if r.otherOut[linesMedia] != nil && c.wantsLines() {
		request.Accept = linesMedia
	}
	if r.monitoring {
		request.Accept = string(expfmt.NegotiateAccept(c.r.Header, expfmt.DefaultAcceptedFormats()...))
	}
	request.Upgrade = r.status == http.StatusSwitchingProtocols && strings.EqualFold(c.r.Header.Get("Upgrade"), api.ExecProtocol)
	if r.in == nil && r.inMedia == "" || r.inMedia == bytesMedia {
		return request, nil, nil
	}
	var message json.RawMessage
	var value any = &message
	if r.in != nil {
		value = reflect.New(r.in).Interface()
	}
	if err := c.decode(value, r.bodyLimit()); err != nil || r.in == nil && message == nil {
		return request, nil, err
	}
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	err = encoder.Encode(value)
	body = bytes.TrimSpace(encoded.Bytes())
	request.Length = int64(len(body))
	return request, body, err
}

// relayReply copies the daemon's reply. One that breaks off is an error, and so breaks off here too.
func relayReply(c *call, conn net.Conn) error {
	in := bufio.NewReader(conn)
	reply, err := http.ReadResponse(in, nil)
	if err != nil {
		return errDaemonGone
	}
	if reply.StatusCode == http.StatusSwitchingProtocols {
		return relayUpgraded(c, reply, in, conn)
	}
	reply.Header.Del("Connection")
	maps.Copy(c.Header(), reply.Header)
	c.WriteHeader(reply.StatusCode)
	var out io.Writer = c
	if reply.ContentLength < 0 {
		out = unbuffered{c}
		_ = http.NewResponseController(c).Flush() // if the client has left, c.ctx ends
	}
	_, err = io.Copy(out, reply.Body)
	return err
}

// relayUpgraded passes on only whole frames of the client's.
func relayUpgraded(c *call, reply *http.Response, fromDaemon io.Reader, daemon net.Conn) error {
	client, buffered, err := http.NewResponseController(c).Hijack()
	if err != nil {
		return err
	}
	defer client.Close()
	var head bytes.Buffer
	fmt.Fprintf(&head, "HTTP/1.1 %s\r\n", reply.Status)
	_ = reply.Header.Write(&head)
	head.WriteString("\r\n")
	go func() {
		for {
			kind, payload, err := api.ReadFrame(buffered, api.MaxFrame)
			if err != nil {
				_ = daemon.Close()
				return
			}
			_ = api.WriteFrame(daemon, kind, payload) // the daemon's last frames may still be on their way
		}
	}()
	_, _ = io.Copy(client, io.MultiReader(&head, fromDaemon)) // either side may leave
	return nil
}
