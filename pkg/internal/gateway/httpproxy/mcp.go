package httpproxy

import (
	"bytes"
	"cmp"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strings"

	"github.com/weirproject/weir/pkg/internal/base/memory"
	"github.com/weirproject/weir/pkg/internal/gateway/enforce"
	"github.com/weirproject/weir/pkg/internal/wire/coding"
	"github.com/weirproject/weir/pkg/internal/wire/llm"
	"github.com/weirproject/weir/pkg/internal/wire/mcp"
	"github.com/weirproject/weir/pkg/internal/wire/media"
)

const (
	eventStream = "text/event-stream"
	// maxEndpoint bounds the event in which a server of MCP's older transport says where calls go.
	maxEndpoint = 4 << 10
)

var endpointEvent = regexp.MustCompile(`(?m)^event: ?endpoint\r?$`)

// readMCP names the tools that the request calls, once its body is in memory.
func (x *exchange) readMCP() error {
	r := &x.request
	body, whole := r.Body.Buffered()
	if !whole || x.mcpRead || r.Method != http.MethodPost || x.endpoint.API != llm.None {
		return nil
	}
	if x.mcpRead = true; !media.IsJSON(media.Type(r.Header.Get("Content-Type"))) || !mcp.MayConcernTools(body) {
		return nil
	}
	s, err := x.flow.ReadMCP(body)
	x.listsTools = s.Lists
	return err
}

// hidesTools reports whether the reply may list tools that the rules deny. A stream that
// GET opens may too: a resumed one, or the one that has all replies in the older transport.
func (x *exchange) hidesTools() bool {
	r := &x.request
	return (x.listsTools || r.Method == http.MethodGet && strings.Contains(r.Header.Get("Accept"), eventStream)) && x.flow.JudgesMCP()
}

// toolFilter is a reply's body without the tools that are always denied.
type toolFilter struct {
	body io.ReadCloser
	// decoded, if not nil, is body without its Content-Encoding.
	decoded io.ReadCloser
	flow    *enforce.Flow
	// path is where the server takes calls.
	path     string
	lease    memory.Lease
	splitter *llm.Splitter
	ready    bytes.Buffer
	err      error
}

func (x *exchange) filterTools(resp *http.Response) {
	kind := media.Type(resp.Header.Get("Content-Type"))
	codings, unknown := coding.Of(resp.Header)
	if resp.StatusCode != http.StatusOK || unknown != nil || kind != eventStream && (!x.listsTools || !media.IsJSON(kind)) {
		return
	}
	t := &toolFilter{body: resp.Body, flow: x.flow, path: x.request.Path, lease: x.flow.Memory().Part(), splitter: llm.NewSplitter(llm.None, kind)}
	if len(codings) > 0 { // although Weir asked for identity
		t.decoded = codings.NewReader(resp.Body, x.flow.Memory())
		delete(resp.Header, "Content-Encoding")
	}
	resp.Body, resp.ContentLength = t, -1
	delete(resp.Header, "Content-Length")
	coding.DropDigests(resp.Header)
}

func (t *toolFilter) Read(p []byte) (n int, err error) {
	for t.ready.Len() == 0 && t.err == nil && len(p) > 0 {
		t.ready = bytes.Buffer{} // a stream does not keep the space of its largest event
		var refused error
		if refused = t.lease.Set(t.splitter.Held()); refused == nil {
			n, t.err = cmp.Or(t.decoded, t.body).Read(p)
			t.splitter.Split(p[:n], t.err != nil, func(event llm.Event) { refused = cmp.Or(refused, t.pass(event)) })
		}
		if refused != nil {
			t.ready, t.err = bytes.Buffer{}, refused
		}
	}
	if n, _ = t.ready.Read(p); t.ready.Len() > 0 {
		return n, nil
	}
	return n, t.err
}

func (t *toolFilter) pass(event llm.Event) error {
	if len(event.Raw) <= maxEndpoint && endpointEvent.Match(event.Raw) {
		if u, err := (&url.URL{Path: t.path}).Parse(string(bytes.TrimSpace(event.Doc))); err == nil {
			t.path = u.EscapedPath()
		}
	}
	if err := t.lease.Take(2 * len(event.Raw)); err != nil { // its document, and its copy in ready
		return err
	}
	shown, err := t.flow.HideTools(event.Doc, t.path)
	if shown != nil {
		event.Raw = event.With(shown)
	}
	t.ready.Write(event.Raw)
	return err
}

func (t *toolFilter) Close() error {
	err := t.body.Close() // first, since it ends a read that the decoder is in
	if t.decoded != nil {
		_ = t.decoded.Close()
	}
	return err
}
