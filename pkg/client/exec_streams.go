package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/weirproject/weir/pkg/api"
)

// acknowledgeEvery is how much output is written between two FrameReceived.
const acknowledgeEvery = api.MaxCommandLog / 8

var errConnection = errors.New("lost the daemon while the command ran")

// frame is a frame of either direction, or else the error that ends the output.
type frame struct {
	kind    api.FrameKind
	payload []byte
	err     error
}

// queue holds the frames after the first dropped, and cost is their sum.
type queue struct {
	frames  []frame
	dropped uint64
	cost    int
}

func (q *queue) total() uint64 { return q.dropped + uint64(len(q.frames)) }

func (q *queue) fits(f frame) bool { return q.cost+api.FrameCost(f.payload) <= api.MaxCommandLog }

func (q *queue) push(f frame) {
	q.frames, q.cost = append(q.frames, f), q.cost+api.FrameCost(f.payload)
}

// drop forgets the frames up to number n.
func (q *queue) drop(n uint64) {
	for ; q.dropped < n && len(q.frames) > 0; q.dropped++ {
		q.cost -= api.FrameCost(q.frames[0].payload)
		q.frames[0], q.frames = frame{}, q.frames[1:]
	}
}

// add waits for room in q. The bound holds whatever the guest acknowledges or sends.
func (p *Process) add(q *queue, f frame) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.ctx.Err() == nil && !q.fits(f) {
		p.changed.Wait()
	}
	if p.ctx.Err() == nil {
		q.push(f)
		p.changed.Broadcast()
	}
	return context.Cause(p.ctx)
}

func (p *Process) enqueue(f frame) error { return p.add(&p.input, f) }

// feed takes input no faster than the command does.
func (p *Process) feed(stdin io.Reader) {
	defer func() { _ = p.enqueue(frame{kind: api.FrameStdin}) }() // fails only once the process is done
	if stdin == nil {
		return
	}
	buf := make([]byte, api.MaxFrame)
	for {
		n, err := stdin.Read(buf)
		if n > 0 {
			select {
			case p.window <- struct{}{}:
			case <-p.ctx.Done():
				return
			}
			if p.enqueue(frame{kind: api.FrameStdin, payload: slices.Clone(buf[:n])}) != nil {
				return
			}
		}
		if err != nil {
			return
		}
	}
}

// send writes the input after the first sent frames, for as long as conn is the
// current connection. A failure shows in receive.
func (p *Process) send(conn io.ReadWriteCloser, sent uint64, reattachable bool) {
	var acknowledged uint64
	for {
		p.mu.Lock()
		if !reattachable {
			p.input.drop(sent)
			p.changed.Broadcast()
		}
		owed := func() bool { return reattachable && acknowledged < p.written }
		for p.conn == conn && max(sent, p.input.dropped) >= p.input.total() && !owed() {
			p.changed.Wait()
		}
		var next frame
		switch sent = max(sent, p.input.dropped); {
		case p.conn != conn:
			p.mu.Unlock()
			return
		case owed():
			acknowledged = p.written
			next = frame{kind: api.FrameReceived, payload: fmt.Append(nil, acknowledged)}
		default:
			next = p.input.frames[sent-p.input.dropped]
			sent++
		}
		p.mu.Unlock()
		if api.WriteFrame(conn, next.kind, next.payload) != nil {
			return
		}
	}
}

// receive queues the frames of one connection. It returns nil after the exit.
func (p *Process) receive(conn io.Reader) error {
	for {
		kind, payload, err := api.ReadFrame(conn, api.MaxFrame)
		if err != nil {
			return fmt.Errorf("%w: %w", errConnection, err)
		}
		switch kind {
		case api.FrameReceived:
			var n uint64
			if json.Unmarshal(payload, &n) != nil {
				return errors.New("the sandbox sent a malformed acknowledgement")
			}
			p.mu.Lock()
			p.input.drop(n)
			p.changed.Broadcast()
			p.mu.Unlock()
			continue
		case api.FrameReply:
			return failureOf(payload)
		case api.FrameExpiry:
			var e api.Expiry
			if p.onExpiry != nil && json.Unmarshal(payload, &e) == nil {
				p.onExpiry(e)
			}
			continue
		case api.FrameStdinAck:
			select {
			case <-p.window:
			default:
			}
		}
		if err := p.add(&p.output, frame{kind: kind, payload: payload}); err != nil || kind == api.FrameExit {
			return err
		}
		if p.attach != nil {
			p.attach.Received++
		}
	}
}

// streamError is the daemon's reason for ending an upgraded connection.
type streamError struct{ text, hint string }

func (e *streamError) Error() string { return e.text }
func (e *streamError) Hint() string  { return e.hint }

// failureOf reads the payload of a FrameReply.
func failureOf(payload []byte) error {
	var reply api.GuestReply
	if err := json.Unmarshal(payload, &reply); err != nil {
		return err
	}
	return &streamError{reply.Error, reply.Hint}
}

// write passes the queued output to streams, up to the exit.
func (p *Process) write(streams Streams) error {
	outputs := map[api.FrameKind]io.Writer{api.FrameStdout: streams.Stdout, api.FrameStderr: streams.Stderr}
	for unacknowledged := 0; ; {
		p.mu.Lock()
		if unacknowledged >= acknowledgeEvery {
			p.written, unacknowledged = p.output.dropped, 0
			p.changed.Broadcast()
		}
		for len(p.output.frames) == 0 && p.ctx.Err() == nil {
			p.changed.Wait()
		}
		if p.ctx.Err() != nil {
			p.mu.Unlock()
			return context.Cause(p.ctx)
		}
		f := p.output.frames[0]
		p.output.drop(p.output.dropped + 1)
		p.changed.Broadcast()
		p.mu.Unlock()

		unacknowledged += api.FrameCost(f.payload)
		switch w := outputs[f.kind]; {
		case f.err != nil:
			return f.err
		case f.kind == api.FrameExit:
			return json.Unmarshal(f.payload, &p.exit)
		case f.kind == api.FrameCut:
			var n uint64
			if streams.OnCut != nil && json.Unmarshal(f.payload, &n) == nil {
				streams.OnCut(n)
			}
		case w != nil && len(f.payload) > 0:
			if _, err := w.Write(f.payload); err != nil {
				return err
			}
		}
	}
}
