package apiserver

import (
	"cmp"
	"encoding/json"
	"errors"
	"net/http"
	"strconv"

	"github.com/weirproject/weir/pkg/api"
)

func init() {
	const commands = "/v1/sandboxes/{id}/commands"
	add(route{method: "POST", path: commands, name: "Start", scope: ownSandbox, summary: "Run a command, detached", status: http.StatusCreated},
		func(c *call, spec api.CommandSpec) (api.Command, error) {
			return c.node.Start(c.ctx, c.actor, c.id(), spec)
		})
	add(route{method: "GET", path: commands, name: "Commands", scope: ownSandbox, summary: "List a sandbox's commands, oldest first"},
		func(c *call, _ none) ([]api.Command, error) { return c.node.Commands(c.ctx, c.actor, c.id()) })
	addControl(route{path: commands + "/{command}/signal", name: "Signal", scope: ownSandbox, summary: "Send a signal to a command's process group"},
		func(c *call, command int, in api.Signal) error {
			return c.node.Signal(c.ctx, c.actor, c.id(), command, in.Signal)
		})
	addControl(route{path: commands + "/{command}/input", name: "WriteInput", scope: ownSandbox, summary: "Write to a command's standard input"},
		func(c *call, command int, in api.Input) error {
			return c.node.WriteInput(c.ctx, c.actor, c.id(), command, in)
		})
	addControl(route{path: commands + "/{command}/resize", name: "Resize", scope: ownSandbox, summary: "Change the size of a command's terminal"},
		func(c *call, command int, size api.GuestWindow) error {
			return c.node.Resize(c.ctx, c.actor, c.id(), command, size)
		})
	routes = append(routes, route{
		method: "GET", path: commands + "/{command}/logs", name: "Logs", scope: ownSandbox, summary: "Read what is kept of a command's output, and its exit",
		query: map[string]string{"after": "Go on from a line's offset.", "follow": "true waits for more, until the command ends."},
		out:   bodyType[api.Output](), outMedia: "application/x-ndjson", status: http.StatusOK, serve: serveLogs,
	})
}

// command is the {command} in the route's path.
func (c *call) command() (int, error) {
	n, err := strconv.Atoi(c.r.PathValue("command"))
	if err != nil || n < 1 {
		return 0, failure(http.StatusBadRequest, "a command's id is a number from 1")
	}
	return n, nil
}

// addControl adds a route that does something to one command.
func addControl[In any](r route, do func(*call, int, In) error) {
	r.method = "POST"
	add(r, func(c *call, in In) (none, error) {
		command, err := c.command()
		if err == nil {
			err = do(c, command, in)
		}
		return none{}, err
	})
}

func serveLogs(c *call) error {
	command, err := c.command()
	if err != nil {
		return err
	}
	var q api.LogQuery
	if q.After, err = strconv.ParseUint(cmp.Or(c.r.URL.Query().Get("after"), "0"), 10, 64); err != nil {
		return failure(http.StatusBadRequest, "after must be a number of bytes")
	}
	if q.Follow, err = strconv.ParseBool(cmp.Or(c.r.URL.Query().Get("follow"), "false")); err != nil {
		return failure(http.StatusBadRequest, "follow must be true or false")
	}
	lines, offset := json.NewEncoder(unbuffered{c}), q.After
	err = c.node.Logs(c.ctx, c.actor, c.id(), command, q, func() {
		c.Header().Set("Content-Type", "application/x-ndjson")
		c.WriteHeader(http.StatusOK)
		_ = http.NewResponseController(c).Flush() // if the client has left, c.ctx ends
	}, func(out api.Output) error {
		offset = out.Offset
		return lines.Encode(out)
	})
	if err == nil || !c.begun || errors.Is(err, errStopping) {
		return err // a reply that breaks off tells the client to come back
	}
	return lines.Encode(api.Output{Offset: offset, Error: problem(err)})
}
