package httpproxy

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
)

// stalledClient is a guest that sends nothing until it is interrupted.
type stalledClient struct {
	client
	reading, interrupted chan struct{}
}

func (c *stalledClient) interrupt() { close(c.interrupted) }

func (c *stalledClient) Read([]byte) (int, error) {
	select {
	case c.reading <- struct{}{}:
	case <-c.interrupted:
	}
	<-c.interrupted
	return 0, io.ErrClosedPipe
}

func TestAStalledPushIsInterruptedAndNotToldOfSuccess(t *testing.T) {
	r := requestOf("POST", "/r/git-receive-pack", "User-Agent: git/2.39", "Accept: "+pushResult)
	guest := &stalledClient{reading: make(chan struct{}), interrupted: make(chan struct{})}
	c, body := watchPush(guest, &http.Request{Method: r.Method, Header: r.Header}, guest)
	go func() {
		<-guest.reading
		c.interrupt()
	}()
	if _, err := io.ReadAll(body); err == nil {
		t.Fatal("the body ended well")
	}
	a := newAnswer(refusal.New(api.ReasonRevoked, "no"), "f10w", r)
	if a.reportToGit(c); a.status != http.StatusForbidden || !strings.Contains(string(a.body), "(revoked, flow f10w)") {
		t.Errorf("%d %s", a.status, a.body)
	}
}
