package sign

import (
	"bytes"
	"encoding/base64"
	"errors"
	"io"
	"strconv"
	"strings"
)

// FramedLen returns the length of what Frame yields, or -1.
func (c *Chunks) FramedLen() int64 {
	f := c.format
	if f.length < 0 {
		return -1
	}
	signature := strings.Repeat("0", f.width)
	framed := func(size int64) int64 { return int64(len(f.head(size, signature))) + size + 2 }
	total := f.length / frameSize * framed(frameSize)
	if rest := f.length % frameSize; rest > 0 {
		total += framed(rest)
	}
	checksum := base64.StdEncoding.EncodeToString(make([]byte, f.checksumSize))
	return total + int64(len(f.head(0, signature))+len(f.tail(checksum, signature)))
}

func (f chunkFormat) pad(signature string) string {
	return signature + strings.Repeat("*", f.width-len(signature))
}

func (f chunkFormat) head(size int64, signature string) string {
	if !f.signed {
		return strconv.FormatInt(size, 16) + "\r\n"
	}
	return strconv.FormatInt(size, 16) + chunkSignature + f.pad(signature) + "\r\n"
}

func (f chunkFormat) tail(checksum, signature string) string {
	switch {
	case f.trailer == "":
		return "\r\n"
	case !f.signed:
		return f.trailer + ":" + checksum + "\r\n\r\n"
	}
	return f.trailer + ":" + checksum + "\r\n" + trailerSignature + ":" + f.pad(signature) + "\r\n\r\n"
}

// Frame makes an aws-chunked body again from payload, which yields what c
// does, and signs it with chain. The chunks are its own, so nothing that the
// sender hid in the framing survives. An error from payload leaves the body
// without its last chunk, which makes the service discard the upload.
func (c *Chunks) Frame(payload io.Reader, chain *Chain) io.Reader {
	return &framer{chunks: c, payload: payload, chain: chain}
}

type framer struct {
	chunks  *Chunks
	payload io.Reader
	chain   *Chain
	data    bytes.Buffer
	out     bytes.Buffer
	err     error
}

func (f *framer) Read(p []byte) (int, error) {
	for f.out.Len() == 0 {
		if f.err != nil {
			return 0, f.err
		}
		f.err = f.next()
	}
	return f.out.Read(p)
}

func (f *framer) next() error {
	f.data.Reset()
	_, err := io.CopyN(&f.data, f.payload, frameSize)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if f.data.Len() > 0 {
		if err := f.chunk(f.data.Bytes()); err != nil {
			return err
		}
		f.out.WriteString("\r\n")
	}
	if err == nil {
		return nil
	}
	if err := f.chunk(nil); err != nil {
		return err
	}
	format, signature := f.chunks.format, ""
	if format.signed && format.trailer != "" {
		if signature, err = f.chain.sign("-TRAILER", hashHex(format.trailer+":"+f.chunks.checksum+"\n")); err != nil {
			return err
		}
	}
	f.out.WriteString(format.tail(f.chunks.checksum, signature))
	return io.EOF
}

func (f *framer) chunk(data []byte) (err error) {
	var signature string
	if f.chunks.format.signed {
		if signature, err = f.chain.sign("-PAYLOAD", emptySHA256+"\n"+hashHex(data)); err != nil {
			return err
		}
	}
	f.out.WriteString(f.chunks.format.head(int64(len(data)), signature))
	f.out.Write(data)
	return nil
}
