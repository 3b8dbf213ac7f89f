package coding

import (
	"errors"
	"io"
	"sync"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/flate"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"
)

const bufferSize = 64 << 10

// Source can be read without reading ahead, so that it is known which input
// has produced the output so far.
type Source interface {
	io.Reader
	io.ByteScanner
}

// A Decoder writes what its input stands for, as early as it can.
type Decoder func(Source, io.Writer) error

var (
	buffers   = sync.Pool{New: func() any { return new([bufferSize]byte) }}
	gzips     = sync.Pool{New: func() any { return new(gzip.Reader) }}
	inflaters = sync.Pool{New: func() any { return flate.NewReader(nil) }}
)

// Copy writes each piece of r to w as soon as it has been read.
func Copy(w io.Writer, r io.Reader) error {
	buf := buffers.Get().(*[bufferSize]byte)
	defer buffers.Put(buf)
	// The wrapper hides WriteTo, which in some decoders gathers output.
	_, err := io.CopyBuffer(w, struct{ io.Reader }{r}, buf[:])
	return err
}

// More reports whether another member follows, by its first byte.
func More(in Source, first byte) (bool, error) {
	c, err := in.ReadByte()
	if err == io.EOF {
		return false, nil
	}
	if err == nil && c != first {
		err = ErrTrailing
	}
	if err != nil {
		return false, err
	}
	return true, in.UnreadByte()
}

func readGzip(in Source, w io.Writer) (err error) {
	for again := true; again && err == nil; {
		again, err = readGzipMember(in, w)
	}
	return err
}

// readOneGzip refuses a second member, which some servers read and others drop.
func readOneGzip(in Source, w io.Writer) error {
	again, err := readGzipMember(in, w)
	if again {
		return ErrAmbiguous
	}
	return err
}

func readGzipMember(in Source, w io.Writer) (again bool, err error) {
	r := gzips.Get().(*gzip.Reader)
	defer gzips.Put(r)
	if err = r.Reset(in); err != nil {
		return false, err
	}
	r.Multistream(false)
	if err = Copy(w, r); err != nil {
		return false, err
	}
	return More(in, 0x1f)
}

// readDeflate reads zlib, or the bare deflate that some send under its name.
func readDeflate(in Source, w io.Writer) error { return readZlibOr(Inflate, in, w) }

func readZlibOnly(in Source, w io.Writer) error { return readZlibOr(noSignature, in, w) }

func readZlibOr(other Decoder, in Source, w io.Writer) error {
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
			err = Copy(w, r)
		}
	} else {
		err = other(in, w)
	}
	if err != nil {
		return err
	}
	return AtEnd(in)
}

// AtEnd returns ErrTrailing unless the input is at its end.
func AtEnd(in Source) error {
	_, err := in.ReadByte()
	switch err {
	case nil:
		return ErrTrailing
	case io.EOF:
		return nil
	}
	return err
}

// Unexpected turns io.EOF into io.ErrUnexpectedEOF.
func Unexpected(err error) error {
	if err == io.EOF {
		return io.ErrUnexpectedEOF
	}
	return err
}

// Inflate is the Decoder of bare deflate. It leaves what follows the stream unread.
func Inflate(in Source, w io.Writer) error {
	r := inflaters.Get().(io.ReadCloser)
	defer inflaters.Put(r)
	if err := r.(flate.Resetter).Reset(in, nil); err != nil {
		return err
	}
	return Copy(w, r)
}

func readZstd(in Source, w io.Writer) error {
	r, err := zstd.NewReader(struct{ io.Reader }{in}, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(MaxWindow), zstd.WithDecoderLowmem(true))
	if err != nil {
		return err
	}
	defer r.Close()
	if err = Copy(w, r); errors.Is(err, zstd.ErrMagicMismatch) {
		return ErrTrailing
	}
	return err
}

func readBrotli(in Source, w io.Writer) error { return Copy(w, brotli.NewReader(in)) }

func noSignature(Source, io.Writer) error { return ErrAmbiguous }
