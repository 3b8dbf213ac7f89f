package mcp

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"

	"github.com/weirproject/weir/pkg/api"
)

const (
	// maxPending is how many unanswered requests of each side are remembered, and maxID how long the server's ids may be for that.
	maxPending = 1 << 14
	maxID      = 256
	// maxAnswer bounds an error for the server, which repeats its ids.
	maxAnswer = 256 << 10
	// maxLogLine is how much of a line of standard error waits for its end.
	maxLogLine = 1 << 20
)

// envelope is the part of a message that says what it answers or asks.
type envelope struct {
	ID     json.RawMessage
	Method string
	Params struct {
		Name      string
		RequestID json.RawMessage
	}
}

// envelopes reads a message or a batch, as far as it can.
func envelopes(doc []byte) (list []envelope, isBatch bool) {
	decoder := json.NewDecoder(bytes.NewReader(doc))
	if isBatch = bytes.HasPrefix(bytes.TrimSpace(doc), []byte("[")); isBatch {
		_, _ = decoder.Token() // the bracket that was just seen
	}
	for len(list) < MaxBatch && decoder.More() {
		var e envelope
		_ = decoder.Decode(&e) // a member of another type leaves the others
		list = append(list, e)
	}
	return list, isBatch
}

// key is the same for an id however it is written.
func key(id json.RawMessage) string {
	var text string
	if json.Unmarshal(id, &text) == nil {
		return `"` + text
	}
	return string(id)
}

// unanswered is a request of the client's that the server has yet to answer.
type unanswered struct {
	id   json.RawMessage
	tool string
}

// expect remembers the requests in a message on its way to the server.
func (r *Relay) expect(message []byte) {
	list, _ := envelopes(message)
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.pending == nil {
		r.pending = map[string]unanswered{}
	}
	for _, e := range list {
		switch {
		case e.Method == "notifications/cancelled":
			delete(r.pending, key(e.Params.RequestID))
		case e.Method == "":
			delete(r.asked, key(e.ID))
		case e.ID == nil || len(r.pending) == maxPending:
		case e.Method == "tools/call":
			r.pending[key(e.ID)] = unanswered{e.ID, e.Params.Name}
		default:
			r.pending[key(e.ID)] = unanswered{id: e.ID}
		}
	}
}

// noteAsked remembers the requests in a message on its way to the client.
func (r *Relay) noteAsked(list []envelope) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.asked == nil {
		r.asked = map[string]bool{}
	}
	for _, e := range list {
		if e.Method != "" && e.ID != nil && len(e.ID) <= maxID && len(r.asked) < maxPending {
			r.asked[key(e.ID)] = true
		}
	}
}

// takeAsked reports whether the server waits for an answer with this id, and forgets that.
func (r *Relay) takeAsked(id json.RawMessage) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	defer delete(r.asked, key(id))
	return r.asked[key(id)]
}

// Stdout returns the writer for the server's output. It passes on whole lines, so
// that no refusal lands in the middle of one.
func (r *Relay) Stdout(ctx context.Context) io.Writer { return &stdout{ctx: ctx, relay: r} }

type stdout struct {
	ctx     context.Context
	relay   *Relay
	partial []byte
}

func (w *stdout) Write(p []byte) (int, error) {
	for piece := range bytes.Lines(p) {
		piece, whole := bytes.CutSuffix(piece, []byte("\n"))
		if w.partial = append(w.partial, piece...); len(w.partial) > api.MaxMCPOutput {
			return 0, fmt.Errorf("the MCP server sent a message of more than %d MiB", api.MaxMCPOutput>>20)
		}
		if !whole {
			break
		}
		line := w.partial
		if w.partial = nil; len(bytes.TrimSpace(line)) > 0 {
			if err := w.relay.deliver(w.ctx, line); err != nil {
				return 0, err
			}
		}
	}
	return len(p), nil
}

// deliver passes on one of the server's messages. If it is refused, whoever waits for it is told why.
func (r *Relay) deliver(ctx context.Context, line []byte) error {
	list, isBatch := envelopes(line)
	output := api.MCPOutput{Data: line}
	// The ids are the client's own, so that an error carries nothing of the server's.
	var answered []json.RawMessage
	r.mu.Lock()
	for _, e := range list {
		if asked, ok := r.pending[key(e.ID)]; ok && e.Method == "" {
			delete(r.pending, key(e.ID))
			if answered = append(answered, asked.id); asked.tool != "" {
				output.Tools = append(output.Tools, asked.tool)
			}
		}
	}
	r.mu.Unlock()

	verdict := r.JudgeOutput(ctx, output)
	if verdict.Refusal == nil {
		r.noteAsked(list)
		return r.writeClient(passed(verdict, line))
	}
	// A server that is busy writing does not read, so this must not wait for it.
	if body, ok := Answer(line, *verdict.Refusal); ok && len(body) <= maxAnswer && r.answering.Load() < MaxWaiting {
		r.answering.Add(1)
		go func() {
			defer r.answering.Add(-1)
			r.writeServer(body)
		}()
	}
	if body, ok := failures(answered, isBatch, *verdict.Refusal); ok {
		return r.writeClient(body)
	}
	return nil
}

// passed returns what a verdict lets through of a message.
func passed(verdict api.MCPVerdict, message []byte) []byte {
	if verdict.Replacement != nil {
		return verdict.Replacement
	}
	return message
}

// Stderr returns the writer for the server's standard error, which passes on to log
// the whole lines of each write. Close passes on the rest.
func (r *Relay) Stderr(ctx context.Context, log io.Writer) io.WriteCloser {
	return &stderr{ctx: ctx, relay: r, log: log}
}

type stderr struct {
	ctx     context.Context
	relay   *Relay
	log     io.Writer
	partial []byte
}

func (w *stderr) Write(p []byte) (int, error) {
	end := bytes.LastIndexByte(p, '\n') + 1
	if end == 0 && len(w.partial) >= maxLogLine {
		end = len(p)
	}
	if end > 0 {
		w.partial = append(w.partial, p[:end]...)
		if err := w.Close(); err != nil {
			return 0, err
		}
	}
	w.partial = append(w.partial, p[end:]...)
	return len(p), nil
}

func (w *stderr) Close() (err error) {
	text := w.partial
	if w.partial = nil; len(text) == 0 {
		return nil
	}
	if verdict := w.relay.JudgeOutput(w.ctx, api.MCPOutput{Data: text, Stderr: true}); verdict.Refusal == nil {
		_, err = w.log.Write(passed(verdict, text))
	} else {
		_, err = fmt.Fprintf(w.log, "weir: withheld from the server's standard error: %s\n", verdict.Refusal.Detail)
	}
	return err
}
