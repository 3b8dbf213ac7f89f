package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"syscall"
	"time"

	"github.com/weirproject/weir/pkg/api"
)

// The pause between two attempts to reach the daemon doubles from the first to the last.
const (
	firstPause = 10 * time.Millisecond
	lastPause  = 250 * time.Millisecond
)

// quietOutage is how long the daemon may be away before Options.OnOutage is told.
const quietOutage = time.Second

// NoReconnect, as Options.Reconnect, has commands and leases end with the daemon.
const NoReconnect time.Duration = -1

// interrupted says that err may come of a daemon that went away during a request.
func interrupted(err error) bool {
	if failure, ok := errors.AsType[*api.Error](err); ok {
		return failure.Status >= http.StatusBadGateway && failure.Status <= http.StatusGatewayTimeout
	}
	if _, ok := errors.AsType[*lostError](err); ok {
		return true
	}
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}

// lostError is the failure of a request for which a connection had been made.
type lostError struct{ error }

func (e *lostError) Unwrap() error { return e.error }

func unreachable(err error) bool {
	_, ok := errors.AsType[*UnreachableError](err)
	return ok
}

// predates says that the daemon is too old to know a field of the request, and so did nothing.
func predates(err error, field string) bool {
	failure, ok := errors.AsType[*api.Error](err)
	return ok && failure.Status == http.StatusBadRequest && strings.Contains(failure.Detail, fmt.Sprintf("unknown field %q", field))
}

// persist calls try until the daemon answers it, or has been away for patience. A daemon
// that cannot be reached at the first try is waited for only if it is expected to be there.
// Unless it is nil, lost is called before each pause.
func persist(ctx context.Context, patience time.Duration, expected bool, lost func(), try func() error) error {
	var deadline time.Time
	for wait := firstPause; ; wait = min(2*wait, lastPause) {
		began := time.Now()
		err := try()
		switch {
		case err != nil && ctx.Err() != nil:
			return context.Cause(ctx)
		case patience <= 0 || !interrupted(err) && (!expected || !unreachable(err)):
			return err
		case deadline.IsZero() || !unreachable(err) && time.Since(began) > connectTimeout:
			// An attempt that lasted was with a daemon, as one for a paused sandbox is.
			deadline = time.Now().Add(patience)
		}
		if expected = true; lost != nil {
			lost()
		}
		if err := pause(ctx, wait); err != nil {
			return err
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("lost the daemon, and it was not back within %v: %s", patience, err.Error())
		}
	}
}

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// patienceFor is how long a request that may be repeated waits for the daemon: not at all,
// unless this client leases the sandbox, and so has work to lose.
func (c *Client) patienceFor(id string) time.Duration {
	if _, leased := c.leases.Load(id); leased {
		return c.reconnect
	}
	return 0
}

// Outage is a change in whether a command can reach the daemon.
type Outage int

// Options.OnOutage is told OutageBegan, and then, if the command is reached again, OutageEnded.
const (
	OutageBegan Outage = iota + 1
	OutageEnded
)

// outage reports one loss of the daemon, unless it is over within quietOutage.
type outage struct {
	report   func(Outage)
	since    time.Time
	reported bool
}

func (o *outage) begin() {
	if o.since.IsZero() {
		o.since = time.Now()
	}
	if o.report != nil && !o.reported && time.Since(o.since) >= quietOutage {
		o.reported = true
		o.report(OutageBegan)
	}
}

func (o *outage) end(reached bool) {
	if o.reported && reached {
		o.report(OutageEnded)
	}
}
