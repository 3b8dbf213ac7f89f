package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/weirproject/weir/pkg/api"
)

// Streams are a command's standard streams. A nil Stdin is empty, and a nil
// writer discards.
type Streams struct {
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// OnExpiry, if set, is warned as the end of the sandbox's time to live comes near.
	OnExpiry func(api.Expiry)
	// OnCut, if set, is told where a joined command's output has bytes missing.
	OnCut func(bytes uint64)
}

// Process is a command that runs in a sandbox.
type Process struct {
	client  *Client
	sandbox string
	// id is set by the first connection.
	id       atomic.Int64
	onExpiry func(api.Expiry)
	// attach is nil if the command ends with its connection.
	attach *api.GuestAttachment
	// ctx ends, with the reason, when the process is done or is given up.
	ctx context.Context
	end context.CancelCauseFunc
	// window holds a token for each piece of input that is not yet acknowledged.
	window chan struct{}

	mu      sync.Mutex
	changed sync.Cond
	conn    io.ReadWriteCloser
	// input holds what the command is not known to have, and output what has not been written.
	input, output queue
	// written counts the command's frames that it may forget.
	written uint64

	done chan struct{}
	exit api.ExecExit
	err  error
}

// Exec starts a command, first waking the sandbox if it sleeps. If ctx ends, the
// command gets SIGHUP. If the daemon goes away and is back within Options.Reconnect,
// the command carries on, and none of its input or output is lost or repeated.
func (c *Client) Exec(ctx context.Context, id string, cmd api.GuestCommand, streams Streams) (*Process, error) {
	return c.exec(ctx, id, api.ExecRequest{GuestCommand: cmd}, streams)
}

// Join is Exec for a command that is there already. Its kept output comes first. It does not
// wait for this client to read, and neither the end of ctx nor that of Stdin reaches it.
// If it has a terminal and size is not nil, it is resized and so made to redraw.
func (c *Client) Join(ctx context.Context, id string, command int, size *api.GuestWindow, streams Streams) (*Process, error) {
	return c.exec(ctx, id, api.ExecRequest{Join: command, GuestCommand: api.GuestCommand{Terminal: size}}, streams)
}

func (c *Client) exec(ctx context.Context, id string, cmd api.ExecRequest, streams Streams) (*Process, error) {
	p := &Process{client: c, sandbox: id, onExpiry: streams.OnExpiry, window: make(chan struct{}, api.StdinWindow), done: make(chan struct{})}
	p.changed.L = &p.mu
	p.ctx, p.end = context.WithCancelCause(ctx)
	context.AfterFunc(p.ctx, func() { p.use(nil) })
	if c.reconnect > 0 {
		p.attach = &api.GuestAttachment{Key: rand.Text(), Attempt: 1, Reconnect: api.Duration(c.reconnect)}
	}
	conn, err := p.connect(cmd, c.patienceFor(id) > 0)
	if predates(err, "attach") {
		p.attach = nil
		conn, err = p.dial(cmd)
	}
	if err != nil {
		p.end(err)
		return nil, err
	}
	go p.feed(streams.Stdin)
	go p.follow(conn)
	go func() {
		defer close(p.done)
		p.err = p.write(streams)
		p.end(errEnded)
		p.use(nil)
	}()
	return p, nil
}

var errEnded = errors.New("the command has ended")

// ID is the command's id in its sandbox. It is zero if the sandbox or the daemon is too old to give one.
func (p *Process) ID() int { return int(p.id.Load()) }

// Detach leaves the command running. Wait then returns an exit that is Detached.
func (p *Process) Detach() error {
	if p.ID() == 0 {
		return errors.New("the sandbox or the daemon is from an earlier release, which cannot detach a command")
	}
	return p.enqueue(frame{kind: api.FrameDetach})
}

// Signal sends the command a signal. While the daemon is away, it is kept until that is back.
func (p *Process) Signal(sig syscall.Signal) error { return p.message(api.FrameSignal, int(sig)) }

// Resize changes the size of the command's terminal.
func (p *Process) Resize(size api.GuestWindow) error { return p.message(api.FrameResize, size) }

// Wait returns when the command has ended and all its output is written. It
// does not wait for a Read of Stdin that is under way.
func (p *Process) Wait() (api.GuestExit, error) {
	<-p.done
	return p.exit.GuestExit, p.err
}

// Refusals waits as Wait does, and returns what the sandbox was refused while the
// command ran, since the last reconnection. Its texts may come from the guest.
func (p *Process) Refusals() api.Refusals {
	<-p.done
	return p.exit.Refused
}

// connect dials until the daemon answers.
func (p *Process) connect(cmd api.ExecRequest, expected bool) (conn io.ReadWriteCloser, err error) {
	outage := outage{report: p.client.onOutage}
	err = persist(p.ctx, p.client.reconnect, expected, outage.begin, func() error {
		conn, err = p.dial(cmd)
		return err
	})
	outage.end(err == nil)
	return conn, err
}

// dial makes one connection to the command, and starts to send on it.
func (p *Process) dial(req api.ExecRequest) (io.ReadWriteCloser, error) {
	path := route("sandboxes", p.sandbox, "exec")
	if p.onExpiry != nil {
		path += "?expiry=true"
	}
	req.Attach = p.attach
	conn, header, err := p.client.upgrade(p.ctx, path, req)
	if p.attach != nil && !unreachable(err) {
		p.attach.Attempt++
	}
	if err != nil {
		return nil, err
	}
	// A name or a prefix might mean another sandbox by the next connection.
	p.sandbox = cmp.Or(header.Get(api.HeaderSandbox), p.sandbox)
	id, _ := strconv.ParseInt(header.Get(api.HeaderCommand), 10, 64) // zero if there is none
	p.id.Store(id)
	received, err := strconv.ParseUint(header.Get(api.HeaderReceived), 10, 64)
	if err != nil {
		p.attach = nil
	}
	p.use(conn)
	go p.send(conn, received, p.attach != nil)
	return conn, nil
}

// upgrade makes a request whose connection then carries frames.
func (c *Client) upgrade(ctx context.Context, path string, in any) (io.ReadWriteCloser, http.Header, error) {
	resp, err := c.sendJSON(ctx, http.MethodPost, path, http.Header{"Connection": {"Upgrade"}, "Upgrade": {api.ExecProtocol}}, in)
	if err != nil {
		return nil, nil, err
	}
	conn, ok := resp.Body.(io.ReadWriteCloser)
	if !ok || resp.StatusCode != http.StatusSwitchingProtocols {
		resp.Body.Close()
		return nil, nil, fmt.Errorf("%s answered %s in place of an upgrade", c.address, resp.Status)
	}
	return conn, resp.Header, nil
}

// use closes the connection that there was, and makes conn the current one, unless the process is done.
func (p *Process) use(conn io.ReadWriteCloser) {
	p.mu.Lock()
	old := p.conn
	if p.conn = conn; conn != nil && p.ctx.Err() != nil {
		old, p.conn = conn, nil
	}
	p.changed.Broadcast()
	p.mu.Unlock()
	if old != nil {
		old.Close()
	}
}

// follow reads one connection after another. It does not wait for the output to be
// written, so it reconnects in time even while nobody reads that.
func (p *Process) follow(conn io.ReadWriteCloser) {
	var err error
	for err == nil {
		err = p.receive(conn)
		p.use(nil)
		switch {
		case err == nil:
			return
		case p.attach == nil || p.ctx.Err() != nil || !errors.Is(err, errConnection):
		default:
			if conn, err = p.connect(api.ExecRequest{}, true); predates(err, "attach") {
				err = errors.New("lost the daemon while the command ran, and the one that came back is too old to reattach to it")
			}
		}
	}
	// The error takes its place after the output that came before it.
	p.mu.Lock()
	defer p.mu.Unlock()
	p.output.push(frame{err: err})
	p.changed.Broadcast()
}

func (p *Process) message(kind api.FrameKind, v any) error {
	payload, err := json.Marshal(v)
	if err != nil {
		return err
	}
	return p.enqueue(frame{kind: kind, payload: payload})
}
