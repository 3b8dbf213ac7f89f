package broker

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"strconv"
	"sync"

	"github.com/weirproject/weir/pkg/internal/base/match"
	"github.com/weirproject/weir/pkg/internal/wire/request"
)

// An exchange is an OAuth token endpoint. What is traded there goes to exactly
// this URL, since any other at the host might store or echo it.
type exchange struct {
	url, host, path string
	port            uint16
	slots           []slot
}

func parseExchange(text string, slots ...slot) (*exchange, error) {
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "https" && u.Scheme != "http" || u.User != nil {
		return nil, errors.New("it must be a URL, such as \"https://oauth2.googleapis.com/token\"")
	}
	host, err := match.NormalHost(u.Hostname())
	if err != nil {
		return nil, err
	}
	port, err := strconv.ParseUint(cmp.Or(u.Port(), map[string]string{"http": "80", "https": "443"}[u.Scheme]), 10, 16)
	if err != nil {
		return nil, errors.New("its port is out of range")
	}
	return &exchange{url: text, host: host, path: cmp.Or(u.EscapedPath(), "/"), port: uint16(port), slots: slots}, nil
}

func (e *exchange) matches(r *request.Request) bool {
	return e != nil && r.Host == e.host && r.Port == e.port && r.Path == e.path && r.Method == http.MethodPost
}

func (e *exchange) allSlots() []slot {
	if e == nil {
		return nil
	}
	return e.slots
}

// takeTurn waits until no other exchange of the node uses the credential's
// refresh token, and returns the function that ends the turn.
func (b *Broker) takeTurn(ctx context.Context, id string) (done func(), err error) {
	b.mu.Lock()
	if b.turns[id] == nil {
		b.turns[id] = make(chan struct{}, 1)
	}
	turn := b.turns[id]
	b.mu.Unlock()
	select {
	case turn <- struct{}{}:
		return sync.OnceFunc(func() { <-turn }), nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
