//go:build interop

package interop

import (
	"crypto/sha3"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
)

// The real keys of the model providers, which only Weir and the stand-ins hold.
const (
	anthropicKey = "made-up-Vb7Kq2Xn4Rt9Lm1Zp8Wc3Hd6Bs5Jf0Ya"
	openAIKey    = "made-up-Gy3Tn8Qw1Ze6Uk4Mc9Ra2Pd7Lx5Hs0Vj"
)

type object = map[string]any

// modelTurn is what a model says, and the tool that it then calls, if any.
// An input that is a string goes to a free-form tool.
type modelTurn struct {
	text  string
	tool  string
	input any
}

// modelScript chooses a turn from a request, and the tool results that its conversation holds so far.
type modelScript func(request []byte, results []string) modelTurn

// tokenCount has the cached and the written tokens within input, as the flow log does.
type tokenCount struct{ input, output, cached, written int64 }

func (c *tokenCount) add(d tokenCount) {
	*c = tokenCount{c.input + d.input, c.output + d.output, c.cached + d.cached, c.written + d.written}
}

// modelRecord is what a scripted model has seen and done.
type modelRecord struct {
	// received is every request, and results the tool results of the longest conversation.
	received string
	results  []string
	tokens   tokenCount
	models   []string
	tools    []string
	// verified counts the signed thinking blocks that came back.
	verified int
	// posts and messages count requests by how they came: over HTTP, or on a WebSocket.
	posts, messages int
}

// scriptedModel stands in for a provider. All that it knows of a guest's files is what it is sent.
type scriptedModel struct {
	t *testing.T
	// noSocket declines WebSockets, as many gateways do.
	noSocket bool

	mu     sync.Mutex
	script modelScript
	record modelRecord
}

// follow starts a new conversation.
func (m *scriptedModel) follow(script modelScript) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.script, m.record.results = script, nil
}

func (m *scriptedModel) update(change func(*modelRecord)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change(&m.record)
}

func (m *scriptedModel) seen() (record modelRecord) {
	m.update(func(r *modelRecord) { record = *r })
	return record
}

// next runs the script. A prompt cache holds only if earlier results come again unchanged.
func (m *scriptedModel) next(request []byte, results []string) (turn modelTurn) {
	m.update(func(r *modelRecord) {
		for i := range min(len(results), len(r.results)) {
			if results[i] != r.results[i] {
				m.t.Errorf("result %d changed between turns, from\n%s\nto\n%s", i, r.results[i], results[i])
			}
		}
		r.results, turn = results, m.script(request, results)
	})
	return turn
}

// signThinking returns what looks like a provider's signature: a long run of random base64.
func signThinking(text string) string {
	return base64.StdEncoding.EncodeToString(sha3.SumSHAKE128([]byte(text), 900))
}

func (m *scriptedModel) verify(thinking, signature string) {
	if signature != signThinking(thinking) {
		m.t.Errorf("thinking no longer fits its signature: %s", thinking)
	}
	m.update(func(r *modelRecord) { r.verified++ })
}

// bill records an exchange, and returns what it cost.
func (m *scriptedModel) bill(model string, request []byte, turn modelTurn) tokenCount {
	input := int64(len(request) / 4)
	cost := tokenCount{input: input, output: int64(len(turn.text+turn.arguments()) / 4), cached: input / 2}
	if strings.Contains(model, "claude") {
		cost.written = input / 5
	}
	m.update(func(r *modelRecord) {
		r.received += string(request) + "\n"
		r.tokens.add(cost)
		r.models = append(r.models, model)
		if turn.tool != "" {
			r.tools = append(r.tools, turn.tool)
		}
	})
	return cost
}

func (t modelTurn) arguments() string {
	if t.input == nil {
		return ""
	}
	if text, ok := t.input.(string); ok {
		return text
	}
	return toJSON(t.input)
}

func toJSON(v any) string {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(v); err != nil {
		panic(err)
	}
	return strings.TrimSuffix(text.String(), "\n")
}

// pieces cuts text so finely that every marker is split over several events.
func pieces(text string) (all []string) {
	for piece := range slices.Chunk([]rune(text), 7) {
		all = append(all, string(piece))
	}
	return all
}

// contentText reads content that is a string, or a list of parts with text.
func contentText(content json.RawMessage) (text string) {
	var parts []struct{ Text string }
	if json.Unmarshal(content, &parts) != nil {
		_ = json.Unmarshal(content, &text)
	}
	for _, part := range parts {
		text += part.Text
	}
	return text
}

func replyJSON(w http.ResponseWriter, status int, v any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = fmt.Fprintln(w, toJSON(v))
}

// eventStream returns a function that sends one server-sent event, named by its type if it has one.
func eventStream(w http.ResponseWriter) func(object) {
	w.Header().Set("Content-Type", "text/event-stream")
	return func(event object) {
		if kind, ok := event["type"]; ok {
			_, _ = fmt.Fprintf(w, "event: %s\n", kind)
		}
		_, _ = fmt.Fprintf(w, "data: %s\n\n", toJSON(event))
		_ = http.NewResponseController(w).Flush()
	}
}
