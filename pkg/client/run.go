package client

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"

	"github.com/weirproject/weir/pkg/api"
)

// Run runs a command to its end or, with Detach, starts it. A command that fails is no error.
func (c *Client) Run(ctx context.Context, id string, req api.RunRequest) (api.RunResult, error) {
	req.Stream = false
	return call[api.RunResult](ctx, c, http.MethodPost, route("sandboxes", id, "run"), req)
}

// RunStream runs a command, and calls each with its start, its output and its exit.
// If ctx ends or each fails, the command gets SIGHUP, or with Detach runs on.
func (c *Client) RunStream(ctx context.Context, id string, req api.RunRequest, each func(api.RunEvent) error) error {
	req.Stream = true
	resp, err := c.sendJSON(ctx, http.MethodPost, route("sandboxes", id, "run"), http.Header{}, req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	for lines := json.NewDecoder(resp.Body); ; {
		var event api.RunEvent
		if err := lines.Decode(&event); err != nil {
			return fmt.Errorf("the command's output broke off: %w", err)
		}
		if event.Error != nil {
			return event.Error
		}
		if err := each(event); err != nil || event.ExitCode != nil {
			return err
		}
	}
}
