package coding

// The decoders in this file have windows of megabytes, which a few bytes of
// input can fill. Each counts its window before its library allocates it.

import (
	"errors"
	"io"
	"reflect"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"

	"github.com/weirproject/weir/pkg/internal/base/memory"
)

const (
	// A zstd decoder has its tables, and beside its window some buffers of one block each.
	zstdSize, zstdBlock, zstdBuffers = bufferSize + 64<<10, 128 << 10, 5
	// brotliTables is what the largest set of Huffman tables takes.
	brotliSize, brotliTables = bufferSize + 16<<10, 3 << 20
)

func readZstd(in Source, w io.Writer, from *memory.Lease) error {
	frames := &zstdFrames{in: in, lease: from.Part()}
	defer frames.lease.Close()
	if err := frames.lease.Set(zstdSize); err != nil {
		return err
	}
	r, err := zstd.NewReader(frames, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(MaxWindow), zstd.WithDecoderLowmem(true))
	if err != nil {
		return err
	}
	defer r.Close()
	if err = Copy(w, r); errors.Is(err, zstd.ErrMagicMismatch) {
		return ErrTrailing
	}
	return err
}

// zstdFrames follows the frames that a decoder reads, since each names its own window.
type zstdFrames struct {
	in    io.Reader
	lease memory.Lease
	// window is the largest so far, which the decoder keeps.
	window int
	// head is the header so far of a frame or a block, and skip what lies before it.
	head              []byte
	skip              int
	inFrame, checksum bool
}

func (z *zstdFrames) Read(p []byte) (int, error) {
	n, err := z.in.Read(p)
	for b := p[:n]; len(b) > 0; {
		if skipped := min(z.skip, len(b)); skipped > 0 {
			z.skip, b = z.skip-skipped, b[skipped:]
			continue
		}
		if z.head, b = append(z.head, b[0]), b[1:]; z.inFrame {
			z.readBlockHeader()
		} else if refused := z.readFrameHeader(); refused != nil {
			return 0, refused
		}
	}
	return n, err
}

func (z *zstdFrames) readFrameHeader() error {
	var h zstd.Header
	err := h.Decode(z.head)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return nil
	}
	if z.head = z.head[:0]; err != nil || h.Skippable {
		z.skip = int(h.SkippableSize)
		return nil //nolint:nilerr // the decoder fails at the same header
	}
	if z.inFrame, z.checksum = true, h.HasCheckSum; h.SingleSegment {
		h.WindowSize = h.FrameContentSize
	}
	z.window = max(z.window, int(min(h.WindowSize, MaxWindow)))
	return z.lease.Set(zstdSize + z.window + zstdBuffers*min(z.window, zstdBlock))
}

func (z *zstdFrames) readBlockHeader() {
	const headerSize, checksumSize, repeatedByte = 3, 4, 1
	if len(z.head) < headerSize {
		return
	}
	header := int(z.head[0]) | int(z.head[1])<<8 | int(z.head[2])<<16
	if z.head, z.skip = z.head[:0], header>>3; header>>1&3 == repeatedByte {
		z.skip = 1
	}
	if z.inFrame = header&1 == 0; !z.inFrame && z.checksum {
		z.skip += checksumSize
	}
}

func readBrotli(in Source, w io.Writer, from *memory.Lease) error {
	first, err := in.ReadByte()
	if err != nil {
		return Unexpected(err)
	}
	if err = in.UnreadByte(); err != nil {
		return err
	}
	b := &brotliDecoder{in: in, out: w, lease: from.Part(), most: brotliSize + brotliTables + brotliWindow(first)}
	defer b.lease.Close()
	b.reader = brotli.NewReader(b)
	return Copy(b, b.reader)
}

// brotliWindow returns no less than the window that a stream's first byte names (RFC 7932, 9.1).
func brotliWindow(first byte) int { return 1 << (17 + first&1*(first>>1&7)) }

// brotliDecoder stands on both sides of a decoder, whose window grows with its
// output and is mostly far smaller than it may be. So all that it may take
// counts while it works, and what it has taken while it waits.
type brotliDecoder struct {
	in     io.Reader
	out    io.Writer
	reader *brotli.Reader
	lease  memory.Lease
	most   int
}

func (b *brotliDecoder) Read(p []byte) (int, error)  { return b.wait(b.in.Read, p) }
func (b *brotliDecoder) Write(p []byte) (int, error) { return b.wait(b.out.Write, p) }

func (b *brotliDecoder) wait(transfer func([]byte) (int, error), p []byte) (int, error) {
	held := brotliSize + sliceBytes(reflect.ValueOf(b.reader).Elem())
	if err := b.lease.Set(held); err != nil {
		return 0, err
	}
	n, err := transfer(p)
	if refused := b.lease.Set(max(held, b.most)); refused != nil {
		return 0, refused
	}
	return n, err
}

// sliceBytes adds up the space of the slices in a struct.
func sliceBytes(v reflect.Value) (n int) {
	for i := range v.NumField() {
		if field := v.Field(i); field.Kind() == reflect.Slice {
			n += field.Cap() * int(field.Type().Elem().Size())
		} else if field.Kind() == reflect.Struct {
			n += sliceBytes(field)
		}
	}
	return n
}
