package mcp

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/wire/jsonvalue"
)

// Limits on a session over standard streams.
const (
	// MaxFromServer bounds one of the server's messages.
	MaxFromServer = 64 << 20
	// MaxWaiting is how many messages may await their verdict at once.
	MaxWaiting = 64
)

// Relay stands between a client and a server that speak on standard streams,
// one message a line. It is also the io.Writer for the server's output.
type Relay struct {
	// Judge returns nil to let a message of the client's through. The next one
	// waits until it has returned, or has called held.
	Judge func(ctx context.Context, message []byte, held func()) *api.Problem
	// Client and Server are where messages to each go.
	Client, Server io.Writer

	toClient, toServer sync.Mutex
	partial            []byte // the server's unfinished line

	mu      sync.Mutex
	waiting map[string]context.CancelFunc // by request id
}

// lineEnds are what some servers would split a line at, although JSON allows
// them within a string.
var lineEnds = strings.NewReplacer("\u0085", `\u0085`, "\u2028", `\u2028`, "\u2029", `\u2029`)

// Run passes on the client's messages until its input ends. What is still held
// by then is dropped.
func (r *Relay) Run(ctx context.Context, in io.Reader) error {
	var judging sync.WaitGroup
	defer judging.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	r.waiting = map[string]context.CancelFunc{}
	slots := make(chan struct{}, MaxWaiting)

	lines := bufio.NewScanner(in)
	lines.Buffer(nil, api.MaxMCPMessage)
	for lines.Scan() {
		if len(bytes.TrimSpace(lines.Bytes())) == 0 {
			continue
		}
		// Without its white space, no server can read the line as two messages.
		var compact bytes.Buffer
		if json.Compact(&compact, lines.Bytes()) != nil {
			r.answer([]byte(`{"jsonrpc":"2.0","id":null,"error":{"code":-32700,"message":"refused by Weir: the line is not JSON"}}`))
			continue
		}
		message := []byte(lineEnds.Replace(compact.String()))
		wanted, release := r.track(ctx, message)
		select {
		case slots <- struct{}{}:
		default:
			release()
			r.refuse(message, Problem(api.ReasonLimit, fmt.Sprintf("%d messages are held already", MaxWaiting)))
			continue
		}

		// Order is kept, but a message that waits for an approver lets others by.
		next := make(chan struct{})
		letBy := sync.OnceFunc(func() { close(next) })
		judging.Go(func() {
			defer letBy()
			problem := r.Judge(wanted, message, letBy)
			abandoned := wanted.Err() != nil
			release()
			switch {
			case abandoned:
			case problem != nil:
				r.refuse(message, problem)
			default:
				r.toServer.Lock()
				_, _ = r.Server.Write(append(message, '\n')) // the server's end shows in its exit
				r.toServer.Unlock()
			}
			<-slots
		})
		<-next
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("the MCP client sent a message of more than %d MiB", api.MaxMCPMessage>>20)
	}
	return lines.Err()
}

// track returns a context that ends if the client cancels this request, and
// ends that of a request which this message cancels.
func (r *Relay) track(ctx context.Context, message []byte) (_ context.Context, release func()) {
	var m struct {
		ID     json.RawMessage
		Method string
		Params struct{ RequestID json.RawMessage }
	}
	_ = json.Unmarshal(message, &m) // a batch cannot be cancelled
	ctx, cancel := context.WithCancel(ctx)
	r.mu.Lock()
	defer r.mu.Unlock()
	if earlier := r.waiting[string(m.Params.RequestID)]; earlier != nil && m.Method == "notifications/cancelled" {
		earlier()
	}
	id := string(m.ID)
	if id == "" || m.Method == "" || r.waiting[id] != nil {
		return ctx, cancel
	}
	r.waiting[id] = cancel
	return ctx, func() {
		cancel()
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.waiting, id)
	}
}

// Name says what a message is, such as "initialize" or "tools/call/search". It
// is empty for a reply, and joins the names in a batch.
func Name(message []byte) string {
	var names []string
	for _, m := range Messages(jsonvalue.Parse(message)) {
		name, _ := m.Method.(string)
		if tool, ok := m.Tool.(string); ok {
			name += "/" + tool
		}
		names = append(names, name)
	}
	return strings.Join(names, ",")
}

// Problem words a refusal for a JSON-RPC error's data.
func Problem(reason api.Reason, detail string) *api.Problem {
	status := http.StatusForbidden
	return &api.Problem{Type: "about:blank", Title: http.StatusText(status), Status: status, Reason: reason, Detail: detail}
}

func (r *Relay) refuse(message []byte, problem *api.Problem) {
	if body, ok := Answer(message, *problem); ok {
		r.answer(body)
	}
}

func (r *Relay) answer(body []byte) {
	r.toClient.Lock()
	defer r.toClient.Unlock()
	_, _ = r.Client.Write(append(body, '\n')) // the client's end shows in its input
}

// Write passes on the server's output in whole lines, so that no refusal lands
// in the middle of one.
func (r *Relay) Write(p []byte) (int, error) {
	r.toClient.Lock()
	defer r.toClient.Unlock()
	end := bytes.LastIndexByte(p, '\n') + 1
	if end > 0 {
		if _, err := r.Client.Write(append(r.partial, p[:end]...)); err != nil {
			return 0, err
		}
		r.partial = nil
	}
	if r.partial = append(r.partial, p[end:]...); len(r.partial) > MaxFromServer {
		return 0, fmt.Errorf("the MCP server sent a message of more than %d MiB", MaxFromServer>>20)
	}
	return len(p), nil
}
