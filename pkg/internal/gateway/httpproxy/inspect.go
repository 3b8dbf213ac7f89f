package httpproxy

import (
	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/secrets/redact"
	"github.com/weirproject/weir/pkg/internal/secrets/scan"
	"github.com/weirproject/weir/pkg/internal/wire/llm"
	"github.com/weirproject/weir/pkg/internal/wire/request"
	"github.com/weirproject/weir/pkg/internal/wire/sign"
)

var errDoH = refusal.New(api.ReasonDoH, "DNS over HTTP is not allowed; use the sandbox's own resolver")

// inspect scans the head, and a body that is small, is already in memory, or may have to be redacted.
func (x *exchange) inspect() error {
	r := &x.request
	redacts := x.flow.Redacts() && x.redactable()
	if n := r.Body.Len(); redacts {
		_, _ = r.Body.Whole(redact.MaxBody) // a larger one is scanned as it is streamed
	} else if n > 0 && n <= request.WholeLimit {
		_, _, _ = r.Body.Peek(request.WholeLimit)
	}
	if err := r.Body.Err(); err != nil {
		return err
	}
	body, whole := r.Body.Buffered()
	if len(body) > 0 && scan.DoH(r) {
		return errDoH
	}
	x.watch = x.flow.Watch(x.use.Expected)
	err := x.readMCP()
	if err == nil && x.flow.Scans() {
		err = x.conn.sandbox.Scanner().Head(r, x.watch)
	}
	if names := x.call.Form.UnusualNames(); err == nil && names != nil {
		err = x.flow.ScanText(names)
	}
	if err == nil && whole && len(body) > 0 {
		err = x.flow.Scan(func(s *scan.Scanner) error {
			if redacts {
				return x.redact(s, body)
			}
			return s.Whole(body, r.Header, x.watch)
		})
	}
	if err == nil && whole {
		err = x.checkTrailer()
	}
	return err
}

// redactable reports whether the body is text that Weir can wait for. One of
// unknown length may be a stream, whose sender waits for the reply.
func (x *exchange) redactable() bool {
	r := &x.request
	if sign.IsChunked(r.Header.Get("X-Amz-Content-Sha256")) { // its length and checksum are part of its framing
		return false
	}
	kind := r.Header.Get("Content-Type")
	return x.endpoint.API != llm.None || redact.IsText(kind) && (r.Body.Len() >= 0 || redact.IsDocument(kind))
}

func (x *exchange) redact(s *scan.Scanner, body []byte) error {
	x.redaction = x.flow.Redaction(x.watch, x.endpoint.API != llm.None)
	clean, err := x.redaction.Scan(s, body, x.request.Header)
	if clean == nil {
		return err
	}
	x.use.ReplaceBody(clean, func(r *request.Request) { redact.Redigest(r.Header, clean) })
	return x.request.Body.Reserve(len(clean))
}

func (x *exchange) checkTrailer() error {
	trailer := x.request.Trailer
	if len(trailer) == 0 {
		return nil
	}
	if refused := checkTrailer(trailer); refused != nil {
		return refused
	}
	return x.flow.Scan(func(s *scan.Scanner) error { return s.Header(trailer, x.watch) })
}
