package main

import (
	"errors"
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weirproject/weir/pkg/api"
)

// idleSession has a command that has ended, so that a hang-up signals no process.
func idleSession(patience time.Duration) *session {
	s := newSession(patience, func() {})
	s.job = &job{command: &command{guest: &guest{children: &reaper{}}}, table: &jobTable{}, owner: s}
	return s
}

// connect returns the host's end, after the reply.
func connect(t *testing.T, s *session, at api.GuestAttachment) (net.Conn, error) {
	t.Helper()
	host, guest := net.Pipe()
	failed := make(chan error, 1)
	go func() { failed <- s.serve(guest, at); guest.Close() }()
	if api.ReadMessage(host, api.FrameReply, new(api.GuestReply)) != nil {
		return nil, <-failed
	}
	return host, nil
}

func TestAFullLogBlocksTheCommandUntilItsClientAcknowledges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, piece := idleSession(time.Minute), make([]byte, api.MaxFrame)
		fits, emitted := api.MaxCommandLog/api.FrameCost(piece), 0
		go func() {
			for ; emitted < 2*fits; emitted++ {
				s.emit(api.FrameStdout, piece)
			}
		}()
		host, _ := connect(t, s, api.GuestAttachment{Attempt: 1})
		go func() { _, _ = io.Copy(io.Discard, host) }()
		if synctest.Wait(); emitted != fits {
			t.Errorf("%d frames were logged, and %d fit", emitted, fits)
		}
		_ = api.WriteMessage(host, api.FrameReceived, 3)
		if synctest.Wait(); emitted != fits+3 {
			t.Errorf("%d more were logged after three were acknowledged", emitted-fits)
		}
		for _, offset := range []uint64{2, 1000} {
			if _, err := connect(t, s, api.GuestAttachment{Attempt: 2, Received: offset}); err == nil {
				t.Errorf("attached at %d, outside the log", offset)
			}
		}
		s.hangUpAfter(anyAttempt)
	})
}

func TestAnEarlierAttemptCannotUndoALaterOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := idleSession(time.Minute)
		host, _ := connect(t, s, api.GuestAttachment{Attempt: 2})
		if _, err := connect(t, s, api.GuestAttachment{Attempt: 1}); err == nil {
			t.Error("it took the command")
		}
		s.hangUpAfter(1)
		host.Close()
		time.Sleep(time.Minute - time.Second)
		host, err := connect(t, s, api.GuestAttachment{Attempt: 3})
		if err != nil {
			t.Fatal(err)
		}
		host.Close()
		time.Sleep(time.Minute + time.Second)
		if _, err := connect(t, s, api.GuestAttachment{Attempt: 4}); !errors.Is(err, errNoCommand) {
			t.Errorf("after its time: %v", err)
		}
	})
}

func TestAKeyStartsOneCommand(t *testing.T) {
	table := commandTable{live: map[string]*session{}}
	if _, isNew, err := table.find(api.GuestAttachment{Key: "other"}, true); !isNew {
		t.Fatal("control:", err)
	}
	at := api.GuestAttachment{Key: "key", Attempt: 1}
	table.hangUp(at) // it has overtaken the start
	if _, isNew, err := table.find(at, true); isNew || !errors.Is(err, errNoCommand) {
		t.Errorf("new: %v, %v", isNew, err)
	}
}
