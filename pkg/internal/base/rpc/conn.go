// Package rpc lets two processes call each other over a Unix socket, with typed
// methods, cancellation and descriptors. Neither need trust the other: all that a
// peer can make this side hold has a limit. It must not know what is asked.
package rpc

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"

	"golang.org/x/sys/unix"
)

const (
	// MaxMessage bounds an encoded argument or result, in bytes.
	MaxMessage = 64 << 20
	// MaxFiles is how many descriptors one message carries.
	MaxFiles = 8
	// MaxCalls is how many calls of one method run at once. Further callers wait,
	// and other methods do not.
	MaxCalls = 1024
	// maxServed bounds the arguments of all the calls being served, in bytes.
	maxServed = 2 * MaxMessage
)

// ErrClosed is in the error of a call whose connection has ended. The peer may
// or may not have carried the call out.
var ErrClosed = errors.New("the connection has ended")

// Options say what one side of a connection accepts.
type Options struct {
	// Handlers must not change once the connection is made.
	Handlers Handlers
	// Kinds are the errors that errors.Is still finds after they have crossed, by
	// a name that both sides know.
	Kinds map[string]error
	// TakeFiles lets the peer send descriptors.
	TakeFiles bool
}

// Conn is safe for concurrent use.
type Conn struct {
	socket *net.UnixConn
	o      Options
	ctx    context.Context
	cancel context.CancelCauseFunc
	writer chan struct{} // held while a frame is written
	// running counts the reader and the handlers.
	running sync.WaitGroup

	mu      sync.Mutex
	lastID  uint64
	waiting map[uint64]*outgoing
	slots   map[string]chan struct{} // a semaphore for each method that this side calls
	serving map[uint64]context.CancelFunc
	load    map[string]int // calls being served, by method
	served  int            // the bytes of their arguments
}

// outgoing is a call that has no reply yet. Its reply channel is nil once the caller has left.
type outgoing struct {
	reply chan frame
	slots chan struct{}
}

// New serves the peer's calls until the connection ends. It owns the socket.
func New(socket *net.UnixConn, o Options) *Conn {
	c := &Conn{
		socket: socket, o: o, writer: make(chan struct{}, 1), waiting: map[uint64]*outgoing{},
		slots: map[string]chan struct{}{}, serving: map[uint64]context.CancelFunc{}, load: map[string]int{},
	}
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	c.running.Go(func() { c.end(c.read()) })
	return c
}

// Close ends the connection, and cancels the calls being served.
func (c *Conn) Close() { c.end(net.ErrClosed) }

// Wait returns when the connection has ended and no handler runs.
func (c *Conn) Wait() { c.running.Wait() }

// Done is closed when the connection has ended.
func (c *Conn) Done() <-chan struct{} { return c.ctx.Done() }

// Err says why the connection has ended, or returns nil.
func (c *Conn) Err() error { return context.Cause(c.ctx) }

func (c *Conn) end(why error) {
	c.cancel(fmt.Errorf("%w: %v", ErrClosed, why))
	_ = c.socket.Close()
}

func (c *Conn) read() error {
	from := &socketReader{socket: c.socket}
	if c.o.TakeFiles {
		from.control = make([]byte, unix.CmsgSpace(4*MaxFiles))
	}
	defer func() { closeAll(from.files) }()
	for in := bufio.NewReaderSize(from, 32<<10); ; {
		f, err := readFrame(in, from)
		if err == nil {
			err = c.dispatch(f)
		}
		if err != nil {
			closeAll(f.files)
			return err
		}
	}
}

// dispatch returns an error for a frame that no honest peer sends.
func (c *Conn) dispatch(f frame) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch f.kind {
	case kindCall:
		return c.startHandler(f)
	case kindCancel:
		closeAll(f.files)
		if cancel := c.serving[f.id]; cancel != nil {
			cancel()
		}
		return nil
	case kindReply, kindError:
		call := c.waiting[f.id]
		if call == nil {
			return errors.New("a reply came to no call")
		}
		delete(c.waiting, f.id)
		if <-call.slots; call.reply == nil {
			closeAll(f.files)
		} else {
			call.reply <- f
		}
		return nil
	}
	return fmt.Errorf("a message has the unknown kind %d", f.kind)
}

// startHandler is called with mu held.
func (c *Conn) startHandler(f frame) error {
	h, name, size := c.o.Handlers[f.method], f.method, len(f.body)
	var refused error
	switch {
	case h.serve == nil:
		name, refused = "", fmt.Errorf("the method %q: %w", f.method, errors.ErrUnsupported)
	case size > h.limit:
		refused = fmt.Errorf("the argument of %s has %d bytes, and the limit is %d", name, size, h.limit)
	case c.served+size > maxServed:
		refused = errors.New("too many large calls are under way")
	}
	if refused != nil {
		closeAll(f.files)
		f.body, f.files, size = nil, nil, 0
	}
	if c.serving[f.id] != nil || c.load[name] >= MaxCalls {
		return errors.New("the peer has too many calls under way, or two with one id")
	}
	ctx, cancel := context.WithCancel(c.ctx)
	c.serving[f.id] = cancel
	c.load[name]++
	c.served += size
	c.running.Go(func() {
		defer cancel()
		reply, err := frame{}, refused
		if err == nil {
			reply, err = h.run(ctx, f)
		}
		defer closeAll(reply.files)
		if reply.kind = kindReply; err != nil {
			reply = frame{kind: kindError, body: encodeError(err, c.o.Kinds)}
		}
		reply.id = f.id
		// The call counts until its reply can go, so a peer that does not read gains nothing.
		if c.lockWriter(c.ctx) != nil {
			return
		}
		c.mu.Lock()
		delete(c.serving, f.id)
		c.load[name]--
		c.served -= size
		c.mu.Unlock()
		c.write(reply)
	})
	return nil
}

func (c *Conn) call(ctx context.Context, f frame) (frame, error) {
	c.mu.Lock()
	if c.slots[f.method] == nil {
		c.slots[f.method] = make(chan struct{}, MaxCalls)
	}
	c.lastID++
	f.kind, f.id = kindCall, c.lastID
	replied := make(chan frame, 1)
	call := &outgoing{reply: replied, slots: c.slots[f.method]}
	c.mu.Unlock()
	select {
	case call.slots <- struct{}{}:
	case <-c.ctx.Done():
		return frame{}, c.Err()
	case <-ctx.Done():
		return frame{}, context.Cause(ctx)
	}
	if err := c.lockWriter(ctx); err != nil {
		<-call.slots
		return frame{}, err
	}
	c.mu.Lock()
	c.waiting[f.id] = call
	c.mu.Unlock()
	c.write(f)

	var err error
	select {
	case reply := <-replied:
		return reply, nil
	case <-c.ctx.Done():
		err = c.Err()
	case <-ctx.Done():
		err = context.Cause(ctx)
		go func() {
			if c.lockWriter(c.ctx) == nil {
				c.write(frame{kind: kindCancel, id: f.id})
			}
		}()
	}
	c.mu.Lock()
	call.reply = nil
	c.mu.Unlock()
	if len(replied) > 0 {
		return <-replied, nil
	}
	return frame{}, err
}
