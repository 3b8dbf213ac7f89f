package llm

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"slices"
	"strings"

	"github.com/aws/smithy-go/eventstream"
	"github.com/tidwall/gjson"

	"github.com/weirproject/weir/pkg/internal/wire/media"
)

// MaxEvent is the size of the largest event, or whole reply, that is read.
const MaxEvent = 32 << 20

// Event is one unit of a reply: a server-sent event, a line, an item of Google's
// list, a message of AWS's event stream, or all of a plain reply.
type Event struct {
	// Raw is the event as it came, and Doc the JSON in it, if it has any.
	Raw, Doc []byte
	format   format
}

// Message returns the event that a WebSocket message is.
func Message(doc []byte) Event { return Event{Raw: doc, Doc: doc} }

type format int

const (
	document format = iota
	list
	lines
	serverSent
	awsEvents
)

func newEvent(f format, raw []byte) Event {
	e := Event{Raw: raw, Doc: raw, format: f}
	switch f {
	case list:
		e.Doc = raw[len(raw)-len(bytes.TrimLeft(raw, "[], \t\r\n")):]
	case serverSent:
		e.Doc = nil
		for line := range bytes.Lines(raw) {
			if data, ok := bytes.CutPrefix(line, []byte("data:")); ok {
				e.Doc = append(e.Doc, data...)
			}
		}
	case awsEvents:
		message, _ := eventstream.NewDecoder().Decode(bytes.NewReader(raw), nil) // a damaged one has no payload
		if e.Doc = message.Payload; isWrapped(e.Doc) {
			e.Doc, _ = base64.StdEncoding.DecodeString(gjson.GetBytes(e.Doc, "bytes").Str)
		}
	}
	return e
}

// isWrapped reports whether a payload of Bedrock's holds a maker's own event.
func isWrapped(payload []byte) bool { return gjson.GetBytes(payload, "bytes").Type == gjson.String }

// With returns the event's bytes with another document in it, which has as many lines.
func (e Event) With(doc []byte) []byte {
	switch e.format {
	case serverSent:
		var out []byte
		data := bytes.SplitAfter(doc, []byte("\n"))
		for line := range bytes.Lines(e.Raw) {
			if bytes.HasPrefix(line, []byte("data:")) {
				line, data = append([]byte("data:"), data[0]...), data[1:]
			}
			out = append(out, line...)
		}
		return out
	case awsEvents:
		message, _ := eventstream.NewDecoder().Decode(bytes.NewReader(e.Raw), nil) // it had a document
		if isWrapped(message.Payload) {
			old := gjson.GetBytes(message.Payload, "bytes")
			doc = slices.Concat(message.Payload[:old.Index+1], base64.StdEncoding.AppendEncode(nil, doc), message.Payload[old.Index+len(old.Raw)-1:])
		}
		message.Payload = doc
		var out bytes.Buffer
		_ = eventstream.NewEncoder().Encode(&out, message) // a buffer takes all
		return out.Bytes()
	}
	return slices.Concat(e.Raw[:len(e.Raw)-len(e.Doc)], doc)
}

// Splitter cuts a reply into events, as early as each is complete.
type Splitter struct {
	format format
	// unfinished is the next event so far. Once it is past MaxEvent, the rest of
	// the reply is given out unread.
	unfinished []byte
	overflowed bool

	depth           int
	inText, escaped bool
	lineBegun       bool
}

// NewSplitter returns a splitter for a reply of some content type. The API may be None.
func NewSplitter(api API, contentType string) *Splitter {
	s := &Splitter{}
	switch kind := media.Type(contentType); {
	case strings.HasPrefix(kind, "text/event-stream"):
		s.format = serverSent
	case strings.HasPrefix(kind, "application/vnd.amazon.eventstream"):
		s.format = awsEvents
	case media.IsJSONLines(kind):
		s.format = lines
	case api == Gemini:
		s.format = list
	}
	return s
}

// Held returns how much memory the splitter holds.
func (s *Splitter) Held() int { return cap(s.unfinished) }

// Split calls emit for each event that p completes, and with last set for what
// is left. The events' bytes add up to the reply, and are emit's to keep.
func (s *Splitter) Split(p []byte, last bool, emit func(Event)) {
	for len(p) > 0 {
		n, complete := s.take(p)
		s.unfinished, p = append(s.unfinished, p[:n]...), p[n:]
		if s.overflowed = s.overflowed || len(s.unfinished) > MaxEvent; s.overflowed {
			emit(Event{Raw: append(s.unfinished, p...)})
			s.unfinished = nil
			return
		}
		if complete {
			emit(newEvent(s.format, s.unfinished))
			s.unfinished = nil
		}
	}
	if last && len(s.unfinished) > 0 {
		emit(newEvent(s.format, s.unfinished))
		s.unfinished = nil
	}
}

// take returns how much of p belongs to the unfinished event, and whether that completes it.
func (s *Splitter) take(p []byte) (n int, complete bool) {
	switch s.format {
	case awsEvents:
		const prefix = 4
		have := len(s.unfinished)
		if have < prefix {
			return min(len(p), prefix-have), false
		}
		left := max(1, int(min(binary.BigEndian.Uint32(s.unfinished), 2*MaxEvent))-have)
		return min(len(p), left), left <= len(p)
	case lines, serverSent:
		for i, c := range p {
			if c == '\n' && (s.format == lines || !s.lineBegun) {
				return i + 1, true
			}
			s.lineBegun = c != '\n' && (s.lineBegun || c != '\r')
		}
		return len(p), false
	}
	for i, c := range p {
		switch {
		case s.inText:
			s.inText, s.escaped = s.escaped || c != '"', !s.escaped && c == '\\'
		case c == '"':
			s.inText = true
		case c == '{', c == '[' && s.format == document:
			s.depth++
		case c == '}', c == ']' && s.format == document:
			if s.depth--; s.depth == 0 {
				return i + 1, true
			}
		}
	}
	return len(p), false
}
