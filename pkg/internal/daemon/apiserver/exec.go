package apiserver

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/daemon/node"
	"github.com/weirproject/weir/pkg/internal/host/initclient"
)

func init() {
	routes = append(routes, route{
		method: "POST", path: "/v1/sandboxes/{id}/exec", name: "Exec",
		summary: "Run a command, on a connection upgraded to " + api.ExecProtocol,
		in:      bodyType[api.GuestCommand](), status: http.StatusSwitchingProtocols, serve: serveExec,
	})
}

// execConn is the daemon's end of an upgraded connection.
type execConn struct {
	// ready is closed once conn is set. A command's output may come before that.
	ready chan struct{}
	stdin chan []byte

	mu   sync.Mutex
	conn io.Writer
}

func serveExec(c *call) error {
	if !strings.EqualFold(c.r.Header.Get("Upgrade"), api.ExecProtocol) {
		return failure(http.StatusBadRequest, "this route needs the header Upgrade: %s", api.ExecProtocol)
	}
	var cmd api.GuestCommand
	if err := c.decode(&cmd, api.MaxGuestRequest); err != nil {
		return err
	}
	ctx, hangUp := context.WithCancel(c.ctx)
	defer hangUp()
	e := &execConn{ready: make(chan struct{}), stdin: make(chan []byte, api.StdinWindow+1), conn: io.Discard}
	ready := sync.OnceFunc(func() { close(e.ready) })
	defer ready()
	stdin, feed := io.Pipe()
	defer stdin.Close()

	// The command starts before the upgrade, so that a failure is an ordinary reply.
	p, err := c.node.Exec(ctx, c.actor, c.id(), cmd, initclient.Streams{
		Stdin: stdin, Stdout: execOutput{e, api.FrameStdout}, Stderr: execOutput{e, api.FrameStderr},
	})
	if err != nil {
		return err
	}
	conn, buffered, err := http.NewResponseController(c).Hijack()
	if err != nil {
		return err
	}
	defer conn.Close()
	// A client that has stopped reading must not keep the daemon from stopping.
	defer context.AfterFunc(ctx, func() { _ = conn.SetWriteDeadline(time.Now().Add(time.Second)) })()
	_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: "+api.ExecProtocol+"\r\n\r\n")
	e.conn = conn
	ready()

	go e.feed(ctx, feed)
	go func() {
		e.receive(buffered, p)
		hangUp()
	}()
	if exit, err := p.Wait(); err != nil {
		if cause := context.Cause(c.ctx); cause != nil {
			err = cause
		}
		e.message(api.FrameReply, api.GuestReply{Version: api.GuestProtocol, Error: err.Error()})
	} else {
		e.message(api.FrameExit, exit)
	}
	// Closing a TCP connection with input unread would reset it, and lose the exit.
	select {
	case <-ctx.Done():
	case <-time.After(readTimeout):
	}
	return nil
}

// receive reads the client's frames until it leaves or breaks the protocol.
func (e *execConn) receive(r io.Reader, p *node.Process) {
	for {
		kind, payload, err := api.ReadFrame(r, api.MaxFrame)
		if err != nil {
			return
		}
		switch kind {
		case api.FrameStdin:
			select {
			case e.stdin <- payload:
			default:
				err = errors.New("input past the window")
			}
		case api.FrameSignal:
			var sig syscall.Signal
			if err = json.Unmarshal(payload, &sig); err == nil {
				_ = p.Signal(sig) // the command may have just ended
			}
		case api.FrameResize:
			var size api.GuestWindow
			if err = json.Unmarshal(payload, &size); err == nil {
				_ = p.Resize(size)
			}
		default:
			return
		}
		if err != nil {
			return
		}
	}
}

func (e *execConn) feed(ctx context.Context, stdin io.WriteCloser) {
	defer stdin.Close()
	for {
		select {
		case <-ctx.Done():
			return
		case data := <-e.stdin:
			if len(data) == 0 {
				return
			}
			if _, err := stdin.Write(data); err != nil || e.frame(api.FrameStdinAck, nil) != nil {
				return
			}
		}
	}
}

func (e *execConn) message(kind api.FrameKind, v any) {
	if payload, err := json.Marshal(v); err == nil {
		_ = e.frame(kind, payload) // the client may have left
	}
}

func (e *execConn) frame(kind api.FrameKind, payload []byte) error {
	<-e.ready
	e.mu.Lock()
	defer e.mu.Unlock()
	return api.WriteFrame(e.conn, kind, payload)
}

// execOutput is one of a command's output streams.
type execOutput struct {
	conn *execConn
	kind api.FrameKind
}

func (o execOutput) Write(p []byte) (n int, err error) {
	for n < len(p) {
		piece := p[n:min(len(p), n+api.MaxFrame)]
		if err := o.conn.frame(o.kind, piece); err != nil {
			return n, err
		}
		n += len(piece)
	}
	return n, nil
}
