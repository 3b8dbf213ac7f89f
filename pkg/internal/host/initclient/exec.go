package initclient

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"syscall"

	"github.com/weirproject/weir/pkg/api"
)

// ErrLost means that the guest went away before a command had ended.
var ErrLost = errors.New("the sandbox went away while the command was running")

// Streams are a command's streams. A nil Stdin is empty, and a nil output is
// dropped. With a terminal, all output goes to Stdout.
type Streams struct {
	Stdin          io.Reader
	Stdout, Stderr io.Writer
}

// Process is a command that runs in a guest.
type Process struct {
	sending sync.Mutex
	conn    net.Conn

	// unacknowledged holds a token for each frame of input that is on its way.
	unacknowledged chan struct{}

	done chan struct{}
	exit api.GuestExit
	err  error
}

// Exec starts a command. If ctx ends first, the command gets SIGHUP. A read of
// Stdin may still be pending after Wait has returned.
func (c *Client) Exec(ctx context.Context, cmd api.GuestCommand, streams Streams) (*Process, error) {
	conn, _, err := c.open(ctx, api.GuestRequest{Op: api.GuestExec, Command: &cmd})
	if err != nil {
		return nil, err
	}
	p := &Process{conn: conn, unacknowledged: make(chan struct{}, api.StdinWindow), done: make(chan struct{})}
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	// A terminal without input stays open, as one that nobody types at does.
	if streams.Stdin != nil || cmd.Terminal == nil {
		go p.feed(streams.Stdin)
	}
	go func() {
		defer close(p.done)
		defer conn.Close()
		p.exit, p.err = p.receive(streams)
		if !stop() && p.err != nil {
			p.err = context.Cause(ctx)
		}
	}()
	return p, nil
}

// Wait returns once the command has ended and its output has been written.
func (p *Process) Wait() (api.GuestExit, error) {
	<-p.done
	return p.exit, p.err
}

// Signal sends the command a signal.
func (p *Process) Signal(sig syscall.Signal) error { return p.send(api.FrameSignal, sig) }

// Resize changes the size of the command's terminal.
func (p *Process) Resize(size api.GuestWindow) error { return p.send(api.FrameResize, size) }

func (p *Process) send(kind api.FrameKind, message any) error {
	p.sending.Lock()
	defer p.sending.Unlock()
	if data, ok := message.([]byte); ok {
		return api.WriteFrame(p.conn, kind, data)
	}
	return api.WriteMessage(p.conn, kind, message)
}

func (p *Process) feed(stdin io.Reader) {
	buf := make([]byte, api.MaxFrame)
	for stdin != nil {
		select {
		case p.unacknowledged <- struct{}{}:
		case <-p.done:
			return
		}
		n, err := stdin.Read(buf)
		if n == 0 {
			p.acknowledge()
		} else if p.send(api.FrameStdin, buf[:n]) != nil {
			return
		}
		if err != nil {
			break
		}
	}
	_ = p.send(api.FrameStdin, []byte{}) // receive reports a lost connection
}

func (p *Process) acknowledge() {
	select {
	case <-p.unacknowledged:
	default:
	}
}

func (p *Process) receive(streams Streams) (api.GuestExit, error) {
	outputs := map[api.FrameKind]io.Writer{api.FrameStdout: streams.Stdout, api.FrameStderr: streams.Stderr}
	for {
		kind, payload, err := api.ReadFrame(p.conn, api.MaxFrame)
		if err != nil {
			return api.GuestExit{}, fmt.Errorf("%w (%v)", ErrLost, err)
		}
		switch kind {
		case api.FrameStdinAck:
			p.acknowledge()
		case api.FrameStdout, api.FrameStderr:
			if outputs[kind] == nil || len(payload) == 0 {
				continue
			}
			if _, err := outputs[kind].Write(payload); err != nil {
				return api.GuestExit{}, fmt.Errorf("pass on the command's output: %w", err)
			}
		case api.FrameExit:
			var exit api.GuestExit
			if json.Unmarshal(payload, &exit) != nil || exit.Code < 0 || exit.Code > 255 || exit.Signal < 0 || exit.Signal > 64 {
				return api.GuestExit{}, errors.New("the guest sent a malformed exit status")
			}
			return exit, nil
		default:
			return api.GuestExit{}, fmt.Errorf("the guest sent a message of kind %d, which has no place in a command's output", kind)
		}
	}
}
