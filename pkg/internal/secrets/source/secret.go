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
)

var errTooLarge = fmt.Errorf("it is larger than %d KiB", MaxSize>>10)

// Ref says where a secret is. Making one reads nothing. It is safe for
// concurrent use.
type Ref struct {
	text  string
	ttl   time.Duration
	fetch func(context.Context) ([]byte, error)

	last atomic.Pointer[reading]

	mu      sync.Mutex
	running chan struct{} // closed when the fetch under way has ended
}

type reading struct {
	value   []byte
	err     error
	expires time.Time
}

// Fixed returns a reference to a value that the program already has.
func Fixed(value string) *Ref {
	return &Ref{text: "a fixed value", ttl: time.Hour, fetch: func(context.Context) ([]byte, error) {
		return []byte(value), nil
	}}
}

// String returns the reference as a rule file writes it.
func (r *Ref) String() string { return r.text }

// Read returns the secret, without a final line end. The caller must not change
// it. A value is kept for a few seconds, and never served beyond that, so a
// rotation is seen and a source that is down is an error.
func (r *Ref) Read(ctx context.Context) ([]byte, error) {
	if last := r.last.Load(); last != nil && time.Now().Before(last.expires) {
		return last.value, last.err
	}
	select {
	case <-r.refresh():
		last := r.last.Load()
		return last.value, last.err
	case <-ctx.Done():
		return nil, fmt.Errorf("%s: %w", r.text, ctx.Err())
	}
}

// refresh starts a fetch unless one is under way. The fetch belongs to no
// caller, so that one who gives up does not fail the others.
func (r *Ref) refresh() <-chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.running != nil {
		return r.running
	}
	done := make(chan struct{})
	r.running = done
	go func() {
		r.last.Store(r.take())
		r.mu.Lock()
		r.running = nil
		r.mu.Unlock()
		close(done)
	}()
	return done
}

func (r *Ref) take() *reading {
	ctx, cancel := context.WithTimeout(context.Background(), fetchTimeout)
	defer cancel()
	value, err := r.fetch(ctx)
	if err == nil && len(value) > MaxSize {
		err = errTooLarge
	}
	// Editors on Windows add a byte order mark, and nearly all add a line end.
	value = bytes.TrimRight(bytes.TrimPrefix(value, []byte("\xef\xbb\xbf")), "\r\n")
	if err == nil && len(value) == 0 {
		err = errors.New("it is empty")
	}
	if err != nil {
		return &reading{err: fmt.Errorf("%s: %w", r.text, err), expires: time.Now().Add(failureTTL)}
	}
	return &reading{value: value, expires: time.Now().Add(r.ttl)}
}
