//go:build soak

package soak

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

const (
	event  = "data: a token\n\n"
	events = 10
)

var (
	prompt   = strings.Repeat(`{"role": "user", "content": "func main() {\n\tfmt.Println(1)\n}"},`, 1500)
	download = strings.Repeat("0123456789 abcd\n", 1<<16)
)

// agent is one sandbox of a crowd. It does one thing at a time.
type agent struct {
	*lab.Sandbox
	crowd           *crowd
	n               int
	credential, key string
	http1, http2    *http.Client
	revoked         toggle
	// long lasts the whole soak, since nothing that changes concerns it.
	long net.Conn

	statuses []int // by serial number
	relays   int
}

func newAgent(c *crowd, n int) *agent {
	s := c.daemon.Create("--policy", fmt.Sprint("p", n), "--ttl", "0")
	a := &agent{Sandbox: s, crowd: c, n: n, credential: fmt.Sprint("key-", n), key: s.Env("KEY"), http1: http1Client(s), http2: s.Client()}
	a.long, a.relays = must(s.Dial(c.T.Context(), "tcp", "tcp.example.com:7"))(c.T), 1
	c.T.Cleanup(func() { _ = a.long.Close() })
	a.echo(a.long)
	return a
}

func (a *agent) act() {
	client := []*http.Client{a.http1, a.http2}[rand.N(2)]
	switch roll := rand.N(100); {
	case roll < 45:
		a.useKey(client, "small", "", "")
	case roll < 53:
		client.CloseIdleConnections()
		a.useKey(client, "fresh", "", "")
	case roll < 61:
		a.useKey(client, "prompt", prompt, "")
	case roll < 63:
		a.useKey(client, "download", "", download)
	case roll < 68:
		a.useKey(client, "events", "", strings.Repeat(event, events))
	case roll < 78:
		a.expect(a.request(client, "bare", "", ""), "")
	case roll < 86:
		a.passGate(client)
	case roll < 89:
		if other := a.crowd.agents[rand.N(len(a.crowd.agents))]; other != a {
			a.expect(a.request(client, "stolen", other.key, ""), api.ReasonCredentialScope)
		}
	case roll < 92:
		a.expect(a.request(client, "leak", "", prompt[:1000]+" "+realKey(a.n)), api.ReasonSecret)
	case roll < 96:
		a.echo(a.long)
	default:
		a.relay([]string{"tcp", "udp"}[rand.N(2)])
	}
}

func (a *agent) path(kind string) string { return fmt.Sprintf("/%s/%d/%d", kind, a.n, len(a.statuses)) }

func (a *agent) request(client *http.Client, kind, key, body string) outcome {
	method := http.MethodGet
	if body != "" {
		method = http.MethodPost
	}
	got := send(a.crowd.T.Context(), client, method, "https://api.example.com"+a.path(kind), key, body)
	a.statuses = append(a.statuses, got.status)
	return got
}

// expect demands a refusal for a reason, or with none, success.
func (a *agent) expect(got outcome, reason api.Reason) {
	if got.reason != reason || reason == "" && got.status != http.StatusOK {
		a.crowd.fail("request %d of sandbox %d: got %v, want the reason %q", len(a.statuses)-1, a.n, got, reason)
	}
}

// raced is expect for a request that a toggle refuses while it is on. One that
// was in flight when it was thrown may also be cut short.
func (a *agent) raced(s *toggle, reason api.Reason, request func() outcome) outcome {
	began := s.Load()
	got := request()
	switch off, on := s.since(began); {
	case !on:
		a.expect(got, "")
	case !off || got.status != 0 && got.status != http.StatusOK:
		a.expect(got, reason)
	default: // the log may have the status that was on its way
		a.statuses[len(a.statuses)-1] = 0
	}
	return got
}

func (a *agent) useKey(client *http.Client, kind, body, rest string) {
	want := fmt.Sprintln(a.path(kind), len(body), "Bearer", a.key)
	got := a.raced(&a.revoked, api.ReasonRevoked, func() outcome { return a.request(client, kind, a.key, body) })
	if got.status == http.StatusOK && got.text != want+rest {
		a.crowd.fail("got %v, want %q and %d bytes more", got, want, len(rest))
	}
}

func (a *agent) passGate(client *http.Client) {
	a.raced(&a.crowd.gate, api.ReasonRule, func() outcome { return a.request(client, "gate", "", "") })
}

func (a *agent) relay(network string) {
	conn, err := a.Dial(a.crowd.T.Context(), network, network+".example.com:7")
	if err != nil {
		a.crowd.fail("sandbox %d: %v", a.n, err)
		return
	}
	if network == "udp" {
		// Kept open, or a later flow could get its port and be taken for it.
		time.AfterFunc(3*time.Minute, func() { _ = conn.Close() })
	} else {
		defer conn.Close()
	}
	a.relays++
	a.echo(conn)
}

func (a *agent) echo(conn net.Conn) {
	_ = conn.SetDeadline(time.Now().Add(lab.Patience))
	word := a.path("echo")
	got := make([]byte, len(word))
	_, _ = io.WriteString(conn, word)
	if _, err := io.ReadFull(conn, got); err != nil || string(got) != word {
		a.crowd.fail("%s: sent %q, got %q, %v", conn.LocalAddr().Network(), word, got, err)
	}
}
