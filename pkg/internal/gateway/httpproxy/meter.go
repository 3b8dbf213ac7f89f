package httpproxy

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/gateway/enforce"
	"github.com/weirproject/weir/pkg/internal/wire/llm"
)

// maxAsked is how many of a socket's unanswered requests are told apart.
const maxAsked = 256

// meter follows a flow's replies, for its record and its budgets. A WebSocket
// has one for each turn.
type meter struct {
	flow     *enforce.Flow
	endpoint llm.Endpoint

	mu    sync.Mutex
	asked []prompt // not yet answered, the oldest first
	reply llm.Reply
	// used and calls are those of the earlier turns.
	used  llm.Usage
	calls []string
}

// prompt is a request to a model.
type prompt struct {
	model string
	size  int64
}

// ask notes a request on its way.
func (m *meter) ask(model string, size int64) {
	p := prompt{model, size}
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.asked) == maxAsked {
		m.asked[maxAsked-1].size += size
	} else {
		m.asked = append(m.asked, p)
	}
	m.flow.Note(func(ev *api.Event) { ev.Model = cmp.Or(p.model, ev.Model) })
}

// answered returns the request that the current reply is to, or -1. A socket's
// replies need not come in order, and name the model with its version added.
func (m *meter) answered() int {
	best := min(0, len(m.asked)-1)
	for i, p := range m.asked {
		fits := func(p prompt) bool { return strings.HasPrefix(m.reply.Model, p.model) }
		if fits(p) && (!fits(m.asked[best]) || len(p.model) > len(m.asked[best].model)) {
			best = i
		}
	}
	return best
}

func (m *meter) readHead(resp *http.Response) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if resp.StatusCode >= 300 {
		m.asked = nil // a provider charges nothing for what it refuses
	}
	m.reply.ReadHeader(resp.Header)
	m.charge(m.reply.Usage())
}

// read takes in one document of a reply, and reports whether it ends a turn.
func (m *meter) read(doc []byte) (endsTurn bool) {
	m.flow.Meter(doc)
	m.mu.Lock()
	defer m.mu.Unlock()
	used, calls := m.reply.Usage(), len(m.reply.ToolCalls)
	m.reply.Read(doc)
	if m.reply.Usage() != used || len(m.reply.ToolCalls) != calls {
		m.charge(m.reply.Usage())
	}
	if m.reply.Counted || m.reply.Ended {
		m.noteReasoning() // before the client has the whole reply, and can send it back
	}
	if endsTurn = m.reply.Ended && m.endpoint.Socket; endsTurn {
		m.endTurn()
	}
	return endsTurn
}

// size is about what the meter keeps of the current reply.
func (m *meter) size() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return cap(m.reply.Reasoning)
}

func (m *meter) noteReasoning() {
	if text := m.reply.Reasoning; len(text) > 0 {
		m.flow.NoteReasoning(text)
		m.reply.Reasoning = nil
	}
}

// charge brings the budgets and the record up to date with the current reply.
func (m *meter) charge(used llm.Usage) {
	model := m.reply.Model
	if i := m.answered(); i >= 0 {
		model = cmp.Or(m.asked[i].model, model)
	}
	if used != (llm.Usage{}) {
		m.flow.MeterTokens(model, used)
	}
	if m.endpoint.API == llm.None {
		return
	}
	total := m.used.Plus(m.reply.Usage())
	m.flow.Note(func(ev *api.Event) {
		ev.Model, ev.ToolCalls = cmp.Or(model, ev.Model), m.allCalls()
		ev.InputTokens, ev.OutputTokens, ev.CachedTokens, ev.CacheWriteTokens = total.Input, total.Output, total.Cached, total.CacheWrite
	})
}

func (m *meter) allCalls() []string {
	calls := slices.Concat(m.calls, m.reply.ToolCalls)
	return calls[:min(len(calls), llm.MaxToolCalls)]
}

// endTurn closes the current reply. One without a count is charged an estimate,
// or a guest would only have to ask for none.
func (m *meter) endTurn() {
	i := m.answered()
	switch {
	case m.reply.Counted, m.reply.Failed, i < 0:
	case m.endpoint.API == llm.None:
		m.flow.FlagUncounted("nothing")
	default:
		m.charge(m.reply.Estimate(m.asked[i].size))
		m.flow.FlagUncounted("an estimate")
	}
	m.noteReasoning()
	if i >= 0 {
		m.asked = slices.Delete(m.asked, i, i+1)
	}
	m.used, m.calls, m.reply = m.used.Plus(m.reply.Usage()), m.allCalls(), llm.Reply{}
}

// close ends the turns that are still open.
func (m *meter) close() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for len(m.asked) > 0 {
		m.endTurn()
		_ = m.flow.NextMessage(true) // the flow is over
	}
}
