package origin

import (
	"net"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/net/http2"

	"github.com/weirproject/weir/pkg/internal/wire/http2frames"
)

// minPingGap is far below what any balancer needs.
const minPingGap = 500 * time.Millisecond

var pingFrame = []byte("\x00\x00\x08\x06\x00\x00\x00\x00\x00weirping")

// pingable is the stream under an HTTP/2 client, whose library sends no ping on request.
// The library ignores the answer.
type pingable struct {
	net.Conn
	// pinged is guarded by the pool's lock.
	pinged  time.Time
	pinging atomic.Bool

	mu  sync.Mutex
	out http2frames.Follower
}

func newPingable(stream net.Conn) *pingable {
	return &pingable{Conn: stream, out: http2frames.Follower{At: -len(http2.ClientPreface)}}
}

func (p *pingable) Write(b []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.out.Scan(b, func(http2.FrameHeader, []byte) {})
	return p.Conn.Write(b)
}

// ping does nothing amid a frame or a head, when the connection is not idle anyway.
func (p *pingable) ping() {
	defer p.pinging.Store(false)
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.out.Between() {
		_, _ = p.Conn.Write(pingFrame) // the library's next read fails likewise
	}
}

// Ping passes a client's ping on to the connections that carry requests to a host, and
// returns the time to give as last with that client's next. Servers count pings, so a
// connection that several clients share gets only those of the most eager.
func (p *Pool) Ping(host string, port uint16, last time.Time) time.Time {
	now := time.Now()
	if now.Sub(last) < minPingGap {
		return last
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for to, cs := range p.places {
		for _, c := range cs.shared {
			if s := c.stream; to.host == host && to.port == port && !s.pinged.After(last) && c.InFlight() > 0 && !s.pinging.Swap(true) {
				s.pinged = now
				go s.ping()
			}
		}
	}
	return now
}
