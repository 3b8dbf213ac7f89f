package sign

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/weirproject/weir/pkg/internal/base/memory"
	"github.com/weirproject/weir/pkg/internal/wire/request"
)

const (
	// MaxChunk is the largest signed chunk. One is held until it is verified.
	MaxChunk = 16 << 20
	// frameSize is the size of the chunks that are sent on.
	frameSize = 64 << 10
	// maxTrailerLines allows for a checksum, a signature and blank lines.
	maxTrailerLines = 8

	unsignedTrailer  = "STREAMING-UNSIGNED-PAYLOAD-TRAILER"
	chunkSignature   = ";chunk-signature="
	trailerSignature = "x-amz-trailer-signature"
	emptySHA256      = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"
)

// The ways in which a chunked body is refused, beside ErrMismatch.
var (
	ErrChunkTooLarge = fmt.Errorf("a signed chunk is larger than %d MiB", MaxChunk>>20)
	ErrFraming       = errors.New("the aws-chunked body is malformed")
)

// checksumSizes lists the trailers that a body may end with. They bypass
// inspection, so nothing but a checksum of the right size is let through.
var checksumSizes = map[string]int{
	"crc32": 4, "crc32c": 4, "crc64nvme": 8, "md5": 16, "sha1": 20, "sha256": 32, "sha512": 64,
	"xxhash3": 8, "xxhash64": 8, "xxhash128": 16,
}

// IsChunked reports whether a payload mode frames the body as aws-chunked.
func IsChunked(payload string) bool { return strings.HasPrefix(payload, "STREAMING-") }

// Chunks reads the bare payload of an aws-chunked body. It releases no byte of
// a signed chunk before it has verified it, and ends with io.EOF only if the
// whole body was sound.
type Chunks struct {
	source *bufio.Reader
	chain  *Chain
	format chunkFormat

	held     bytes.Buffer // a verified chunk
	lease    memory.Lease
	unsigned int64 // what is left of an unsigned chunk
	total    int64
	checksum string // the trailer's value, set before io.EOF is returned
	err      error
}

type chunkFormat struct {
	signed       bool
	width        int
	trailer      string // its name, if there is one
	checksumSize int
	length       int64 // of the payload, or -1
}

// NewChunks starts on r's body, with the chain that verified r's head.
func NewChunks(r *request.Request, payload string, chain *Chain) (*Chunks, error) {
	f := chunkFormat{signed: payload != unsignedTrailer, width: chain.width(), length: -1}
	if declared := r.Header.Get("X-Amz-Decoded-Content-Length"); declared != "" || r.Body.Len() >= 0 {
		n, err := strconv.ParseUint(declared, 10, 56)
		if err != nil {
			return nil, fmt.Errorf("%w: X-Amz-Decoded-Content-Length is not a length", ErrFraming)
		}
		f.length = int64(n)
	}
	if strings.HasSuffix(payload, "-TRAILER") {
		f.trailer = strings.ToLower(strings.Join(r.Header["X-Amz-Trailer"], ","))
		algorithm, ok := strings.CutPrefix(f.trailer, "x-amz-checksum-")
		if f.checksumSize = checksumSizes[algorithm]; f.trailer != "" && (!ok || f.checksumSize == 0) {
			return nil, Unsupported(fmt.Sprintf("the trailer %.48q", f.trailer))
		}
	}
	return &Chunks{source: bufio.NewReader(r.Body.Reader()), chain: chain, format: f, lease: r.Body.Memory().Part()}, nil
}

func (c *Chunks) Read(p []byte) (int, error) {
	for c.err == nil && c.held.Len() == 0 && c.unsigned == 0 {
		if c.err = c.next(); c.err != nil {
			c.held.Reset()
		}
	}
	if c.err != nil {
		return 0, c.err
	}
	if c.unsigned == 0 {
		return c.held.Read(p)
	}
	n, err := c.source.Read(p[:min(int64(len(p)), c.unsigned)])
	if c.unsigned -= int64(n); c.unsigned == 0 {
		c.err = c.endOfChunk()
	} else if err != nil {
		c.err = cutShort(err)
	}
	return n, c.err
}

func (c *Chunks) next() error {
	line, err := c.line()
	if err != nil {
		return cutShort(err)
	}
	digits, signature, signed := strings.Cut(line, chunkSignature)
	n, err := strconv.ParseUint(digits, 16, 56)
	if err != nil || signed != c.format.signed {
		return fmt.Errorf("%w: a chunk does not start with its size and signature", ErrFraming)
	}
	size := int64(n)
	if signed && size > MaxChunk {
		return ErrChunkTooLarge
	}
	if err := c.makeSpace(signed, int(size)); err != nil {
		return err
	}
	c.total += size
	if want := c.format.length; want >= 0 && (c.total > want || size == 0 && c.total < want) {
		return fmt.Errorf("%w: it is not as long as X-Amz-Decoded-Content-Length says", ErrFraming)
	}
	if !signed {
		c.unsigned = size
	} else if err := c.hold(size, signature); err != nil {
		return err
	}
	if size == 0 {
		return c.finish()
	}
	return nil
}

// makeSpace counts the buffer for a chunk that is held, and those that frame it anew.
func (c *Chunks) makeSpace(held bool, size int) error {
	space := c.held.Cap()
	if held {
		space = max(space, size+bytes.MinRead)
	}
	if err := c.lease.Set(space + 4*frameSize); err != nil {
		return err
	}
	if space > c.held.Cap() {
		c.held = *bytes.NewBuffer(make([]byte, 0, space))
	}
	return nil
}

func (c *Chunks) hold(size int64, signature string) error {
	c.held.Reset()
	if _, err := io.CopyN(&c.held, c.source, size); err != nil {
		return cutShort(err)
	}
	if !c.chain.verify("-PAYLOAD", signature, emptySHA256+"\n"+hashHex(c.held.Bytes())) {
		return fmt.Errorf("the chunk that ends at byte %d: %w", c.total, ErrMismatch)
	}
	if size == 0 {
		return nil
	}
	return c.endOfChunk()
}

func (c *Chunks) endOfChunk() error {
	line, err := c.line()
	if err == nil && line != "" {
		return fmt.Errorf("%w: a chunk is longer than its size", ErrFraming)
	}
	return cutShort(err)
}

// finish reads what follows the last chunk. Clients differ in its blank lines.
func (c *Chunks) finish() error {
	var signature string
	for count := 0; ; count++ {
		line, err := c.line()
		if errors.Is(err, io.EOF) && line == "" {
			break
		} else if err != nil {
			return cutShort(err)
		}
		name, value, _ := strings.Cut(line, ":")
		switch name = strings.ToLower(name); {
		case count == maxTrailerLines:
			return fmt.Errorf("%w: it goes on after its last chunk", ErrFraming)
		case line == "":
		case name == trailerSignature && signature == "":
			signature = strings.TrimSpace(value)
		case name == c.format.trailer && name != "" && c.checksum == "":
			c.checksum = strings.TrimSpace(value)
		default:
			return fmt.Errorf("%w: it has a trailer that X-Amz-Trailer does not announce", ErrFraming)
		}
	}
	if c.format.trailer == "" {
		return io.EOF
	}
	sum, err := base64.StdEncoding.DecodeString(c.checksum)
	if err != nil || len(sum) != c.format.checksumSize || len(c.checksum) != base64.StdEncoding.EncodedLen(len(sum)) {
		return fmt.Errorf("%w: its trailer holds no checksum", ErrFraming)
	}
	if c.format.signed && !c.chain.verify("-TRAILER", signature, hashHex(c.format.trailer+":"+c.checksum+"\n")) {
		return fmt.Errorf("the trailer: %w", ErrMismatch)
	}
	return io.EOF
}

func (c *Chunks) line() (string, error) {
	line, err := c.source.ReadSlice('\n')
	if errors.Is(err, bufio.ErrBufferFull) {
		err = fmt.Errorf("%w: a line is too long", ErrFraming)
	}
	return strings.TrimRight(string(line), "\r\n"), err
}

func cutShort(err error) error {
	if errors.Is(err, io.EOF) {
		return fmt.Errorf("%w: it ends early", ErrFraming)
	}
	return err
}

// Len returns the length of the payload, or -1.
func (c *Chunks) Len() int64 { return c.format.length }
