package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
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
	conn io.ReadWriteCloser
	// window holds a token for each piece of input that is not yet acknowledged.
	window chan struct{}

	writing sync.Mutex

	done chan struct{}
	exit api.ExecExit
	err  error
}

// Exec starts a command, first waking the sandbox if it sleeps. If ctx ends,
// the command gets SIGHUP.
func (c *Client) Exec(ctx context.Context, id string, cmd api.GuestCommand, streams Streams) (*Process, error) {
	header := http.Header{"Connection": {"Upgrade"}, "Upgrade": {api.ExecProtocol}}
	resp, err := c.sendJSON(ctx, http.MethodPost, route("sandboxes", id, "exec"), header, cmd)
	if err != nil {
		return nil, err
	}
	conn, ok := resp.Body.(io.ReadWriteCloser)
	if !ok || resp.StatusCode != http.StatusSwitchingProtocols {
		resp.Body.Close()
		return nil, fmt.Errorf("%s answered %s in place of an upgrade", c.address, resp.Status)
	}
	p := &Process{conn: conn, window: make(chan struct{}, api.StdinWindow), done: make(chan struct{})}
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	go p.feed(streams.Stdin)
	go func() {
		p.err = p.receive(streams)
		if !stop() && p.err != nil {
			p.err = context.Cause(ctx)
		}
		conn.Close()
		close(p.done)
	}()
	return p, nil
}

// Signal sends the command a signal.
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
// command ran. Its texts may come from the guest.
func (p *Process) Refusals() api.Refusals {
	<-p.done
	return p.exit.Refused
}

func (p *Process) message(kind api.FrameKind, v any) error {
	payload, err := json.Marshal(v)
	if err != nil {
		return err
	}
	return p.frame(kind, payload)
}

func (p *Process) frame(kind api.FrameKind, payload []byte) error {
	p.writing.Lock()
	defer p.writing.Unlock()
	return api.WriteFrame(p.conn, kind, payload)
}

// feed sends input no faster than the command takes it. A failure to send
// shows in receive.
func (p *Process) feed(stdin io.Reader) {
	defer func() { _ = p.frame(api.FrameStdin, nil) }()
	if stdin == nil {
		return
	}
	buf := make([]byte, api.MaxFrame)
	for {
		n, err := stdin.Read(buf)
		if n > 0 {
			select {
			case p.window <- struct{}{}:
			case <-p.done:
				return
			}
			if p.frame(api.FrameStdin, buf[:n]) != nil {
				return
			}
		}
		if err != nil {
			return
		}
	}
}

func (p *Process) receive(streams Streams) error {
	outputs := map[api.FrameKind]io.Writer{api.FrameStdout: streams.Stdout, api.FrameStderr: streams.Stderr}
	for {
		kind, payload, err := api.ReadFrame(p.conn, api.MaxFrame)
		if err != nil {
			return fmt.Errorf("lost the daemon while the command ran: %w", err)
		}
		switch kind {
		case api.FrameStdout, api.FrameStderr:
			if w := outputs[kind]; w != nil {
				if _, err := w.Write(payload); err != nil {
					return err
				}
			}
		case api.FrameStdinAck:
			select {
			case <-p.window:
			default:
			}
		case api.FrameExit:
			return json.Unmarshal(payload, &p.exit)
		case api.FrameReply:
			var reply api.GuestReply
			if err := json.Unmarshal(payload, &reply); err != nil {
				return err
			}
			return errors.New(reply.Error)
		}
	}
}
