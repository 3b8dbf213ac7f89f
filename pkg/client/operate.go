package client

import (
	"context"
	"io"
	"net/http"
	"strconv"

	"github.com/weirproject/weir/pkg/api"
)

// Alive returns nil if the daemon answers.
func (c *Client) Alive(ctx context.Context) error { return c.do(ctx, http.MethodGet, "/healthz", nil) }

// Ready returns nil if the daemon can serve traffic, or else why not.
func (c *Client) Ready(ctx context.Context) error { return c.do(ctx, http.MethodGet, "/readyz", nil) }

// Metrics returns the daemon's metrics in Prometheus's text format.
func (c *Client) Metrics(ctx context.Context) ([]byte, error) { return c.read(ctx, "/metrics") }

// Authorities lists the certificate authorities, the current one first.
func (c *Client) Authorities(ctx context.Context) ([]api.Authority, error) {
	return call[[]api.Authority](ctx, c, http.MethodGet, route("authorities"), nil)
}

// RotateAuthority gives new sandboxes another certificate authority. Those that
// exist keep theirs.
func (c *Client) RotateAuthority(ctx context.Context) (api.Authority, error) {
	return call[api.Authority](ctx, c, http.MethodPost, route("authorities", "rotate"), nil)
}

// Runtime counts what the daemon's process holds. It needs `weir serve --profiling`.
func (c *Client) Runtime(ctx context.Context) (api.Runtime, error) {
	return call[api.Runtime](ctx, c, http.MethodGet, route("debug", "runtime"), nil)
}

// Profile returns a Go profile of the daemon, for `go tool pprof`. Only "cpu"
// takes seconds. It needs `weir serve --profiling`.
func (c *Client) Profile(ctx context.Context, name string, seconds int) ([]byte, error) {
	return c.read(ctx, route("debug", "profiles", name)+"?seconds="+strconv.Itoa(seconds))
}

func (c *Client) read(ctx context.Context, path string) ([]byte, error) {
	resp, err := c.send(ctx, http.MethodGet, path, nil, nil)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	return io.ReadAll(resp.Body)
}
