package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"io"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/weirproject/weir/pkg/api"
)

const anyAttempt = math.MaxUint64

type frame struct {
	kind    api.FrameKind
	payload []byte
}

// session is one client's hold on a command. It serves one connection after another, and keeps the output meanwhile.
type session struct {
	// patience is how long it waits for a connection. With none, it ends with its
	// first one, which acknowledges nothing.
	patience time.Duration
	retire   func()
	// input takes the frames of stdin. It is closed when the session ends.
	input chan []byte
	done  chan struct{}

	mu      sync.Mutex
	changed sync.Cond
	job     *job  // nil until it has started
	ended   error // why the session is over
	// log holds the frames after the first dropped, and cost is their sum.
	log     []frame
	dropped uint64
	cost    int
	exited  bool // FrameExit has been logged
	// received counts the client's frames.
	received uint64
	attempt  uint64
	conn     io.ReadWriteCloser // nil while detached
}

func newSession(patience time.Duration, retire func()) *session {
	s := &session{patience: patience, retire: retire, input: make(chan []byte, api.StdinWindow+1), done: make(chan struct{})}
	s.changed.L = &s.mu
	return s
}

func (s *session) start(open opener) {
	j, err := open(s)
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil {
		s.end(err)
		return
	}
	s.job = j
	s.changed.Broadcast()
	go j.feed(s)
	if s.ended != nil {
		j.hangUp(s)
	}
}

func (s *session) running() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return !s.exited
}

// emit logs a frame, whose payload must not change, once there is room. After the session's end, output is dropped.
func (s *session) emit(kind api.FrameKind, payload []byte) {
	f := frame{kind, payload}
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.ended == nil && s.cost+api.FrameCost(payload) > api.MaxCommandLog {
		s.changed.Wait()
	}
	if s.ended == nil && !s.exited {
		s.log, s.cost, s.exited = append(s.log, f), s.cost+api.FrameCost(payload), kind == api.FrameExit
		s.changed.Broadcast()
	}
}

// drop forgets the frames up to number n. The caller holds mu.
func (s *session) drop(n uint64) {
	for ; s.dropped < n && len(s.log) > 0; s.dropped++ {
		s.cost -= api.FrameCost(s.log[0].payload)
		s.log[0], s.log = frame{}, s.log[1:]
	}
	s.changed.Broadcast()
}

// end hangs the command up, if it still runs and is this session's own. The caller holds mu.
func (s *session) end(why error) {
	if s.ended != nil {
		return
	}
	s.ended, s.log = why, nil
	s.replace(nil)
	close(s.input)
	close(s.done)
	if s.job != nil {
		s.job.hangUp(s)
	}
	s.retire()
}

func (s *session) hangUpAfter(attempt uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if attempt >= s.attempt {
		s.end(errNoCommand)
	}
}

// replace closes the connection that there was. The caller holds mu.
func (s *session) replace(conn io.ReadWriteCloser) {
	if s.conn != nil {
		go s.conn.Close() // it waits for a Read or Write under way
	}
	s.conn = conn
	s.changed.Broadcast()
}

// serve returns an error only if it has not replied.
func (s *session) serve(conn io.ReadWriteCloser, at api.GuestAttachment) error {
	received, err := s.adopt(conn, at)
	if err != nil {
		return err
	}
	go s.send(conn, at.Received, received)
	for {
		kind, payload, err := api.ReadFrame(conn, api.MaxFrame)
		if err != nil || !s.take(conn, frame{kind, payload}) {
			break
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.conn == conn {
		s.replace(nil)
		go s.await(at.Attempt)
	}
	return nil
}

func (s *session) adopt(conn io.ReadWriteCloser, at api.GuestAttachment) (received uint64, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.job == nil && s.ended == nil {
		s.changed.Wait()
	}
	switch {
	case s.ended != nil:
		return 0, s.ended
	case at.Attempt < s.attempt:
		return 0, errors.New("a later connection has the command")
	case at.Received < s.dropped || at.Received > s.dropped+uint64(len(s.log)):
		if s.attempt == 0 {
			s.end(errNoCommand) // nothing else would ever end it
		}
		return 0, errors.New("the command's log does not hold that offset")
	}
	s.attempt = at.Attempt
	s.replace(conn)
	return s.received, nil
}

// await ends the session unless another connection comes. It counts seconds one
// by one, so that those for which the sandbox is paused do not count.
func (s *session) await(attempt uint64) {
	for left := s.patience; ; left -= time.Second {
		s.mu.Lock()
		detached := s.conn == nil && s.attempt == attempt && s.ended == nil
		if detached && left <= 0 {
			s.end(errNoCommand)
		}
		s.mu.Unlock()
		if !detached || left <= 0 {
			return
		}
		time.Sleep(time.Second)
	}
}

// take acts on one of the client's frames, and says whether to read on.
func (s *session) take(conn io.ReadWriteCloser, f frame) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.conn != conn {
		return false // the client sends it again on the later connection
	}
	switch f.kind {
	case api.FrameReceived:
		var n uint64
		if json.Unmarshal(f.payload, &n) != nil {
			return false
		}
		if s.drop(n); s.exited && len(s.log) == 0 {
			s.end(errNoCommand)
		}
		return true
	case api.FrameDetach:
		s.job.disown(s)
		go s.emit(api.FrameExit, encode(api.GuestExit{Detached: true}))
	case api.FrameStdin:
		if len(f.payload) == 0 && !s.job.ownedBy(s) {
			break // the command's input outlives this client's
		}
		select {
		case s.input <- f.payload:
		default:
			return false // past the window
		}
	default:
		if !s.job.control(f) {
			return false
		}
	}
	s.received++
	s.changed.Broadcast()
	return true
}

// send writes the reply, and then the frames after the first sent, for as long as conn is the session's.
func (s *session) send(conn io.ReadWriteCloser, sent, received uint64) {
	out := bufio.NewWriter(conn) // keeps its first error for Flush
	_ = reply(out, api.GuestReply{After: received, Command: s.job.id, PID: s.job.pid}, nil)
	for out.Flush() == nil {
		s.mu.Lock()
		if s.patience == 0 {
			s.drop(sent)
		}
		owed := func() bool { return s.patience > 0 && received < s.received }
		for s.conn == conn && sent >= s.dropped+uint64(len(s.log)) && !owed() {
			s.changed.Wait()
		}
		if s.conn != conn {
			s.mu.Unlock()
			return
		}
		sent = max(sent, s.dropped)
		batch, acknowledge := slices.Clone(s.log[sent-s.dropped:]), owed()
		received = s.received
		s.mu.Unlock()

		if acknowledge {
			_ = api.WriteMessage(out, api.FrameReceived, received)
		}
		for _, f := range batch {
			_ = api.WriteFrame(out, f.kind, f.payload)
		}
		sent += uint64(len(batch))
	}
	_ = conn.Close() // so that serve notices
}
