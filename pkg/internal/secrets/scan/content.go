package scan

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"slices"
)

// Decompress removes the Content-Encoding that h names from a body. It fails if
// a coding is unknown, or if the body is damaged or grows past limit bytes.
func Decompress(body []byte, h http.Header, limit int) ([]byte, error) {
	list := codings(h["Content-Encoding"])
	if len(list) > maxLayers {
		return nil, errors.New("too many content encodings")
	}
	for _, name := range slices.Backward(list) {
		read := decoders[name]
		if read == nil {
			return nil, errors.New("an unknown content encoding")
		}
		out := boundedBuffer{most: limit}
		if err := read(bytes.NewReader(body), &out); err != nil {
			return nil, fmt.Errorf("%s data: %w", name, err)
		}
		body = out.b
	}
	return body, nil
}

// Compress applies the Content-Encoding that h names, which Decompress has accepted.
func Compress(body []byte, h http.Header) []byte {
	for _, name := range codings(h["Content-Encoding"]) {
		var out bytes.Buffer
		c := newCompressor(name, &out)
		// A buffer takes every write.
		_, _ = c.Write(body)
		_ = c.Close()
		body = out.Bytes()
	}
	return body
}
