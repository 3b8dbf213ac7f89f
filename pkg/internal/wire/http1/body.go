package http1

import (
	"bufio"
	"io"
	"maps"
	"net/http"
	"net/http/httputil"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
)

// Body reads one message's body. At its end, the message's Trailer is filled.
type Body struct {
	// Form is that of the message's head.
	Form Form

	conn    *bufio.Reader
	chunks  io.Reader
	left    int64 // negative if chunked, or if the connection's end ends it
	trailer http.Header
	strict  bool
	err     error
	done    atomic.Bool
}

func newBody(r *bufio.Reader, length int64, chunked bool, trailer http.Header, strict bool) *Body {
	b := &Body{conn: r, left: length, trailer: trailer, strict: strict}
	if chunked {
		b.chunks = httputil.NewChunkedReader(r)
	} else if length == 0 {
		b.err = io.EOF
		b.done.Store(true)
	}
	return b
}

// Done reports whether the body has been read to its end. It may be called beside Read.
func (b *Body) Done() bool { return b.done.Load() }

func (b *Body) Read(p []byte) (n int, err error) {
	switch {
	case b.err != nil:
		return 0, b.err
	case b.chunks != nil:
		if n, err = b.chunks.Read(p); err == io.EOF {
			if failed := readTrailer(b.conn, b.trailer, b.strict); failed != nil {
				err = failed
			}
		}
	case b.left < 0:
		n, err = b.conn.Read(p)
	default:
		n, err = b.conn.Read(p[:min(int64(len(p)), b.left)])
		if b.left -= int64(n); b.left == 0 {
			err = io.EOF
		} else if err == io.EOF {
			err = io.ErrUnexpectedEOF
		}
	}
	if b.err = err; err == io.EOF {
		b.done.Store(true)
	}
	return n, err
}

// Chunked returns the headers that announce a chunked body and its trailers.
func Chunked(trailers []string) []Override {
	return []Override{{"Transfer-Encoding", "chunked"}, {"Trailer", strings.Join(trailers, ", ")}, {"Content-Length", ""}}
}

// Announced returns the names in a trailer whose body has not been read yet.
func Announced(trailer http.Header) []string {
	if len(trailer) == 0 {
		return nil
	}
	return slices.Sorted(maps.Keys(trailer))
}

// WriteChunk writes p, if it is not empty, as one chunk. Errors show in w's Flush.
func WriteChunk(w *bufio.Writer, p []byte) {
	if len(p) > 0 {
		_, _ = w.Write(append(strconv.AppendInt(w.AvailableBuffer(), int64(len(p)), 16), "\r\n"...))
		_, _ = w.Write(p)
		_, _ = w.WriteString("\r\n")
	}
}

// WriteLastChunk ends a chunked body. Errors show in w's Flush.
func WriteLastChunk(w *bufio.Writer, trailer http.Header) {
	_, _ = w.WriteString("0\r\n")
	_ = trailer.Write(w)
	_, _ = w.WriteString("\r\n")
}
