package client

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http/httptrace"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weirproject/weir/pkg/api"
)

// frameHead is the length of a frame's kind and size.
const frameHead = 5

// Forward connects to a TCP port of the guest itself, on its loopback or its own address, first
// waking the sandbox if it sleeps. It waits for a daemon that is away, for Options.Reconnect.
// The connection outlives ctx, but not the daemon. It has CloseWrite and SetLinger, as a net.TCPConn does.
func (c *Client) Forward(ctx context.Context, id string, port uint16) (net.Conn, error) {
	t := &tunnel{}
	traced := httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) { t.Conn = info.Conn }})
	outage := outage{report: c.onOutage}
	err := persist(ctx, c.reconnect, true, outage.begin, func() error {
		body, _, err := c.upgrade(traced, route("sandboxes", id, "forward"), api.ForwardRequest{Port: port})
		t.in = bufio.NewReader(body)
		return err
	})
	if outage.end(err == nil); err != nil {
		return nil, err
	}
	return t, nil
}

// tunnel is a byte stream over the frames of an api.ForwardRequest. Its deadlines and
// addresses are those of the connection to the daemon.
type tunnel struct {
	net.Conn

	reading sync.Mutex
	in      *bufio.Reader
	// unread is what is left of the current frame.
	unread  int
	readErr error

	writing  sync.Mutex
	writeErr error
	reset    atomic.Bool
}

// Read can go on after a timeout.
func (t *tunnel) Read(p []byte) (n int, err error) {
	t.reading.Lock()
	defer t.reading.Unlock()
	if err = t.readErr; err == nil && t.unread == 0 {
		err = t.nextFrame()
	}
	if err == nil {
		n, err = t.in.Read(p[:min(len(p), t.unread)])
		t.unread, err = t.unread-n, lostTunnel(err)
	}
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		t.readErr = err
	}
	return n, err
}

func (t *tunnel) nextFrame() error {
	head, err := t.in.Peek(frameHead)
	if err != nil {
		return lostTunnel(err)
	}
	if api.FrameKind(head[0]) != api.FrameStdout {
		_, payload, err := api.ReadFrame(t.in, api.MaxFrame)
		if err != nil {
			return errTunnelLost
		}
		return failureOf(payload)
	}
	t.unread = int(binary.BigEndian.Uint32(head[1:]))
	if _, _ = t.in.Discard(frameHead); t.unread == 0 {
		return io.EOF
	}
	return nil
}

var errTunnelLost = fmt.Errorf("lost the daemon while the connection was open: %w", io.ErrUnexpectedEOF)

// lostTunnel keeps the daemon's end from passing for the server's.
func lostTunnel(err error) error {
	if err == io.EOF {
		return errTunnelLost
	}
	return err
}

// Write cannot go on after a timeout, as with TLS.
func (t *tunnel) Write(p []byte) (n int, _ error) {
	t.writing.Lock()
	defer t.writing.Unlock()
	for n < len(p) && t.writeErr == nil {
		piece := p[n:min(len(p), n+api.MaxFrame)]
		if t.writeErr = api.WriteFrame(t.Conn, api.FrameStdin, piece); t.writeErr == nil {
			n += len(piece)
		}
	}
	return n, t.writeErr
}

// CloseWrite tells the server that no more will come.
func (t *tunnel) CloseWrite() error {
	t.writing.Lock()
	defer t.writing.Unlock()
	return t.endWrites()
}

func (t *tunnel) endWrites() error {
	if t.writeErr != nil {
		return t.writeErr
	}
	t.writeErr = net.ErrClosed
	return api.WriteFrame(t.Conn, api.FrameStdin, nil)
}

// SetLinger, with 0, has Close reset the connection, as for a net.TCPConn.
func (t *tunnel) SetLinger(seconds int) error {
	t.reset.Store(seconds == 0)
	return nil
}

// Close ends the connection. The server sees a reset if a Write was under way, or had failed.
func (t *tunnel) Close() error {
	if !t.reset.Load() && t.writing.TryLock() {
		_ = t.SetWriteDeadline(time.Now().Add(time.Second))
		_ = t.endWrites()
		t.writing.Unlock()
	}
	return t.Conn.Close()
}
