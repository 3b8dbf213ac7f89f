package httpproxy

import (
	"bytes"
	"cmp"
	"io"
	"net/http"
	"sync"

	"github.com/weirproject/weir/pkg/internal/base/memory"
	"github.com/weirproject/weir/pkg/internal/secrets/redact"
	"github.com/weirproject/weir/pkg/internal/wire/coding"
	"github.com/weirproject/weir/pkg/internal/wire/llm"
)

// events is a reply's body that shows each of its events to a meter. Unless it
// has a restorer, it passes every byte on as it comes.
type events struct {
	body io.ReadCloser
	// decoded, if not nil, is body without its Content-Encoding.
	decoded  io.ReadCloser
	lease    memory.Lease
	meter    *meter
	splitter *llm.Splitter
	restorer *redact.Restorer
	restored bytes.Buffer
	err      error

	// mu keeps Close apart from the work on what was read, which the scrubber may do ahead.
	mu     sync.Mutex
	closed bool
}

// readEvents has a reply's body metered, and its markers restored.
func (x *exchange) readEvents(resp *http.Response) error {
	e := &events{body: resp.Body, lease: x.flow.Memory().Part(), meter: x.meter, splitter: llm.NewSplitter(x.endpoint.API, resp.Header.Get("Content-Type"))}
	// Weir asked for identity, which a server is free to ignore. What cannot be
	// decoded is left to the scrubber, and charged as a reply without a count.
	codings, unknown := coding.Of(resp.Header)
	if len(codings) > 0 && resp.StatusCode != http.StatusPartialContent {
		e.decoded = codings.NewReader(resp.Body, x.flow.Memory())
		delete(resp.Header, "Content-Encoding")
	}
	if x.endpoint.API != llm.None && x.redaction != nil && x.redaction.Table.Restores() && unknown == nil && (e.decoded != nil || len(codings) == 0) {
		e.restorer = redact.NewRestorer(x.redaction.Table)
	}
	if e.decoded != nil || e.restorer != nil {
		resp.ContentLength = -1
		delete(resp.Header, "Content-Length")
		coding.DropDigests(resp.Header)
	}
	resp.Body = e
	return nil
}

func (e *events) Read(p []byte) (n int, err error) {
	if e.restorer == nil {
		return e.fill(p)
	}
	for e.restored.Len() == 0 && e.err == nil && len(p) > 0 {
		_, e.err = e.fill(p)
	}
	if n, _ = e.restored.Read(p); e.restored.Len() > 0 {
		return n, nil
	}
	return n, e.err
}

func (e *events) fill(p []byte) (int, error) {
	n, err := cmp.Or(e.decoded, e.body).Read(p)
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.closed {
		return 0, http.ErrBodyReadAfterClose
	}
	e.splitter.Split(p[:n], err != nil, func(event llm.Event) {
		if e.meter.read(event.Doc); e.restorer != nil {
			e.pass(e.restorer.Event(event))
		}
	})
	if err != nil && e.restorer != nil {
		e.pass(e.restorer.Flush())
	}
	if refused := cmp.Or(e.restorer.Err(), e.lease.Set(e.splitter.Held()+e.restored.Cap()+e.meter.size())); refused != nil {
		return 0, refused
	}
	return n, err
}

func (e *events) pass(ready [][]byte) {
	for _, event := range ready {
		e.restored.Write(event)
	}
}

func (e *events) Close() error {
	e.mu.Lock()
	e.closed = true
	e.mu.Unlock()
	err := e.body.Close() // first, since it ends a read that the decoder is in
	if e.decoded != nil {
		_ = e.decoded.Close()
	}
	return err
}
