// Package source reads secrets on the host, from references that rule files
// make. It must not know what a secret is for. No error or printed form of a
// reference holds its value.
package source

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// MaxSize is the largest secret, in bytes.
	MaxSize = 64 << 10
	// fetchTimeout bounds one reading of a source.
	fetchTimeout = 20 * time.Second
	// failureTTL keeps a source that is down from being asked by every request.
	failureTTL = time.Second
	// maxRenewAhead is the longest before its end that a value in use is fetched again.
	maxRenewAhead = 2 * time.Second
)

var errTooLarge = fmt.Errorf("it is larger than %d KiB", MaxSize>>10)

// Ref says where a secret is. Making one reads nothing. It is safe for
// concurrent use.
type Ref struct {
	text string
	// name is the same in every process that compiles the same rules. A fixed
	// value has none.
	name  string
	fetch func(context.Context) (Value, error)

	last atomic.Pointer[reading]

	mu      sync.Mutex
	running *attempt
}

// Value is a secret, and how long it may be used.
type Value struct {
	Secret []byte
	TTL    time.Duration
}

type reading struct {
	value []byte
	err   error
	// From renew on, a use starts the next fetch, so that steady traffic never waits for one.
	renew, expires time.Time
}

// An attempt is a fetch under way.
type attempt struct {
	started time.Time
	done    chan struct{}
}

// fromText returns a reference to a text that is kept for ttl.
func fromText(ttl time.Duration, read func(context.Context) ([]byte, error)) *Ref {
	return &Ref{fetch: func(ctx context.Context) (Value, error) {
		text, err := read(ctx)
		if err == nil && len(text) > MaxSize {
			err = errTooLarge
		}
		// Editors on Windows add a byte order mark, and nearly all add a line end.
		text = bytes.TrimRight(bytes.TrimPrefix(text, []byte("\xef\xbb\xbf")), "\r\n")
		if err == nil && len(text) == 0 {
			err = errors.New("it is empty")
		}
		return Value{text, ttl}, err
	}}
}

// Fixed returns a reference to a value that the program already has.
func Fixed(value string) *Ref {
	r := fromText(time.Hour, func(context.Context) ([]byte, error) { return []byte(value), nil })
	r.text = "a fixed value"
	return r
}

// Derived returns a reference to what fetch works out on the host. Identity
// must hold all that the result depends on.
func Derived(text string, identity []string, fetch func(context.Context) (Value, error)) *Ref {
	return &Ref{text: text, name: nameOf("derived", identity), fetch: fetch}
}

// String returns the reference as a rule file writes it.
func (r *Ref) String() string { return r.text }

// Read returns the secret, without a final line end. The caller must not change
// it. A value is kept for a few seconds, and never served beyond that, so a
// rotation is seen and a source that is down is an error.
func (r *Ref) Read(ctx context.Context) ([]byte, error) {
	last := r.last.Load()
	if now := time.Now(); last == nil || !now.Before(last.expires) {
		last = r.await(ctx)
	} else if now.After(last.renew) {
		r.refresh()
	}
	if last.err != nil {
		return nil, fmt.Errorf("%s: %w", r.text, last.err)
	}
	return last.value, nil
}

type patienceKey struct{}

// WithPatience returns a context under which Read gives up on a fetch that has
// run for that long, whoever started it. Many reads of a source that hangs then
// wait once between them.
func WithPatience(ctx context.Context, patience time.Duration) context.Context {
	return context.WithValue(ctx, patienceKey{}, patience)
}

func (r *Ref) await(ctx context.Context) *reading {
	running := r.refresh()
	if patience, limited := ctx.Value(patienceKey{}).(time.Duration); limited {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, running.started.Add(patience))
		defer cancel()
	}
	select {
	case <-running.done:
		return r.last.Load()
	case <-ctx.Done():
		return &reading{err: ctx.Err()}
	}
}

// refresh starts a fetch unless one is under way. The fetch belongs to no
// caller, so that one who gives up does not fail the others.
func (r *Ref) refresh() *attempt {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.running != nil {
		return r.running
	}
	running := &attempt{time.Now(), make(chan struct{})}
	r.running = running
	go func() {
		r.last.Store(r.take())
		r.mu.Lock()
		r.running = nil
		r.mu.Unlock()
		close(running.done)
	}()
	return running
}

func (r *Ref) take() *reading {
	var v Value
	var err error
	if ask := delegate.Load(); ask != nil && r.name != "" {
		// The other process's own timeout comes first, with the better message.
		ctx, cancel := context.WithTimeout(context.Background(), 2*fetchTimeout)
		defer cancel()
		v, err = (*ask)(ctx, r.name)
	} else {
		ctx, cancel := context.WithTimeout(context.Background(), fetchTimeout)
		defer cancel()
		v, err = r.fetch(ctx)
	}
	if err != nil {
		expires := time.Now().Add(failureTTL)
		return &reading{err: err, renew: expires, expires: expires}
	}
	expires := time.Now().Add(v.TTL)
	return &reading{value: v.Secret, renew: expires.Add(-min(v.TTL/5, maxRenewAhead)), expires: expires}
}
