package main

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/weirproject/weir/pkg/api"
)

// maxRetired is how many keys are remembered after their commands, so that a
// request that was long on its way does not start one again.
const maxRetired = 4 * api.MaxCommands

var errNoCommand = errors.New("the command is gone: it was hung up, since its client left or did not come back in time")

// commandTable holds the sessions that outlive their connections, by key.
type commandTable struct {
	mu      sync.Mutex
	live    map[string]*session
	retired []string
}

// opener starts or finds the command of a new session.
type opener func(*session) (*job, error)

// starter returns nil if there is no command to start.
func (g *guest) starter(cmd *api.GuestCommand) opener {
	if cmd == nil {
		return nil
	}
	return func(s *session) (*job, error) { return g.run(cmd, s, nil) }
}

// connect serves one connection to a session, which it first opens if need be.
// With no attachment, the session ends with the connection.
func (g *guest) connect(conn io.ReadWriteCloser, at *api.GuestAttachment, open opener) error {
	if at == nil {
		s := newSession(0, func() {})
		s.start(open)
		return s.serve(conn, api.GuestAttachment{})
	}
	s, isNew, err := g.commands.find(*at, open != nil)
	if err != nil {
		return err
	}
	if isNew {
		s.start(open)
	}
	return s.serve(conn, *at)
}

func (t *commandTable) find(at api.GuestAttachment, mayStart bool) (s *session, isNew bool, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch s = t.live[at.Key]; {
	case s != nil:
		return s, false, nil
	case !mayStart || slices.Contains(t.retired, at.Key):
		return nil, false, errNoCommand
	case len(t.live) >= api.MaxCommands:
		return nil, false, fmt.Errorf("the sandbox has %d commands already, which is the limit", api.MaxCommands)
	}
	s = newSession(time.Duration(at.Reconnect)+api.ReconnectGrace, func() { t.retire(at.Key) })
	t.live[at.Key] = s
	return s, true, nil
}

func (t *commandTable) retire(key string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.live, key)
	t.retired = append(t.retired[max(0, len(t.retired)+1-maxRetired):], key)
}

// hangUp ends a command's session, unless its client has come back since.
func (t *commandTable) hangUp(at api.GuestAttachment) {
	// A command that is not there may still be on its way. It then finds a session that has ended.
	if s, _, err := t.find(at, true); err == nil {
		s.hangUpAfter(at.Attempt)
	}
}

func (t *commandTable) all() map[string]*session {
	t.mu.Lock()
	defer t.mu.Unlock()
	return maps.Clone(t.live)
}

// running lists the keys of the commands that have not ended.
func (t *commandTable) running() (keys []string) {
	for key, s := range t.all() {
		if s.running() {
			keys = append(keys, key)
		}
	}
	return keys
}

// hangUpAll is for a guest that is a copy of another, whose commands have no client here.
func (t *commandTable) hangUpAll() {
	for _, s := range t.all() {
		s.hangUpAfter(anyAttempt)
	}
}
