package apiserver

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/weirproject/weir/pkg/internal/daemon/node"
)

// The media types of streams.
const (
	linesMedia = "application/x-ndjson"
	bytesMedia = "application/octet-stream"
)

// beginLines begins a reply with one JSON value a line, each sent at once.
func (c *call) beginLines() *json.Encoder {
	c.Header().Set("Content-Type", linesMedia)
	c.WriteHeader(http.StatusOK)
	_ = http.NewResponseController(c).Flush() // if the client has left, c.ctx ends
	return json.NewEncoder(unbuffered{c})
}

// upload reads a body of any length, for as long as the call lasts and some of it comes every idleTimeout.
type upload struct{ c *call }

func (u upload) Read(p []byte) (int, error) {
	rc := http.NewResponseController(u.c)
	_ = rc.SetReadDeadline(time.Now().Add(idleTimeout))
	defer context.AfterFunc(u.c.ctx, func() { _ = rc.SetReadDeadline(time.Now()) })()
	n, err := u.c.r.Body.Read(p)
	if err == io.EOF {
		_ = rc.SetReadDeadline(time.Time{})
	} else if err != nil {
		err = fmt.Errorf("%w: the body broke off, and nothing was written: %w", node.ErrInvalid, err)
	}
	return n, err
}
