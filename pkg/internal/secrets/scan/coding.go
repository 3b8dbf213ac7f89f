package scan

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/flate"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"
)

// source can be read without reading ahead, so that it is known which input
// has produced the output so far.
type source interface {
	io.Reader
	io.ByteScanner
}

// A decoder writes what its input stands for, as early as it can.
type decoder func(source, io.Writer) error

// errTrailing follows a complete stream that is not the end of the input.
var errTrailing = errors.New("something follows its end")

var decoders = map[string]decoder{
	"gzip": readGzip, "x-gzip": readGzip, "deflate": readDeflate, "zstd": readZstd, "br": readBrotli,
}

// codings lists the content codings in a header, first applied first.
func codings(values []string) (list []string) {
	for _, v := range values {
		for name := range strings.SplitSeq(v, ",") {
			if name = strings.ToLower(strings.TrimSpace(name)); name != "" && name != "identity" {
				list = append(list, name)
			}
		}
	}
	return list
}

// Readable removes from a request's Accept-Encoding the codings in which Weir
// could not scrub the reply. It leaves a header that has none as it is.
func Readable(h http.Header) {
	for _, key := range []string{"Accept-Encoding", "Grpc-Accept-Encoding"} {
		var keep []string
		offers, dropped := h[key], false
		if len(offers) == 1 && (offers[0] == "gzip" || offers[0] == "gzip, deflate") {
			continue
		}
		for _, offer := range codings(offers) {
			name, _, _ := strings.Cut(offer, ";")
			if name = strings.TrimSpace(name); decoders[name] != nil || name == "identity" || name == "*" {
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

var (
	buffers   = sync.Pool{New: func() any { return new([chunkSize]byte) }}
	gzips     = sync.Pool{New: func() any { return new(gzip.Reader) }}
	inflaters = sync.Pool{New: func() any { return flate.NewReader(nil) }}
)

func pour(w io.Writer, r io.Reader) error {
	buf := buffers.Get().(*[chunkSize]byte)
	defer buffers.Put(buf)
	// The wrapper hides WriteTo, which in some decoders gathers output.
	_, err := io.CopyBuffer(w, struct{ io.Reader }{r}, buf[:])
	return err
}

// more reports whether another member follows, by its first byte.
func more(in source, first byte) (bool, error) {
	c, err := in.ReadByte()
	if err == io.EOF {
		return false, nil
	}
	if err == nil && c != first {
		err = errTrailing
	}
	if err != nil {
		return false, err
	}
	return true, in.UnreadByte()
}

func readGzip(in source, w io.Writer) (err error) {
	r := gzips.Get().(*gzip.Reader)
	defer gzips.Put(r)
	for again := true; again; {
		if err = r.Reset(in); err != nil {
			return err
		}
		r.Multistream(false)
		if err = pour(w, r); err != nil {
			return err
		}
		again, err = more(in, 0x1f)
	}
	return err
}

// readDeflate reads zlib, or the bare deflate that some send under its name.
func readDeflate(in source, w io.Writer) error {
	c, err := in.ReadByte()
	if err != nil {
		return err
	}
	if err = in.UnreadByte(); err != nil {
		return err
	}
	if c&0x8f == 8 {
		var r io.Reader
		if r, err = zlib.NewReader(in); err == nil {
			err = pour(w, r)
		}
	} else {
		err = inflate(in, w)
	}
	if err != nil {
		return err
	}
	return ended(in)
}

// ended returns errTrailing unless the input is at its end.
func ended(in source) error {
	_, err := in.ReadByte()
	switch err {
	case nil:
		return errTrailing
	case io.EOF:
		return nil
	}
	return err
}

func unexpected(err error) error {
	if err == io.EOF {
		return io.ErrUnexpectedEOF
	}
	return err
}

func skip(in source, n int64) error {
	_, err := io.CopyN(io.Discard, in, n)
	return unexpected(err)
}

func inflate(in source, w io.Writer) error {
	r := inflaters.Get().(io.ReadCloser)
	defer inflaters.Put(r)
	if err := r.(flate.Resetter).Reset(in, nil); err != nil {
		return err
	}
	return pour(w, r)
}

func readZstd(in source, w io.Writer) error {
	r, err := zstd.NewReader(struct{ io.Reader }{in}, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow), zstd.WithDecoderLowmem(true))
	if err != nil {
		return err
	}
	defer r.Close()
	if err = pour(w, r); errors.Is(err, zstd.ErrMagicMismatch) {
		return errTrailing
	}
	return err
}

func readBrotli(in source, w io.Writer) error { return pour(w, brotli.NewReader(in)) }

func isAWSChunked(h http.Header) bool {
	v := h["X-Amz-Content-Sha256"]
	return len(v) > 0 && strings.HasPrefix(v[0], "STREAMING-")
}

// readAWSChunks removes aws-chunked framing, and passes on as it is whatever
// has none: a body that Weir signs has lost its framing by now, though not its
// headers.
func readAWSChunks(in source, w io.Writer) error {
	for {
		line, size := chunkHeader(in)
		if size == 0 {
			if _, err := w.Write(line); err != nil {
				return err
			}
			return pour(w, in)
		}
		if err := pour(w, io.LimitReader(in, size)); err != nil {
			return err
		}
	}
}

// chunkHeader reads the line that announces a chunk, with the line end before
// it. The size is 0 for any other text.
func chunkHeader(in source) (line []byte, size int64) {
	for len(line) < lookBack {
		c, err := in.ReadByte()
		if err != nil {
			break
		}
		if line = append(line, c); len(line) > 2 && bytes.HasSuffix(line, []byte("\r\n")) {
			digits, _, _ := strings.Cut(strings.TrimSpace(string(line)), ";")
			if n, err := strconv.ParseUint(digits, 16, 63); err == nil {
				size = int64(n)
			}
			break
		}
	}
	return line, size
}
