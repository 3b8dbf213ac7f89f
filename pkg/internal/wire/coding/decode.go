package coding

import (
	"io"
	"sync"

	"github.com/klauspost/compress/flate"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zlib"

	"github.com/weirproject/weir/pkg/internal/base/memory"
)

const (
	bufferSize = 64 << 10
	// inflaterSize is what a decoder of deflate takes, with its buffer.
	inflaterSize = bufferSize + 64<<10
	// gzipSize has room for the largest extra field in a header too.
	gzipSize = inflaterSize + 64<<10
)

// Source can be read without reading ahead, so that it is known which input
// has produced the output so far.
type Source interface {
	io.Reader
	io.ByteScanner
}

// A Decoder writes what its input stands for, as early as it can. What it
// allocates counts against the lease until it returns.
type Decoder func(Source, io.Writer, *memory.Lease) error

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

func readGzip(in Source, w io.Writer, lease *memory.Lease) (err error) {
	for again := true; again && err == nil; {
		again, err = readGzipMember(in, w, lease)
	}
	return err
}

// readOneGzip refuses a second member, which some servers read and others drop.
func readOneGzip(in Source, w io.Writer, lease *memory.Lease) error {
	again, err := readGzipMember(in, w, lease)
	if again {
		return ErrAmbiguous
	}
	return err
}

func readGzipMember(in Source, w io.Writer, lease *memory.Lease) (again bool, err error) {
	if err := lease.Take(gzipSize); err != nil {
		return false, err
	}
	defer lease.Give(gzipSize)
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
func readDeflate(in Source, w io.Writer, lease *memory.Lease) error {
	return readZlibOr(Inflate, in, w, lease)
}

func readZlibOnly(in Source, w io.Writer, lease *memory.Lease) error {
	return readZlibOr(noSignature, in, w, lease)
}

func readZlibOr(other Decoder, in Source, w io.Writer, lease *memory.Lease) error {
	c, err := in.ReadByte()
	if err != nil {
		return err
	}
	if err = in.UnreadByte(); err != nil {
		return err
	}
	if c&0x8f == 8 {
		err = readZlib(in, w, lease)
	} else {
		err = other(in, w, lease)
	}
	if err != nil {
		return err
	}
	return AtEnd(in)
}

func readZlib(in Source, w io.Writer, lease *memory.Lease) error {
	if err := lease.Take(inflaterSize); err != nil {
		return err
	}
	defer lease.Give(inflaterSize)
	r, err := zlib.NewReader(in)
	if err != nil {
		return err
	}
	return Copy(w, r)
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
func Inflate(in Source, w io.Writer, lease *memory.Lease) error {
	if err := lease.Take(inflaterSize); err != nil {
		return err
	}
	defer lease.Give(inflaterSize)
	r := inflaters.Get().(io.ReadCloser)
	defer inflaters.Put(r)
	if err := r.(flate.Resetter).Reset(in, nil); err != nil {
		return err
	}
	return Copy(w, r)
}

func noSignature(Source, io.Writer, *memory.Lease) error { return ErrAmbiguous }
