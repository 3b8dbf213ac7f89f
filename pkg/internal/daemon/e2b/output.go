package e2b

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"syscall"
	"time"

	"github.com/weirproject/weir/pkg/api"
)

type processMessage struct {
	Event processEvent `json:"event"`
}

type processEvent struct {
	Start     *processStart  `json:"start,omitempty"`
	Data      *processOutput `json:"data,omitempty"`
	End       *processEnd    `json:"end,omitempty"`
	KeepAlive *empty         `json:"keepalive,omitempty"`
}

type processStart struct {
	PID int `json:"pid"`
}

type processOutput struct {
	Stdout []byte `json:"stdout,omitempty"`
	Stderr []byte `json:"stderr,omitempty"`
	PTY    []byte `json:"pty,omitempty"`
}

type processEnd struct {
	ExitCode int    `json:"exitCode"`
	Exited   bool   `json:"exited"`
	Status   string `json:"status"`
	Error    string `json:"error,omitempty"`
}

func event(e processEvent) processMessage { return processMessage{e} }

// follower passes one command's output to an SDK.
type follower struct {
	*guest
	send     func(processMessage) error
	command  int
	terminal bool
	// offset counts the bytes that the SDK has had, or has no use for.
	offset uint64
	// timed says that the SDK set the command's timeout.
	timed bool
}

type startRequest struct {
	Process processConfig `json:"process"`
	PTY     *terminal     `json:"pty"`
	Tag     string        `json:"tag"`
	Stdin   *bool         `json:"stdin"`
}

// start runs a command that outlives the call. The call's deadline is its timeout all the same.
func (s *server) start(ctx context.Context, g *guest, in *startRequest, send func(processMessage) error) error {
	env, err := environment(in.Process.Envs)
	if err != nil {
		return err
	}
	req := api.RunRequest{
		Args: append([]string{in.Process.Cmd}, in.Process.Args...), Env: env, Dir: in.Process.Cwd, User: g.user,
		Tag: in.Tag, KeepInput: !isFalse(in.Stdin), Detach: true, Base64: true,
	}
	if in.PTY != nil {
		req.Terminal = &in.PTY.Size
	}
	if deadline, set := ctx.Deadline(); set {
		req.Timeout = api.Duration(max(time.Until(deadline), time.Millisecond))
	}
	f := &follower{guest: g, send: send, terminal: in.PTY != nil, timed: true}
	err = s.streams.with(ctx, g.id, func(ctx context.Context) error { return g.RunStream(ctx, g.id, req, f.takeEvent) })
	if f.command == 0 || !broke(ctx, err) {
		return err
	}
	return s.follow(ctx, f, err)
}

// reconnect gives the output from now on, as E2B does.
func (s *server) reconnect(ctx context.Context, g *guest, in *chosen, send func(processMessage) error) error {
	c, err := g.command(ctx, *in)
	if err != nil {
		return err
	}
	f := &follower{guest: g, send: send, command: c.ID, terminal: c.Terminal}
	err = g.Logs(ctx, g.id, c.ID, api.LogQuery{}, func(out api.Output) error { f.offset = out.Offset; return nil })
	if err == nil {
		err = send(event(processEvent{Start: &processStart{c.PID}}))
	}
	if err != nil {
		return err
	}
	return s.follow(ctx, f, nil)
}

// broke says that only the stream has ended, because the daemon went away or the sandbox was saved.
func broke(ctx context.Context, err error) bool {
	_, answered := errors.AsType[*api.Error](err)
	return err != nil && ctx.Err() == nil && (!answered || errors.Is(err, errSaved) || hasStatus(err, http.StatusServiceUnavailable))
}

// follow reads the command's log from where the last stream ended, for as long as the sandbox runs.
func (s *server) follow(ctx context.Context, f *follower, last error) error {
	for {
		last = s.streams.with(ctx, f.id, func(ctx context.Context) error {
			if errors.Is(last, errSaved) { // reading the log would wake it
				if sb, err := find(ctx, f.Client, f.id); err != nil || sb.paused() {
					return whyStopped(f.id, sb, err)
				}
			}
			return f.Logs(ctx, f.id, f.command, api.LogQuery{After: f.offset, Follow: true}, f.take)
		})
		if !errors.Is(last, errSaved) {
			return last
		}
	}
}

func (f *follower) takeEvent(e api.RunEvent) (err error) {
	if f.command == 0 {
		f.command = e.Command
		return f.send(event(processEvent{Start: &processStart{e.PID}}))
	}
	var out api.Output
	if out.Stdout, err = base64.StdEncoding.DecodeString(e.Stdout); err != nil {
		return err
	}
	if out.Stderr, err = base64.StdEncoding.DecodeString(e.Stderr); err != nil {
		return err
	}
	if out.Offset = f.offset + uint64(len(out.Stdout)+len(out.Stderr)); e.ExitCode != nil {
		out.Exit = &api.GuestExit{Code: *e.ExitCode, Signal: e.Signal, TimedOut: e.TimedOut, OOM: e.OOM}
	}
	return f.take(out)
}

func (f *follower) take(out api.Output) error {
	f.offset = out.Offset
	switch {
	case out.Cut > 0:
		return failure(http.StatusGone, "%d bytes of the command's output are lost: it wrote them faster than they were read", out.Cut)
	case out.Exit != nil && out.Exit.TimedOut && f.timed:
		return failure(http.StatusGatewayTimeout, "the command was killed at its timeout")
	case out.Exit != nil:
		return f.send(event(processEvent{End: endOf(*out.Exit)}))
	case len(out.Stdout)+len(out.Stderr) == 0:
		return nil
	case f.terminal:
		return f.send(event(processEvent{Data: &processOutput{PTY: append(out.Stdout, out.Stderr...)}}))
	}
	return f.send(event(processEvent{Data: &processOutput{Stdout: out.Stdout, Stderr: out.Stderr}}))
}

func endOf(exit api.GuestExit) *processEnd {
	end := &processEnd{ExitCode: exit.Code, Exited: true, Status: fmt.Sprint("exit status ", exit.Code)}
	if exit.Signal != 0 {
		end = &processEnd{ExitCode: -1, Status: "signal: " + syscall.Signal(exit.Signal).String()}
	}
	if end.ExitCode != 0 {
		end.Error = end.Status
	}
	if exit.OOM {
		end.Error += "; the sandbox ran out of memory"
	}
	return end
}
