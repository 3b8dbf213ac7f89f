package client

import (
	"context"
	"io"
	"net/http"
	"strconv"
)

// Capture returns a sandbox's frames as pcapng, from now until the reader is
// closed, the sandbox stops running, or count frames have passed (0: any number).
func (c *Client) Capture(ctx context.Context, id string, count int) (io.ReadCloser, error) {
	resp, err := c.send(ctx, http.MethodGet, route("sandboxes", id, "capture")+"?count="+strconv.Itoa(count), nil, nil)
	if err != nil {
		return nil, err
	}
	return resp.Body, nil
}
