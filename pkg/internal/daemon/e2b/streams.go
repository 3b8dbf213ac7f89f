package e2b

import (
	"context"
	"net/http"
	"sync"
	"time"
)

// The daemon notices a moment later that a stream has ended.
const (
	busyPatience = 2 * time.Second
	busyPause    = 50 * time.Millisecond
)

var errSaved = failure(http.StatusConflict, "the sandbox was paused, forked or snapshotted, which ends its connections")

// streams has the long calls to each sandbox. The daemon saves no sandbox from under
// one, and an SDK keeps one open for each command in the background.
type streams struct {
	mu        sync.Mutex
	bySandbox map[string]*sandboxStreams
}

type sandboxStreams struct {
	// saving is held while the sandbox is saved, and for a moment by each stream that begins.
	saving chan struct{}
	// ctx ends the streams that began since it was last saved. saving guards it.
	ctx context.Context
	end context.CancelFunc
	// users is guarded by the mu of streams.
	users int
}

// lock returns with saving held. The caller gives that up, and later calls leave.
func (s *streams) lock(ctx context.Context, id string) (_ *sandboxStreams, leave func(), _ error) {
	s.mu.Lock()
	if s.bySandbox == nil {
		s.bySandbox = map[string]*sandboxStreams{}
	}
	own := s.bySandbox[id]
	if own == nil {
		own = &sandboxStreams{saving: make(chan struct{}, 1)}
		own.ctx, own.end = context.WithCancel(context.Background())
		s.bySandbox[id] = own
	}
	own.users++
	s.mu.Unlock()
	leave = func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if own.users--; own.users == 0 {
			delete(s.bySandbox, id)
		}
	}
	select {
	case own.saving <- struct{}{}:
		return own, leave, nil
	case <-ctx.Done():
		leave()
		return nil, nil, ctx.Err()
	}
}

// with runs a stream once its sandbox is not being saved. It returns errSaved if that has ended it.
func (s *streams) with(ctx context.Context, id string, stream func(context.Context) error) error {
	own, leave, err := s.lock(ctx, id)
	if err != nil {
		return err
	}
	defer leave()
	saved := own.ctx
	<-own.saving
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(saved, cancel)()
	if err = stream(ctx); err != nil && saved.Err() != nil {
		return errSaved
	}
	return err
}

// hold keeps new streams from a sandbox while do runs. Those that run end only if do calls end.
func (s *streams) hold(id string, do func(end func()) error) error {
	own, leave, _ := s.lock(context.Background(), id) // it fails only with its context
	defer leave()
	defer func() { <-own.saving }()
	return do(func() {
		own.end()
		own.ctx, own.end = context.WithCancel(context.Background())
	})
}

// without runs a call that saves a sandbox.
func (s *streams) without(id string, save func() error) error {
	return s.hold(id, func(end func()) error { return insist(end, save) })
}

// insist ends the streams only once the daemon has said that they are in the way, so a driver that cannot save costs none.
func insist(end func(), save func() error) error {
	err := save()
	for deadline := time.Now().Add(busyPatience); errno(err) == "EBUSY" && time.Now().Before(deadline); err = save() {
		end()
		time.Sleep(busyPause)
	}
	return err
}
