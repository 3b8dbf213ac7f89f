// Package coding is the one set of HTTP content codings that Weir reads, for the
// scanner, the rules, credentials and metering alike. It must not know what a
// body means.
package coding

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"

	"github.com/weirproject/weir/pkg/internal/base/memory"
)

const (
	// MaxLayers is how many codings may lie on top of each other.
	MaxLayers = 4
	// MaxWindow is the largest zstd window, as in RFC 9659.
	MaxWindow = 8 << 20
	// WriterSize is the most memory that one of NewWriter's compressors takes.
	WriterSize = 1792 << 10
)

// The errors of this package, beside those of the decompressors.
var (
	ErrUnknown   = errors.New("an unknown content encoding")
	ErrLayers    = errors.New("too many content encodings")
	ErrTooLarge  = errors.New("it expands too far")
	ErrAmbiguous = errors.New("servers differ on how to read it")
	// ErrTrailing follows a complete stream that is not the end of the input.
	ErrTrailing = errors.New("something follows its end")
)

// Coding is one value of Content-Encoding.
type Coding struct {
	// Decode reads whatever some server might.
	Decode Decoder
	// DecodeStrict reads only data that has one reading, and fails with
	// ErrAmbiguous on the rest. Data without a signature has two: a server that
	// ignores Content-Encoding could take the same bytes as they are.
	DecodeStrict Decoder
	// NewWriter returns a compressor that favours speed.
	NewWriter func(io.Writer) Writer
}

// Writer is a compressor.
type Writer interface {
	io.WriteCloser
	Flush() error
}

// The codings. Their writers' options are valid, so none fails.
var (
	Gzip = &Coding{Decode: readGzip, DecodeStrict: readOneGzip, NewWriter: func(w io.Writer) Writer {
		c, _ := gzip.NewWriterLevel(w, gzip.BestSpeed)
		return c
	}}
	Deflate = &Coding{Decode: readDeflate, DecodeStrict: readZlibOnly, NewWriter: func(w io.Writer) Writer {
		c, _ := zlib.NewWriterLevel(w, zlib.BestSpeed)
		return c
	}}
	Zstd = &Coding{Decode: readZstd, DecodeStrict: readZstd, NewWriter: func(w io.Writer) Writer {
		c, _ := zstd.NewWriter(w, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(bufferSize))
		return c
	}}
	Brotli = &Coding{Decode: readBrotli, DecodeStrict: noSignature, NewWriter: func(w io.Writer) Writer {
		return brotli.NewWriterOptions(w, brotli.WriterOptions{Quality: 1, LGWin: 16})
	}}
)

var byName = map[string]*Coding{"gzip": Gzip, "x-gzip": Gzip, "deflate": Deflate, "zstd": Zstd, "br": Brotli}

// Named returns the coding with a name in lower case, or nil.
func Named(name string) *Coding { return byName[name] }

// Names lists the codings in the values of a header, first applied first, in
// lower case and without identity.
func Names(values []string) (names []string) {
	for _, v := range values {
		for name := range strings.SplitSeq(v, ",") {
			if name = strings.ToLower(strings.TrimSpace(name)); name != "" && name != "identity" {
				names = append(names, name)
			}
		}
	}
	return names
}

// Stack is the codings of one body, first applied first. An empty one changes nothing.
type Stack []*Coding

// Parse returns the stack that the values of a Content-Encoding header name.
func Parse(values ...string) (stack Stack, err error) {
	for _, name := range Names(values) {
		c := Named(name)
		if c == nil {
			return nil, fmt.Errorf("%w, %.32q", ErrUnknown, name)
		}
		if stack = append(stack, c); len(stack) > MaxLayers {
			return nil, ErrLayers
		}
	}
	return stack, nil
}

// Of returns the stack of the body that h describes.
func Of(h http.Header) (Stack, error) { return Parse(h["Content-Encoding"]...) }

// Strict returns the stack that decodes only what has one reading. Whatever a
// verdict rests on is read through it.
func (s Stack) Strict() Stack {
	strict := make(Stack, len(s))
	for i, c := range s {
		only := *c
		only.Decode, strict[i] = c.DecodeStrict, &only
	}
	return strict
}

// Decode removes the codings from a whole body. It fails with ErrTooLarge if any
// layer grows past limit bytes. What it returns stays counted against the lease.
func (s Stack) Decode(body []byte, limit int, lease *memory.Lease) ([]byte, error) {
	counted := 0
	for _, c := range slices.Backward(s) {
		out := boundedBuffer{limit: limit, lease: lease}
		err := c.Decode(bytes.NewReader(body), &out, lease)
		lease.Give(counted)
		if body, counted = out.b, cap(out.b); err != nil {
			lease.Give(counted)
			return nil, Unexpected(err)
		}
	}
	return body, nil
}

// Encode applies the codings to a whole body.
func (s Stack) Encode(body []byte) []byte {
	for _, c := range s {
		var out bytes.Buffer
		w := c.NewWriter(&out)
		// A buffer takes every write.
		_, _ = w.Write(body)
		_ = w.Close()
		body = out.Bytes()
	}
	return body
}

type boundedBuffer struct {
	b     []byte
	limit int
	lease *memory.Lease
}

func (w *boundedBuffer) Write(p []byte) (n int, err error) {
	if len(p) > w.limit-len(w.b) {
		return 0, ErrTooLarge
	}
	if w.b, err = w.lease.Append(w.b, p); err != nil {
		return 0, err
	}
	return len(p), nil
}

// LimitAccepted removes from a request's Accept-Encoding the codings in which Weir
// could not scrub the reply, and if memory is short those with large windows. It
// leaves a header that has none as it is.
func LimitAccepted(h http.Header, memoryShort bool) {
	for _, key := range []string{"Accept-Encoding", "Grpc-Accept-Encoding"} {
		var keep []string
		offers, dropped := h[key], false
		if len(offers) == 1 && (offers[0] == "gzip" || offers[0] == "gzip, deflate") {
			continue
		}
		for _, offer := range Names(offers) {
			name, _, _ := strings.Cut(offer, ";")
			name = strings.TrimSpace(name)
			c := Named(name)
			if c == Gzip || c == Deflate || name == "identity" || !memoryShort && (c != nil || name == "*") {
				keep = append(keep, offer)
			} else {
				dropped = true
			}
		}
		if dropped {
			h[key] = []string{strings.Join(append(keep, "identity"), ", ")}
		}
	}
}
