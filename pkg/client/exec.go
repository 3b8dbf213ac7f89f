package client

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"sync"
	"syscall"

	"github.com/weirproject/weir/pkg/api"
)

// Streams are a command's standard streams. A nil Stdin is empty, and a nil
// writer discards.
type Streams struct {
	Stdin          io.Reader
	Stdout, Stderr io.Writer
}

// Process is a command that runs in a sandbox.
type Process struct {
	client  *Client
	sandbox string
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
	p := &Process{client: c, sandbox: id, window: make(chan struct{}, api.StdinWindow), done: make(chan struct{})}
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
func (p *Process) connect(cmd api.GuestCommand, expected bool) (conn io.ReadWriteCloser, err error) {
	outage := outage{report: p.client.onOutage}
	err = persist(p.ctx, p.client.reconnect, expected, outage.begin, func() error {
		conn, err = p.dial(cmd)
		return err
	})
	outage.end(err == nil)
	return conn, err
}

// dial makes one connection to the command, and starts to send on it.
func (p *Process) dial(cmd api.GuestCommand) (io.ReadWriteCloser, error) {
	header := http.Header{"Connection": {"Upgrade"}, "Upgrade": {api.ExecProtocol}}
	resp, err := p.client.sendJSON(p.ctx, http.MethodPost, route("sandboxes", p.sandbox, "exec"), header, api.ExecRequest{GuestCommand: cmd, Attach: p.attach})
	if p.attach != nil && !unreachable(err) {
		p.attach.Attempt++
	}
	if err != nil {
		return nil, err
	}
	conn, ok := resp.Body.(io.ReadWriteCloser)
	if !ok || resp.StatusCode != http.StatusSwitchingProtocols {
		resp.Body.Close()
		return nil, fmt.Errorf("%s answered %s in place of an upgrade", p.client.address, resp.Status)
	}
	received, err := strconv.ParseUint(resp.Header.Get(api.HeaderReceived), 10, 64)
	if err != nil {
		p.attach = nil
	}
	p.use(conn)
	go p.send(conn, received, p.attach != nil)
	return conn, nil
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
			if conn, err = p.connect(api.GuestCommand{}, true); predates(err, "attach") {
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
