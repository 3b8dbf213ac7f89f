package origin

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/weirproject/weir/pkg/internal/policy"
	"github.com/weirproject/weir/pkg/internal/wire/request"
)

const (
	// MaxIdle is how many unused connections one pool keeps, for IdleTimeout.
	MaxIdle     = 256
	IdleTimeout = 90 * time.Second
	// justUsed is the age up to which a request that can be repeated takes a connection on trust.
	justUsed = 20 * time.Millisecond
)

// place is what two requests must have in common to share a connection. A
// reload makes a new via, and so leaves behind what the old one verified.
type place struct {
	host       string
	port       uint16
	tls, http2 bool
	via        *policy.Upstream
	peer       *request.Peer
}

// connections are those to one place.
type connections struct {
	idle   []*conn1
	shared []*conn2
	// dialling is closed when a dial that may bring a shared connection is over.
	dialling chan struct{}
	// http1 says that the last dial brought none, and offer that the server
	// did not accept HTTP/1.1 by name.
	http1, offer bool
	used         time.Time
}

// Pool holds one sandbox's connections. It is safe for concurrent use.
type Pool struct {
	upstream func(host string) *policy.Upstream

	mu     sync.Mutex
	places map[place]*connections
	idle   int
	closed bool
}

// NewPool returns an empty pool. Its owner calls Sweep now and then.
// Upstream returns the settings that are in force for a host.
func NewPool(upstream func(host string) *policy.Upstream) *Pool {
	return &Pool{upstream: upstream, places: map[place]*connections{}}
}

// at is called with mu held.
func (p *Pool) at(to place) *connections {
	cs := p.places[to]
	if cs == nil {
		cs = &connections{used: time.Now()}
		p.places[to] = cs
	}
	return cs
}

func (p *Pool) get(ctx context.Context, to place, call *Call, fresh bool) (c conn, reused bool, err error) {
	for !fresh {
		c, wait, first := p.take(to, call)
		if one, ok := c.(*conn1); ok && (time.Since(one.used) > justUsed || !repeatable(call, errStale)) && !one.alive() {
			one.abort()
			continue
		}
		switch {
		case c != nil:
			return c, true, nil
		case wait == nil:
			fresh = true
		case first:
			c, err := p.dial(ctx, to, call)
			p.mu.Lock()
			cs := p.at(to)
			_, shared := c.(*conn2)
			cs.dialling, cs.http1 = nil, !shared && ctx.Err() == nil // a cancelled dial says nothing of the server
			p.mu.Unlock()
			close(wait)
			return c, false, err
		default:
			select {
			case <-wait:
			case <-ctx.Done():
				return nil, false, context.Cause(ctx)
			}
		}
	}
	c, err = p.dial(ctx, to, call)
	return c, false, err
}

// take returns a connection or, so that a burst of HTTP/2 streams makes only
// one, a dial to wait for. If first is set, that dial is the caller's to make.
func (p *Pool) take(to place, call *Call) (c conn, wait chan struct{}, first bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	cs := p.at(to)
	if n := len(cs.idle) - 1; n >= 0 {
		c, cs.idle[n], cs.idle = cs.idle[n], nil, cs.idle[:n]
		p.idle--
		return c, nil, false
	}
	for _, shared := range cs.shared {
		if !call.Upgrade && call.chooseWindow() == nil && shared.window == call.window && shared.reserve() {
			return shared, nil, false
		}
	}
	if to.http2 && !cs.http1 && cs.dialling == nil {
		cs.dialling, first = make(chan struct{}), true
	}
	return nil, cs.dialling, first
}

func (p *Pool) put(c *conn1) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed || p.idle >= MaxIdle {
		c.abort()
		return
	}
	cs := p.at(c.to)
	c.used = time.Now()
	cs.idle, cs.used = append(cs.idle, c), c.used
	p.idle++
}

func (p *Pool) share(to place, c *conn2) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		go c.close()
		return
	}
	cs := p.at(to)
	cs.shared = append(cs.shared, c)
}

func (p *Pool) needsOffer(to place) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.at(to).offer
}

func (p *Pool) noteOffer(to place) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.at(to).offer = true
}

// Sweep closes the connections that have ended or been idle too long, and the
// idle ones that a reload has left behind.
func (p *Pool) Sweep() {
	p.mu.Lock()
	defer p.mu.Unlock()
	now, kept := time.Now(), p.idle
	for to, cs := range p.places {
		outdated := p.closed || to.via != p.upstream(to.host)
		stale := func(used time.Time) bool { return outdated || now.Sub(used) > IdleTimeout }
		cs.idle = slices.DeleteFunc(cs.idle, func(c *conn1) bool {
			if !stale(c.used) && c.alive() {
				return false
			}
			c.abort()
			p.idle--
			return true
		})
		cs.shared = slices.DeleteFunc(cs.shared, func(c *conn2) bool {
			if c.InFlight() > 0 && !p.closed {
				c.used = now
			} else if kept++; kept > MaxIdle || stale(c.used) || c.Err() != nil {
				go c.close()
				return true
			}
			return false
		})
		if len(cs.idle)+len(cs.shared) == 0 && cs.dialling == nil && stale(cs.used) {
			delete(p.places, to)
		}
	}
}

// Close closes the pool's connections, and keeps no more.
func (p *Pool) Close() {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	p.Sweep()
}
