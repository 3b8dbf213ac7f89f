package scan

import (
	"compress/bzip2"
	"encoding/binary"
	"errors"
	"io"

	"github.com/ulikunitz/xz/lzma"

	"github.com/weirproject/weir/pkg/internal/base/memory"
	"github.com/weirproject/weir/pkg/internal/wire/coding"
)

// setUpCost is the expansion that is charged for each decoder of xz or bzip2,
// which allocate megabytes however little they have to read.
const setUpCost = 256 << 10

// A decoder of bzip2 has four bytes for each of the largest block's 900,000, and
// one of xz its dictionary and tables.
const bzip2Size, xzSize = 4 << 20, 192 << 10

func readBzip2(in source, w io.Writer, lease *memory.Lease) error {
	if err := outletOf(w).charge(setUpCost); err != nil {
		return err
	}
	if err := lease.Take(bzip2Size); err != nil {
		return err
	}
	defer lease.Give(bzip2Size)
	err := coding.Copy(w, bzip2.NewReader(in))
	if errors.Is(err, bzip2.StructuralError("bad magic value in continuation file")) {
		return coding.ErrTrailing
	}
	return err
}

var errXZ = errors.New("it is no xz stream that holds LZMA2 alone")

// readXZ reads the framing itself, because the library's reader allocates
// whatever dictionary each block asks for. Here none exceeds maxWindow, which
// is enough for any stream that does not really refer further back.
func readXZ(in source, w io.Writer, lease *memory.Lease) (err error) {
	// The decoder may have this much ready when it asks for more input.
	outletOf(w).behind = chunkSize
	for again := true; again && err == nil; {
		if err = readXZStream(&counter{source: in}, w, lease); err != nil {
			return coding.Unexpected(err)
		}
		again, err = coding.More(in, 0xfd)
	}
	return err
}

func readXZStream(in *counter, w io.Writer, lease *memory.Lease) error {
	var header [12]byte // and a footer of the same size
	if _, err := io.ReadFull(in, header[:]); err != nil {
		return err
	}
	var check int64
	if kind := header[7] & 15; kind > 0 {
		check = 4 << ((kind - 1) / 3)
	}
	for blocks := 0; ; blocks++ {
		size, err := in.ReadByte()
		if err != nil {
			return err
		}
		if size > 0 {
			if err = readXZBlock(in, 4*int(size)+3, w, lease); err == nil {
				err = skip(in, -in.n&3+check)
			}
			if err != nil {
				return err
			}
			continue
		}
		// The index has a count, two sizes for each block, and a checksum.
		for range 1 + 2*blocks {
			if _, err := skipNumber(in); err != nil {
				return err
			}
		}
		return skip(in, -in.n&3+4+int64(len(header)))
	}
}

func readXZBlock(in source, headerSize int, w io.Writer, lease *memory.Lease) error {
	const filters, lzma2 = 3, 0x21
	header := make([]byte, headerSize)
	if _, err := io.ReadFull(in, header); err != nil {
		return err
	}
	flags, rest := header[0], header[1:]
	for range flags>>7 + flags>>6&1 { // the sizes that it states
		_, n := binary.Uvarint(rest)
		rest = rest[max(n, 0):]
	}
	if flags&filters != 0 || len(rest) < 3 || rest[0] != lzma2 {
		return errXZ
	}
	window, err := lzma.DecodeDictCap(rest[2])
	if err != nil {
		return err
	}
	if err := outletOf(w).charge(setUpCost); err != nil {
		return err
	}
	size := int(min(window, maxWindow))
	if err := lease.Take(size + xzSize); err != nil {
		return err
	}
	defer lease.Give(size + xzSize)
	r, err := lzma.Reader2Config{DictCap: size}.NewReader2(in)
	if err != nil {
		return err
	}
	return coding.Copy(w, r)
}

// counter counts what is read, since xz pads to a multiple of four bytes.
type counter struct {
	source
	n int64
}

func (c *counter) Read(b []byte) (int, error) {
	n, err := c.source.Read(b)
	c.n += int64(n)
	return n, err
}

func (c *counter) ReadByte() (byte, error) {
	c.n++
	return c.source.ReadByte()
}
