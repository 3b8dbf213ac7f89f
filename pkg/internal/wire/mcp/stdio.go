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
	"sync/atomic"

	"github.com/weirproject/weir/pkg/api"
)

// MaxWaiting is how many messages may await their verdict at once.
const MaxWaiting = 64

// Relay stands between a client and a server that speak on standard streams,
// one message a line.
type Relay struct {
	// Judge is asked about each of the client's messages. The next one waits
	// until it has returned, or has called held.
	Judge func(ctx context.Context, message []byte, held func()) api.MCPVerdict
	// JudgeOutput is asked about all that the server writes.
	JudgeOutput func(ctx context.Context, output api.MCPOutput) api.MCPVerdict
	// Client and Server are where messages to each go.
	Client, Server io.Writer

	toClient, toServer sync.Mutex
	// answering counts the errors that wait for the server to read them.
	answering atomic.Int32

	mu      sync.Mutex
	waiting map[string]context.CancelFunc // by request id
	// pending has the client's unanswered requests, and asked the server's, by the keys of their ids.
	pending map[string]unanswered
	asked   map[string]bool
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
			_ = r.writeClient([]byte(`{"jsonrpc":"2.0","id":null,"error":{"code":-32700,"message":"refused by Weir: the line is not JSON"}}`))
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
			verdict := r.Judge(wanted, message, letBy)
			abandoned := wanted.Err() != nil
			release()
			switch {
			case abandoned:
			case verdict.Refusal != nil:
				r.refuse(message, verdict.Refusal)
			default:
				r.expect(message)
				r.writeServer(passed(verdict, message))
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

// Problem words a refusal for a JSON-RPC error's data.
func Problem(reason api.Reason, detail string) *api.Problem {
	status := http.StatusForbidden
	return &api.Problem{Type: "about:blank", Title: http.StatusText(status), Status: status, Reason: reason, Detail: detail}
}

// refuse tells whoever waits for a message of the client's: the client, or the server that it answers.
func (r *Relay) refuse(message []byte, problem *api.Problem) {
	if body, ok := Answer(message, *problem); ok {
		_ = r.writeClient(body) // the client's end shows in its input
	}
	var answered []json.RawMessage
	list, isBatch := envelopes(message)
	for _, e := range list {
		if e.Method == "" && r.takeAsked(e.ID) {
			answered = append(answered, e.ID)
		}
	}
	if body, ok := failures(answered, isBatch, *problem); ok {
		r.writeServer(body)
	}
}

func (r *Relay) writeClient(message []byte) error {
	r.toClient.Lock()
	defer r.toClient.Unlock()
	_, err := r.Client.Write(append(message, '\n'))
	return err
}

func (r *Relay) writeServer(message []byte) {
	r.toServer.Lock()
	defer r.toServer.Unlock()
	_, _ = r.Server.Write(append(message, '\n')) // the server's end shows in its exit
}
