package client

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"syscall"

	"github.com/weirproject/weir/pkg/api"
)

// Start runs a detached command, first waking the sandbox if it sleeps. The command
// never waits for a reader of its output, and ends only by itself, by Signal or with the sandbox.
func (c *Client) Start(ctx context.Context, id string, spec api.CommandSpec) (api.Command, error) {
	return call[api.Command](ctx, c, http.MethodPost, route("sandboxes", id, "commands"), spec)
}

// Commands lists a sandbox's commands that run, and the latest that have ended, oldest first.
func (c *Client) Commands(ctx context.Context, id string) ([]api.Command, error) {
	return call[[]api.Command](ctx, c, http.MethodGet, route("sandboxes", id, "commands"), nil)
}

// Command describes one of them.
func (c *Client) Command(ctx context.Context, id string, command int) (api.Command, error) {
	return call[api.Command](ctx, c, http.MethodGet, route("sandboxes", id, "commands", strconv.Itoa(command)), nil)
}

func commandRoute(id string, command int, action string) string {
	return route("sandboxes", id, "commands", strconv.Itoa(command), action)
}

// Signal sends a signal to a command's process group.
func (c *Client) Signal(ctx context.Context, id string, command int, sig syscall.Signal) error {
	return c.do(ctx, http.MethodPost, commandRoute(id, command, "signal"), api.Signal{Signal: int(sig)})
}

// WriteInput returns once a command's standard input has taken the data.
func (c *Client) WriteInput(ctx context.Context, id string, command int, in api.Input) error {
	return c.do(ctx, http.MethodPost, commandRoute(id, command, "input"), in)
}

// Resize changes the size of a command's terminal.
func (c *Client) Resize(ctx context.Context, id string, command int, size api.GuestWindow) error {
	return c.do(ctx, http.MethodPost, commandRoute(id, command, "resize"), size)
}

// Keep frees a sandbox from its lease, so that it stays until its time to live ends or it is removed.
func (c *Client) Keep(ctx context.Context, id string) error {
	return persist(ctx, c.patienceFor(id), true, nil, func() error {
		return c.do(ctx, http.MethodPost, route("sandboxes", id, "keep"), nil)
	})
}

// Logs calls each with what is kept of a command's output, and with its exit if it has ended.
// If the daemon goes away and is back within Options.Reconnect, nothing is repeated.
func (c *Client) Logs(ctx context.Context, id string, command int, q api.LogQuery, each func(api.Output) error) error {
	for again := false; ; again = true {
		var resp *http.Response
		outage := outage{report: c.onOutage}
		err := persist(ctx, c.reconnect, again, outage.begin, func() (err error) {
			path := fmt.Sprintf("%s?after=%d&follow=%t", commandRoute(id, command, "logs"), q.After, q.Follow)
			resp, err = c.send(ctx, http.MethodGet, path, nil, nil)
			return err
		})
		if outage.end(err == nil); err != nil {
			return err
		}
		broke, err := readLog(resp.Body, &q.After, each)
		if !broke || c.reconnect <= 0 {
			return err
		}
		if err := pause(ctx, firstPause); err != nil {
			return err
		}
	}
}

// readLog reads one reply, and says whether the daemon was lost before its end.
func readLog(body io.ReadCloser, offset *uint64, each func(api.Output) error) (broke bool, _ error) {
	defer body.Close()
	for lines := json.NewDecoder(body); ; {
		var out api.Output
		switch err := lines.Decode(&out); {
		case err == io.EOF:
			return false, nil
		case err != nil:
			return interrupted(err), fmt.Errorf("the log broke off: %w", err)
		case out.Error != nil:
			return false, out.Error
		}
		*offset = out.Offset
		if err := each(out); err != nil || out.Exit != nil {
			return false, err
		}
	}
}
