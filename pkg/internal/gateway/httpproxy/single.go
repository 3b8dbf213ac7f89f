package httpproxy

import (
	"bufio"
	"encoding/binary"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weirproject/weir/pkg/internal/wire/http2frames"
)

// single is a listener that yields one connection, which is itself, and then
// waits for that to be closed.
type single struct {
	net.Conn
	in      *bufio.Reader
	referee *referee
	// ahead has been read, and is yet to go to the library.
	ahead    []byte
	accepted bool
	closing  sync.Once
	closed   chan struct{}
	// deaf is set after a fatal error. The library would go on reading for a second,
	// as fast as the client can write.
	deaf atomic.Bool

	mu   sync.Mutex
	held []byte
	due  *time.Timer
}

func newSingle(stream net.Conn, in *bufio.Reader, r *referee) *single {
	s := &single{Conn: stream, in: in, referee: r, closed: make(chan struct{})}
	s.due = time.AfterFunc(time.Hour, func() { _, _ = s.Write(nil) })
	s.due.Stop()
	return s
}

func (s *single) Accept() (net.Conn, error) {
	if !s.accepted {
		s.accepted = true
		return s, nil
	}
	<-s.closed
	return nil, net.ErrClosed
}

func (s *single) Addr() net.Addr { return s.LocalAddr() }

func (s *single) Read(p []byte) (int, error) {
	if s.deaf.Load() {
		<-s.closed
		return 0, net.ErrClosed
	}
	// The library gets a head of several frames only once it is whole, or it might refuse it first.
	for r, reading := s.referee, len(s.ahead) == 0; reading; reading = r.in.Block > 0 {
		n, err := s.in.Read(p)
		if r.in.Scan(p[:n], r.received); r.cut != nil {
			s.refuseHead()
			_ = s.Close()
			return 0, io.EOF
		}
		if len(s.ahead) == 0 && r.in.Block == 0 {
			return n, err
		} else if err != nil {
			return 0, err
		}
		if s.ahead = append(s.ahead, p[:n]...); len(s.ahead) > libraryHead {
			break // other frames have come amid the head, which the library refuses
		}
	}
	n := copy(p, s.ahead)
	if s.ahead = s.ahead[n:]; len(s.ahead) == 0 {
		s.ahead = nil
	}
	return n, nil
}

// insert writes frames of Weir's own, if the library's are at a point where they fit.
func (s *single) insert(frames []byte) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.referee.out.Between() {
		return false
	}
	_, _ = s.Conn.Write(append(s.held, frames...)) // the connection ends either way
	s.held = nil
	return true
}

// Write lets a reply's head wait a moment for its body. The library writes the
// two apart, and a write is the most expensive part of a small exchange.
func (s *single) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.referee.out.Scan(p, s.referee.sent)
	switch {
	case len(s.held) > 0:
		s.due.Stop()
		_, err := s.Conn.Write(append(s.held, p...))
		s.held = nil
		return len(p), err
	case isOpenHead(p):
		s.held = append(make([]byte, 0, len(p)+2<<10), p...)
		s.due.Reset(headPatience)
		return len(p), nil
	}
	return s.Conn.Write(p)
}

// isOpenHead reports whether p is one HEADERS frame that does not end its stream.
func isOpenHead(p []byte) bool {
	const headers, endStream = 1, 1
	return len(p) > http2frames.HeaderLen && int(binary.BigEndian.Uint32(p)>>8) == len(p)-http2frames.HeaderLen && p[3] == headers && p[4]&endStream == 0
}

func (s *single) Close() error {
	s.closing.Do(func() {
		_ = s.Conn.Close()
		close(s.closed)
	})
	return nil
}
