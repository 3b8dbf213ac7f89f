package redact

import (
	"bytes"
	"cmp"
	"encoding/json"
	"slices"

	"github.com/weirproject/weir/pkg/internal/base/memory"
	"github.com/weirproject/weir/pkg/internal/wire/jsonstring"
	"github.com/weirproject/weir/pkg/internal/wire/llm"
)

const (
	// maxWaiting is how much of a reply may wait for the end of a marker.
	maxWaiting = 1 << 20
	// entrySize is what an event or an edit takes beside its text.
	entrySize = 128
)

// Restorer turns the markers in a model's events back into their text. An event
// that ends in the start of a marker waits, with those behind it, until the
// marker is whole or is none. So no event is added, dropped or moved.
type Restorer struct {
	table *Table
	// begun has the unfinished marker of each sequence of pieces.
	begun   map[string]*fragment
	waiting []*waitingEvent
	size    int
	// lease has the events that wait or were last returned, with what is restored in them.
	lease memory.Lease
	err   error
}

type waitingEvent struct {
	llm.Event
	edits []edit
}

// fragment is the start of a marker, and where its parts stand.
type fragment struct {
	text  []byte
	parts []place
}

type place struct {
	event    *waitingEvent
	from, to int
}

// NewRestorer returns a restorer for the replies to what was redacted with a table.
func NewRestorer(t *Table) *Restorer {
	return &Restorer{table: t, begun: map[string]*fragment{}, lease: t.Memory.Part()}
}

// Err returns the refusal of memory that has stopped the restoring, if any. A nil Restorer has none.
func (r *Restorer) Err() error {
	if r == nil {
		return nil
	}
	return r.err
}

func (r *Restorer) take(n int) bool {
	if r.err == nil {
		r.err = r.lease.Take(n)
	}
	return r.err == nil
}

// Event takes the next event, and returns those that can now be passed on.
func (r *Restorer) Event(event llm.Event) [][]byte {
	if len(r.waiting) == 0 {
		_ = r.lease.Set(0) // less is never refused
	}
	if !r.take(2*len(event.Raw) + entrySize) {
		return nil
	}
	e := &waitingEvent{Event: event}
	r.waiting, r.size = append(r.waiting, e), r.size+len(e.Raw)
	if (len(r.begun) > 0 || bytes.IndexByte(e.Doc, '[') >= 0) && json.Valid(e.Doc) {
		for s := range jsonstring.All(e.Doc) {
			if role := llm.RoleOf(e.Doc, s); !role.Signed {
				r.restore(e, s, role)
			}
		}
	}
	if len(r.begun) > 0 && r.size <= maxWaiting {
		return nil
	}
	return r.Flush()
}

// Flush returns the events that wait, at the end of a reply.
func (r *Restorer) Flush() (events [][]byte) {
	for _, e := range r.waiting {
		if e.edits != nil {
			slices.SortFunc(e.edits, func(a, b edit) int { return cmp.Compare(a.from, b.from) })
			e.Raw = e.With(apply(e.Doc, e.edits))
		}
		events = append(events, e.Raw)
	}
	r.waiting, r.size = nil, 0
	clear(r.begun)
	return events
}

// restore works on a string as it is written, since a marker needs no escapes.
func (r *Restorer) restore(e *waitingEvent, s *jsonstring.String, role llm.Role) {
	text, at, sequence := e.Doc[:s.To], s.From, ""
	if at == s.To || len(r.begun) == 0 && bytes.IndexByte(text[at:], '[') < 0 {
		return
	}
	if role.Piece {
		sequence = llm.Sequence(e.Doc, s)
	}
	start := r.begun[sequence]
	delete(r.begun, sequence)
	for ; at < len(text); start = nil {
		if start == nil {
			next := bytes.IndexByte(text[at:], '[')
			if next < 0 {
				return
			}
			start, at = &fragment{}, at+next
		}
		joined := append(start.text, text[at:min(len(text), at+maxMarker)]...)
		switch original, size, more := r.table.original(joined); {
		case more && role.Piece:
			r.begun[sequence] = &fragment{joined, append(start.parts, place{e, at, len(text)})}
			return
		case size > 0:
			// A few bytes of marker can stand for a megabyte, which is escaped and then copied twice.
			if !r.take(3*len(original) + entrySize) {
				return
			}
			end := at + size - len(start.text)
			replace(append(start.parts, place{e, at, end}), original, role)
			at = end
		case start.parts == nil:
			at++
		}
	}
}

// replace puts the original where a marker begins, and removes the marker's other parts.
func replace(parts []place, original string, role llm.Role) {
	if original = jsonstring.Escape(original); role.JSON {
		original = jsonstring.Escape(original)
	}
	for _, p := range parts {
		p.event.edits, original = append(p.event.edits, edit{p.from, p.to, original}), ""
	}
}
