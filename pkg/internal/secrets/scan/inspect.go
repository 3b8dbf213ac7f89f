// Package scan finds secrets and DNS queries in what a guest sends, and
// scrubs real secrets from what it receives. It reports what it finds, and
// must not know which findings a policy refuses, or whose traffic it reads.
//
// A secret is looked for in three steps. The sieve marks, in one pass, where a
// secret could start, where an escape stands, and where base64 or hex could
// be. Marked starts are verified against their detector. Escapes and encoded
// runs are decoded, and the result goes through the same steps.
package scan

import (
	"crypto/sha256"
	"encoding/hex"
	"net/http"
	"strings"
	"unsafe"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/memory"
	"github.com/weirproject/weir/pkg/internal/wire/request"
)

// Held is a real secret that Weir holds.
type Held struct {
	Name   string
	Secret []byte
}

// Finding is a secret, or something that could hide one. It holds no text
// that the guest chose, but for the name of a header.
type Finding struct {
	// Reason is ReasonSecret or ReasonUnscannable.
	Reason api.Reason
	// Detector names the detector, or is "held:" and the name of a held secret.
	Detector string
	// Fingerprint is the same for one secret in any encoding.
	Fingerprint string
	// Where is "path", "query", "header X-Name", "body", "message" or "name".
	Where string
	// Detail is a sentence for the agent and the log.
	Detail string
	// Precise is false for a guess, which should only be flagged.
	Precise bool
	Held    bool
}

// Watch receives the results of a scan. Any function may be nil.
type Watch struct {
	// Memory is what the scan's decoders and buffers count against. Its refusal stops the traffic.
	Memory *memory.Lease
	// Ignore is asked about each decoded match, and must not keep it.
	Ignore func(match []byte) bool
	// Allowed is asked about each secret, which has no Where or Detail yet. One
	// that it allows is not reported, and does not count towards the limit.
	Allowed func(Finding) bool
	// Found is told of each distinct finding. An error stops the traffic, and
	// is what the scan returns.
	Found func(Finding) error
}

// Head scans a request's path, query and headers.
func (s *Scanner) Head(r *request.Request, w Watch) error {
	x := s.begin(w, "path")
	defer x.end()
	x.text(r.Path)
	x.where = "query"
	x.text(r.Query)
	x.where = "method"
	x.text(r.Method)
	return x.headers(r.Header)
}

// Header scans headers or trailers.
func (s *Scanner) Header(h http.Header, w Watch) error {
	x := s.begin(w, "")
	defer x.end()
	return x.headers(h)
}

func (x *scan) headers(h http.Header) error {
	x.where = "header"
	for name, values := range h {
		x.header = ""
		// A name has lost its letter case by now.
		if len(name) > longestUsualHeader {
			x.name(name)
		} else {
			x.heldInName(name)
		}
		x.header = name
		for _, v := range values {
			x.text(v)
		}
	}
	return x.err
}

const longestUsualHeader = len("X-Stainless-Runtime")

// Whole scans a complete body, which h describes. h may be nil.
func (s *Scanner) Whole(body []byte, h http.Header, w Watch) error {
	x := s.begin(w, "body")
	defer x.end()
	if len(h["Content-Encoding"]) == 0 && !isFramed(h) && !isAWSChunked(h) && sniff(body) == nil {
		x.whole(body)
		return x.err
	}
	x.received = int64(len(body))
	st := x.body(h)
	defer st.stop()
	for len(body) > 0 && x.err == nil {
		n := min(len(body), chunkSize)
		st.write(body[:n])
		body = body[n:]
	}
	st.finish()
	return x.err
}

// Mask returns text with each secret, or the encoded stretch that holds it,
// replaced by the name of its detector.
func (s *Scanner) Mask(text string) string {
	x := s.begin(Watch{}, "")
	defer x.end()
	x.masking = true
	x.text(text)
	if len(x.masks) == 0 {
		return text
	}
	sortMasks(x.masks)
	var out strings.Builder
	done := 0
	for _, m := range x.masks {
		if m.from >= done {
			out.WriteString(text[done:m.from])
			out.WriteString("[" + m.detector + "]")
		}
		done = max(done, m.to)
	}
	return out.String() + text[done:]
}

func fingerprint(secret []byte) string {
	sum := sha256.Sum256(secret)
	return hex.EncodeToString(sum[:8])
}

// text scans a string in place; nothing writes to what it scans.
func (x *scan) text(s string) {
	if len(s) >= MinHeld {
		x.whole(unsafe.Slice(unsafe.StringData(s), len(s)))
	}
}
