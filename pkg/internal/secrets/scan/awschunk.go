package scan

import (
	"bytes"
	"io"
	"net/http"
	"strconv"
	"strings"

	"github.com/weirproject/weir/pkg/internal/base/memory"
	"github.com/weirproject/weir/pkg/internal/wire/coding"
)

func isAWSChunked(h http.Header) bool {
	v := h["X-Amz-Content-Sha256"]
	return len(v) > 0 && strings.HasPrefix(v[0], "STREAMING-")
}

// readAWSChunks removes aws-chunked framing, and passes on as it is whatever
// has none: a body that Weir signs has lost its framing by now, though not its
// headers.
func readAWSChunks(in source, w io.Writer, _ *memory.Lease) error {
	for {
		line, size := chunkHeader(in)
		if size == 0 {
			if _, err := w.Write(line); err != nil {
				return err
			}
			return coding.Copy(w, in)
		}
		if err := coding.Copy(w, io.LimitReader(in, size)); err != nil {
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
