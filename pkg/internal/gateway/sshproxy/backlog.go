package sshproxy

import (
	"io"
	"net"
	"sync"

	"github.com/weirproject/weir/pkg/internal/base/memory"
)

// connectionSize is the library's goroutines and buffers for one connection, and
// sessionSize those with which one command is carried.
const connectionSize, sessionSize = 256 << 10, 256 << 10

// backlog is a connection that counts what the library has read of it and not yet
// handed on. The library queues megabytes for each channel, many times that if
// they come in tiny packets, and does not say how much.
type backlog struct {
	net.Conn

	mu    sync.Mutex
	lease memory.Lease
	// unread includes the packets' own headers, so it grows until it is known to be nothing.
	unread            int
	sessions, writing int
	refused           error
}

func newBacklog(conn net.Conn, from *memory.Lease) *backlog {
	return &backlog{Conn: conn, lease: from.Part()}
}

func (b *backlog) change(edit func()) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if edit(); b.refused == nil {
		// A queued packet takes up to half as much again as it did on the wire.
		b.refused = b.lease.Set(b.unread * 3 / 2)
	}
	return b.refused
}

// err returns the refusal that has ended the connection, if one has.
func (b *backlog) err() error { return b.change(func() {}) }

func (b *backlog) Read(p []byte) (int, error) {
	n, err := b.Conn.Read(p)
	if refused := b.change(func() { b.unread += n }); refused != nil {
		return 0, refused
	}
	return n, err
}

func (b *backlog) Write(p []byte) (int, error) {
	_ = b.change(func() { b.writing++ })   // Read reports a refusal
	defer b.change(func() { b.writing-- }) //nolint:errcheck // as above
	return b.Conn.Write(p)
}

// addSessions counts channels as they are opened and closed.
func (b *backlog) addSessions(n int) {
	_ = b.change(func() {
		b.sessions += n
		b.resetIf(b.sessions == 0)
	})
}

func (b *backlog) idle() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.sessions == 0
}

// resetIf forgets what was read, if no channel has data. While a write is under way, requests
// may be queued behind it.
func (b *backlog) resetIf(drained bool) {
	if drained && b.writing == 0 {
		b.unread = 0
	}
}

// reader returns a channel's data, which no longer counts once it has been read.
func (b *backlog) reader(channel io.Reader) io.Reader { return channelReader{channel, b} }

type channelReader struct {
	channel io.Reader
	backlog *backlog
}

func (r channelReader) Read(p []byte) (int, error) {
	n, err := r.channel.Read(p)
	b := r.backlog
	_ = b.change(func() {
		b.unread = max(0, b.unread-n)
		b.resetIf(n > 0 && n < len(p) && b.sessions == 1) // the library fills p if it can
	})
	return n, err
}
