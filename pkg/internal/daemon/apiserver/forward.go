package apiserver

import (
	"io"
	"net"
	"net/http"
	"time"

	"github.com/weirproject/weir/pkg/api"
)

func init() {
	routes = append(routes, route{
		method: "POST", path: "/v1/sandboxes/{id}/forward", name: "Forward", scope: ownSandbox,
		summary: "Connect to a TCP port of the guest itself, on a connection upgraded to " + api.ExecProtocol, frames: forwardFrames,
		in: bodyType[api.ForwardRequest](), status: http.StatusSwitchingProtocols, serve: serveForward,
	})
}

func serveForward(c *call) error {
	var req api.ForwardRequest
	if err := c.decodeUpgrade(&req, api.MaxControlBody); err != nil {
		return err
	}
	var conn net.Conn
	err := c.node.Forward(c.ctx, c.actor, c.id(), req.Port, func() (from io.Reader, _ io.Writer, err error) {
		conn, from, err = c.upgrade(c.ctx, nil)
		return from, conn, err
	})
	if conn == nil {
		return err
	}
	defer conn.Close()
	if err != nil {
		sendFailure(conn, err)
		// Closing a TCP connection with input unread would reset it, and lose the server's last bytes.
		select {
		case <-c.ctx.Done():
		case <-time.After(time.Second):
		}
	}
	return nil
}
