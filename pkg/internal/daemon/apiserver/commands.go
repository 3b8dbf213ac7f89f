package apiserver

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"reflect"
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
	add(route{method: "GET", path: commands + "/{command}", name: "Command", scope: ownSandbox, summary: "Describe a command"},
		func(c *call, _ none) (api.Command, error) {
			command, err := c.command()
			if err != nil {
				return api.Command{}, err
			}
			return c.node.Command(c.ctx, c.actor, c.id(), command)
		})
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
		query: map[string]string{
			"after": "Go on from a line's offset.", "follow": "true waits for more, until the command ends.",
			"format": "text gives the output alone, as it was written, in place of lines of JSON.",
		},
		otherOut: map[string]reflect.Type{textMedia: nil},
		out:      bodyType[api.Output](), outMedia: linesMedia, status: http.StatusOK, serve: serveLogs,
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
	switch c.r.URL.Query().Get("format") {
	case "text":
		return serveLogText(c, command, q)
	case "", "json":
	default:
		return failure(http.StatusBadRequest, "format must be json or text")
	}
	var lines *json.Encoder
	offset := q.After
	err = c.node.Logs(c.ctx, c.actor, c.id(), command, q, func() { lines = c.beginLines() }, func(out api.Output) error {
		offset = out.Offset
		return lines.Encode(out)
	})
	if err == nil || !c.begun || errors.Is(err, errStopping) {
		return err // a reply that breaks off tells the client to come back
	}
	return lines.Encode(api.Output{Offset: offset, Error: problem(err)})
}

func serveLogText(c *call, command int, q api.LogQuery) error {
	return c.node.Logs(c.ctx, c.actor, c.id(), command, q, func() { c.beginStream(textMedia + "; charset=utf-8") }, func(out api.Output) error {
		text := append(out.Stdout, out.Stderr...) // it has at most one of them
		if out.Cut > 0 {
			text = fmt.Appendf(nil, "[weir: %d bytes of output were cut here]\n", out.Cut)
		}
		_, err := unbuffered{c}.Write(text)
		return err
	})
}
