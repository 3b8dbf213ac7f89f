package apiserver

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"strings"
	"unicode/utf8"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/daemon/node"
)

func init() {
	routes = append(routes, route{
		method: "POST", path: "/v1/sandboxes/{id}/run", name: "Run", scope: ownSandbox, summary: "Run a command, and return its output and its exit code",
		details: "A command that fails is no failure of the request. With stream, or with Accept: " + linesMedia + ", the reply has a line for each event.",
		in:      bodyType[api.RunRequest](), out: bodyType[api.RunResult](), otherOut: map[string]reflect.Type{linesMedia: bodyType[api.RunEvent]()},
		status: http.StatusOK, maxBody: api.MaxGuestRequest, slow: true, serve: serveRun,
	})
}

func (c *call) wantsLines() bool { return strings.HasPrefix(c.r.Header.Get("Accept"), linesMedia) }

func serveRun(c *call) (err error) {
	var req api.RunRequest
	if err := c.decode(&req, api.MaxGuestRequest); err != nil {
		return err
	}
	options := api.GuestRunOptions{Input: []byte(req.Input), KeepInput: req.KeepInput, Timeout: req.Timeout, Tag: req.Tag, Detach: req.Detach}
	if req.Base64 {
		if options.Input, err = base64.StdEncoding.DecodeString(req.Input); err != nil {
			return failure(http.StatusBadRequest, "the input is not base64: %v", err)
		}
	}
	switch req.Stream = req.Stream || c.wantsLines(); {
	case req.MaxOutput < 0 || req.MaxOutput > api.MaxRunOutput:
		return hint.With(failure(http.StatusBadRequest, "max_output is at most %d bytes", api.MaxRunOutput), "a stream has all of the output")
	case req.MaxOutput > 0 && (req.Stream || req.Detach):
		return failure(http.StatusBadRequest, "max_output does not go with stream or detach")
	}
	cmd := api.GuestCommand{Args: req.Args, Env: req.Env, User: req.User, Dir: req.Dir, Terminal: req.Terminal}
	p, err := c.node.Run(c.ctx, c.actor, c.id(), cmd, options, req.Stream || !req.Detach)
	if err != nil {
		return err
	}
	defer p.Close(c.ctx)
	if req.Stream {
		return streamRun(c, p, req)
	}
	result := api.RunResult{Command: p.Command, PID: p.PID}
	if !req.Detach {
		limit := cmp.Or(req.MaxOutput, api.DefaultRunOutput)
		stdout, stderr := output{limit: limit, base64: req.Base64}, output{limit: limit, base64: req.Base64}
		if result.RunExit, err = relayRun(c, p, &stdout, &stderr, func() error { return nil }); err != nil {
			return err
		}
		result.Stdout, result.Stderr = stdout.take(true), stderr.take(true)
		result.StdoutCut, result.StderrCut = stdout.cut, stderr.cut
	}
	c.reply(http.StatusOK, "application/json", result)
	return nil
}

func streamRun(c *call, p *node.Process, req api.RunRequest) error {
	lines := c.beginLines()
	_ = lines.Encode(api.RunEvent{Command: p.Command, PID: p.PID}) // if the client has left, c.ctx ends
	stdout, stderr := output{limit: api.DefaultRunOutput, base64: req.Base64}, output{limit: api.DefaultRunOutput, base64: req.Base64}
	send := func(last bool) error {
		if event := (api.RunEvent{Stdout: stdout.take(last), Stderr: stderr.take(last)}); event.Stdout != "" || event.Stderr != "" {
			return lines.Encode(event)
		}
		return nil
	}
	exit, err := relayRun(c, p, &stdout, &stderr, func() error { return send(false) })
	if err = cmp.Or(err, send(true)); err != nil {
		return lines.Encode(api.RunEvent{Error: problem(err)})
	}
	return lines.Encode(api.RunEvent{RunExit: exit})
}

// relayRun collects a command's output until it ends, and calls added after each piece.
func relayRun(c *call, p *node.Process, stdout, stderr *output, added func() error) (api.RunExit, error) {
	exit, err := p.Relay(c.ctx, func(kind api.FrameKind, payload []byte) error {
		switch kind {
		case api.FrameStdout:
			stdout.add(payload)
		case api.FrameStderr:
			stderr.add(payload)
		}
		return added()
	})
	if errors.Is(err, errStopping) {
		err = hint.With(fmt.Errorf("%w, and command %d runs on, detached", err, p.Command),
			"do not run it again: GET /v1/sandboxes/%s/commands/%d/logs?follow=true has its output and its exit", p.Sandbox(), p.Command)
	}
	return api.RunExit{ExitCode: &exit.Code, Signal: exit.Signal, TimedOut: exit.TimedOut, OOM: exit.OOM, Refused: exit.Refused}, err
}

// output holds the last limit bytes of one stream that have not been taken.
type output struct {
	limit  int
	base64 bool
	data   []byte
	cut    int64
}

func (o *output) add(data []byte) {
	o.data = append(o.data, data...)
	extra := len(o.data) - o.limit
	if extra <= 0 {
		return
	}
	// Text is cut between characters.
	for end := min(len(o.data), extra+utf8.UTFMax-1); !o.base64 && extra < end && !utf8.RuneStart(o.data[extra]); {
		extra++
	}
	o.data, o.cut = o.data[extra:], o.cut+int64(extra)
}

// take returns what there is. Unless that is the last of it, a character of text that is not whole yet stays.
func (o *output) take(last bool) string {
	n := len(o.data)
	for i := max(0, n-utf8.UTFMax+1); !last && !o.base64 && i < n; i++ {
		if !utf8.FullRune(o.data[i:]) {
			n = i
		}
	}
	data := o.data[:n]
	if o.data = o.data[n:]; o.base64 {
		return base64.StdEncoding.EncodeToString(data)
	}
	return string(data)
}
