package proxy

import (
	"bytes"
	"io"
	"net/http"
	"strings"

	"github.com/weirproject/weir/pkg/internal/request"
)

// meter is a reply's body that hands each of its JSON documents to a budget: the
// data of each server-sent event, each line of a stream of JSON, or the whole.
type meter struct {
	io.ReadCloser
	count         func(doc []byte)
	events, lines bool
	// line and data are unfinished. Past request.PeekLimit they are cut, and
	// then no longer parse.
	line, data []byte
}

func newMeter(resp *http.Response, count func([]byte)) *meter {
	kind := strings.ToLower(resp.Header.Get("Content-Type"))
	events := strings.HasPrefix(kind, "text/event-stream")
	return &meter{
		ReadCloser: resp.Body, count: count, events: events,
		lines: events || strings.Contains(kind, "ndjson") || strings.Contains(kind, "jsonl"),
	}
}

func (m *meter) Read(p []byte) (int, error) {
	n, err := m.ReadCloser.Read(p)
	rest := p[:n]
	for m.lines {
		line, after, ended := bytes.Cut(rest, []byte("\n"))
		if !ended {
			break
		}
		m.line, rest = bounded(m.line, line), after
		m.endLine()
	}
	if m.line = bounded(m.line, rest); err != nil {
		m.endLine()
		m.endLine() // an event that was cut off counts too
	}
	return n, err
}

func (m *meter) endLine() {
	line := bytes.TrimSuffix(m.line, []byte("\r"))
	if data, ok := bytes.CutPrefix(line, []byte("data:")); ok && m.events {
		m.data = append(bounded(m.data, data), '\n')
	} else if !m.events && len(line) > 0 {
		m.count(line)
	} else if len(line) == 0 && len(m.data) > 0 {
		m.count(m.data)
		m.data = m.data[:0]
	}
	m.line = m.line[:0]
}

func bounded(to, more []byte) []byte {
	return append(to, more[:max(0, min(len(more), request.PeekLimit-len(to)))]...)
}
