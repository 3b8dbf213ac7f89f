package client

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"

	"github.com/weirproject/weir/pkg/api"
)

// Images lists the images on the daemon's host, by name.
func (c *Client) Images(ctx context.Context) ([]api.Image, error) {
	return call[[]api.Image](ctx, c, http.MethodGet, route("images"), nil)
}

// RemoveImage forgets an image. Sandboxes that run from it carry on.
func (c *Client) RemoveImage(ctx context.Context, name string) error {
	return c.do(ctx, http.MethodDelete, route("images", name), nil)
}

// PullImage has the daemon fetch an image. If ctx ends first, nothing is kept. Progress may be nil.
func (c *Client) PullImage(ctx context.Context, spec api.PullSpec, progress func(done, total int64)) (api.Image, error) {
	last, err := c.followImage(ctx, route("images"), spec, progress)
	if err != nil {
		return api.Image{}, err
	}
	return *last.Image, nil
}

// CommitImage saves a sandbox's root as an image, which the result has. Progress may be nil.
func (c *Client) CommitImage(ctx context.Context, id, name string, progress func(done, total int64)) (api.ImageProgress, error) {
	return c.followImage(ctx, route("sandboxes", id, "commit"), api.Named{Name: name}, progress)
}

func (c *Client) followImage(ctx context.Context, path string, in any, progress func(done, total int64)) (api.ImageProgress, error) {
	resp, err := c.sendJSON(ctx, http.MethodPost, path, http.Header{}, in)
	if err != nil {
		return api.ImageProgress{}, err
	}
	defer resp.Body.Close()
	for lines := json.NewDecoder(resp.Body); ; {
		var line api.ImageProgress
		switch err := lines.Decode(&line); {
		case err != nil:
			return line, fmt.Errorf("cannot read the reply from %s: %w", c.address, err)
		case line.Error != nil:
			return line, line.Error
		case line.Image != nil:
			return line, nil
		case progress != nil:
			progress(line.Done, line.Total)
		}
	}
}
