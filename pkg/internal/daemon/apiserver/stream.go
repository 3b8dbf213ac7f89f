package apiserver

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"time"
)

// The media types of streams.
const (
	linesMedia = "application/x-ndjson"
	textMedia  = "text/plain"
	bytesMedia = "application/octet-stream"
)

// slowAfter is how long a slow route's call keeps an upgrade waiting.
const slowAfter = 2 * time.Second

func (c *call) beginStream(media string) {
	c.Header().Set("Content-Type", media)
	c.WriteHeader(http.StatusOK)
	_ = http.NewResponseController(c).Flush() // if the client has left, c.ctx ends
}

// beginLines begins a reply with one JSON value a line, each sent at once.
func (c *call) beginLines() *json.Encoder {
	c.beginStream(linesMedia)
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
		err = failure(http.StatusBadRequest, "the body broke off, and nothing was written: %v", cmp.Or(context.Cause(u.c.ctx), err))
	}
	return n, err
}
