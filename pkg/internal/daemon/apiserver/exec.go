package apiserver

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/daemon/node"
)

// inputBacklog is how many of a client's frames wait for a guest that is not
// reading, as a paused one. Until it is full, the client's leaving is seen at once.
const inputBacklog = 8 * api.StdinWindow

func init() {
	routes = append(routes, route{
		method: "POST", path: "/v1/sandboxes/{id}/exec", name: "Exec", scope: ownSandbox,
		summary: "Run a command, on a connection upgraded to " + api.ExecProtocol, frames: execFrames,
		details: "Each argument and variable is in base64. With attach, and if the reply has the header " +
			api.HeaderReceived + ", the command outlives the daemon, and a request with the same key reattaches to it. With join, connect to a command that is there already",
		query: map[string]string{"expiry": "true asks for frames that warn of the sandbox's end."},
		in:    bodyType[api.ExecRequest](), status: http.StatusSwitchingProtocols, maxBody: api.MaxGuestRequest, serve: serveExec,
	})
}

// decodeUpgrade is decode for a request that must ask for api.ExecProtocol.
func (c *call) decodeUpgrade(v any, limit int64) error {
	if !strings.EqualFold(c.r.Header.Get("Upgrade"), api.ExecProtocol) {
		return failure(http.StatusBadRequest, "this route needs the header Upgrade: %s", api.ExecProtocol)
	}
	return c.decode(v, limit)
}

// upgrade takes the connection over, until ctx ends. The client's frames come from the reader.
func (c *call) upgrade(ctx context.Context, header http.Header) (net.Conn, io.Reader, error) {
	conn, buffered, err := http.NewResponseController(c).Hijack()
	if err != nil {
		return nil, nil, err
	}
	// A client that has stopped reading must not keep the daemon from stopping.
	context.AfterFunc(ctx, func() { _ = conn.SetWriteDeadline(time.Now().Add(time.Second)) })
	head := bytes.NewBufferString("HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: " + api.ExecProtocol + "\r\n")
	_ = header.Write(head)
	_, _ = io.WriteString(conn, head.String()+"\r\n")
	return conn, buffered, nil
}

// sendFailure ends an upgraded connection's frames with an error. It fails only if the client has left.
func sendFailure(conn io.Writer, err error) {
	_ = api.WriteMessage(conn, api.FrameReply, api.GuestReply{Version: api.GuestProtocol, Error: err.Error(), Hint: hint.Of(err)})
}

func serveExec(c *call) error {
	var req api.ExecRequest
	if err := c.decodeUpgrade(&req, api.MaxGuestRequest); err != nil {
		return err
	}
	ctx, leave := context.WithCancel(c.ctx)
	defer leave()

	// The command starts before the upgrade, so that a failure is an ordinary reply.
	p, err := c.node.Exec(ctx, c.actor, c.id(), req)
	if err != nil {
		return err
	}
	defer p.Close(ctx)
	header := http.Header{api.HeaderSandbox: {p.Sandbox()}}
	if p.Reattachable {
		header.Set(api.HeaderReceived, fmt.Sprint(p.Received))
	}
	if p.Command > 0 {
		header.Set(api.HeaderCommand, fmt.Sprint(p.Command))
	}
	conn, buffered, err := c.upgrade(ctx, header)
	if err != nil {
		return err
	}
	defer conn.Close()
	stopWarning := func() {}
	if c.r.URL.Query().Get("expiry") == "true" {
		stopWarning = p.WarnOfExpiry(func(e api.Expiry) { _ = api.WriteMessage(conn, api.FrameExpiry, e) })
	}

	go func() {
		defer leave()
		relayInput(ctx, buffered, p)
	}()
	exit, err := p.Relay(ctx, func(kind api.FrameKind, payload []byte) error {
		err := api.WriteFrame(conn, kind, payload)
		if err != nil {
			leave()
		}
		return err
	})
	stopWarning()
	// These writes fail only if the client has left.
	switch {
	case err == nil:
		_ = api.WriteMessage(conn, api.FrameExit, exit)
	case errors.Is(err, node.ErrStopping) && p.Reattachable:
		return nil // a connection that just ends tells the client to come back
	default:
		if cause := context.Cause(c.ctx); cause != nil {
			err = cause
		}
		sendFailure(conn, err)
	}
	// Closing a TCP connection with input unread would reset it, and lose the exit.
	select {
	case <-ctx.Done():
	case <-time.After(readTimeout):
	}
	return nil
}

// relayInput passes the client's frames on until it leaves or breaks the protocol.
func relayInput(ctx context.Context, r io.Reader, p *node.Process) {
	type frame struct {
		kind    api.FrameKind
		payload []byte
	}
	backlog := make(chan frame, inputBacklog)
	defer close(backlog)
	go func() {
		for f := range backlog {
			_ = p.Send(f.kind, f.payload) // Relay reports a lost guest
		}
	}()
	for {
		kind, payload, err := api.ReadFrame(r, api.MaxFrame)
		known := kind == api.FrameStdin || kind == api.FrameSignal || kind == api.FrameResize ||
			kind == api.FrameReceived && p.Reattachable || kind == api.FrameDetach && p.Command > 0
		if err != nil || !known {
			return
		}
		select {
		case backlog <- frame{kind, payload}:
		case <-ctx.Done():
			return
		}
	}
}
