package apiserver

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"
)

func TestADrainKeepsAnIdleConnectionForTheNextCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newActivity()
		idle, busy := net.Pipe()
		a.track(idle, http.StateIdle)
		a.track(busy, http.StateActive)
		closes := func() bool {
			reply := httptest.NewRecorder()
			a.closing(http.NotFoundHandler()).ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "/", nil))
			return reply.Header().Get("Connection") == "close"
		}
		quietWithin := func(d time.Duration) bool {
			ctx, cancel := context.WithTimeout(t.Context(), d)
			defer cancel()
			return !errors.Is(a.awaitQuiet(ctx), context.DeadlineExceeded)
		}
		if closes() {
			t.Error("a reply closes its connection before the drain")
		}
		if quietWithin(time.Minute) || !closes() {
			t.Error("the drain must wait for a call, and have replies close their connections")
		}
		a.track(busy, http.StateClosed)
		if quietWithin(firstRequestWait / 2) {
			t.Error("the drain ended right after a call")
		}
		if !quietWithin(firstRequestWait) {
			t.Error("an idle connection holds the drain up")
		}
	})
}
