package client

import (
	"context"
	"io"
	"net/http"
)

// Backup returns an archive of the node's state, for `weir restore`. It holds
// the certificate authority's key, and is served on the Unix socket only.
func (c *Client) Backup(ctx context.Context) ([]byte, error) {
	resp, err := c.send(ctx, http.MethodPost, route("backup"), nil, nil)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	return io.ReadAll(resp.Body)
}
