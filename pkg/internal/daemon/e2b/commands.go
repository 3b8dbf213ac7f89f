package e2b

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"syscall"

	"connectrpc.com/connect"

	"github.com/weirproject/weir/pkg/api"
)

const processService = "/process.Process/"

func (s *server) routeCommands() {
	ping := event(processEvent{KeepAlive: &empty{}})
	streaming(s, processService+"Start", ping, s.start)
	streaming(s, processService+"Connect", ping, s.reconnect)
	unary(s, processService+"List", listCommands)
	unary(s, processService+"SendSignal", sendSignal)
	unary(s, processService+"Update", resize)
	unary(s, processService+"SendInput", sendInput)
	unary(s, processService+"CloseStdin", closeInput)
	s.agent.Handle(processService+"StreamInput", connect.NewClientStreamHandlerSimple(processService+"StreamInput",
		func(ctx context.Context, in *connect.ClientStream[inputEvent]) (*empty, error) {
			g := guestOf(ctx)
			return &empty{}, remoteError(g.explain(ctx, streamInput(ctx, g, in)))
		}, remoteOptions))
}

type processConfig struct {
	Cmd  string            `json:"cmd"`
	Args []string          `json:"args,omitempty"`
	Envs map[string]string `json:"envs,omitempty"`
	Cwd  string            `json:"cwd,omitempty"`
}

type terminal struct {
	Size api.GuestWindow `json:"size"`
}

// chosen names a command that runs, by its process or by its tag.
type chosen struct {
	Process struct {
		PID int    `json:"pid"`
		Tag string `json:"tag"`
	} `json:"process"`
}

func (g *guest) running(ctx context.Context) ([]api.Command, error) {
	all, err := g.Commands(ctx, g.id)
	return slices.DeleteFunc(all, func(c api.Command) bool { return c.Exit != nil }), err
}

func (g *guest) command(ctx context.Context, which chosen) (api.Command, error) {
	all, err := g.running(ctx)
	if err != nil {
		return api.Command{}, err
	}
	pid, tag := which.Process.PID, which.Process.Tag
	if i := slices.IndexFunc(all, func(c api.Command) bool { return c.PID == pid || tag != "" && c.Tag == tag }); i >= 0 {
		return all[i], nil
	} else if tag != "" {
		return api.Command{}, failure(http.StatusNotFound, "no command with the tag %.100q runs", tag)
	}
	return api.Command{}, failure(http.StatusNotFound, "no command with the pid %d runs", pid)
}

// control acts on a command. One that has ended meanwhile is not found.
func (g *guest) control(ctx context.Context, which chosen, act func(command int) error) (empty, error) {
	c, err := g.command(ctx, which)
	if err == nil {
		err = act(c.ID)
	}
	if hasStatus(err, http.StatusConflict) {
		if _, ended := g.command(ctx, which); ended != nil {
			err = ended
		}
	}
	return empty{}, err
}

type processInfo struct {
	Config processConfig `json:"config"`
	PID    int           `json:"pid"`
	Tag    string        `json:"tag,omitempty"`
}

func listCommands(ctx context.Context, g *guest, _ *empty) (out struct {
	Processes []processInfo `json:"processes,omitempty"`
}, _ error) {
	all, err := g.running(ctx)
	for _, c := range all {
		config := processConfig{Cmd: c.Args[0], Args: c.Args[1:], Envs: map[string]string{}, Cwd: c.Dir}
		for _, pair := range c.Env {
			name, value, _ := strings.Cut(pair, "=")
			config.Envs[name] = value
		}
		out.Processes = append(out.Processes, processInfo{config, c.PID, c.Tag})
	}
	return out, err
}

type signalRequest struct {
	chosen
	Signal string `json:"signal"`
}

func sendSignal(ctx context.Context, g *guest, in *signalRequest) (empty, error) {
	signal, known := map[string]syscall.Signal{"SIGNAL_SIGKILL": syscall.SIGKILL, "SIGNAL_SIGTERM": syscall.SIGTERM}[in.Signal]
	if !known {
		return empty{}, unsupported("the signal %.40q", in.Signal)
	}
	return g.control(ctx, in.chosen, func(command int) error { return g.Signal(ctx, g.id, command, signal) })
}

type resizeRequest struct {
	chosen
	PTY terminal `json:"pty"`
}

func resize(ctx context.Context, g *guest, in *resizeRequest) (empty, error) {
	return g.control(ctx, in.chosen, func(command int) error { return g.Resize(ctx, g.id, command, in.PTY.Size) })
}

type input struct {
	Input struct {
		Stdin []byte `json:"stdin"`
		PTY   []byte `json:"pty"`
	} `json:"input"`
}

func (g *guest) write(ctx context.Context, command int, in input) error {
	for piece := range slices.Chunk(append(in.Input.Stdin, in.Input.PTY...), api.MaxInput) {
		if err := g.WriteInput(ctx, g.id, command, api.Input{Data: piece}); err != nil {
			return err
		}
	}
	return nil
}

type inputRequest struct {
	chosen
	input
}

func sendInput(ctx context.Context, g *guest, in *inputRequest) (empty, error) {
	return g.control(ctx, in.chosen, func(command int) error { return g.write(ctx, command, in.input) })
}

func closeInput(ctx context.Context, g *guest, in *chosen) (empty, error) {
	return g.control(ctx, *in, func(command int) error { return g.WriteInput(ctx, g.id, command, api.Input{Close: true}) })
}

type inputEvent struct {
	Start     *chosen `json:"start"`
	Data      input   `json:"data"`
	KeepAlive *empty  `json:"keepalive"`
}

func streamInput(ctx context.Context, g *guest, in *connect.ClientStream[inputEvent]) error {
	if !in.Receive() || in.Msg().Start == nil {
		return errors.Join(in.Err(), invalid("a stream of input begins by naming its command"))
	}
	_, err := g.control(ctx, *in.Msg().Start, func(command int) error {
		for in.Receive() {
			if in.Msg().Start != nil {
				return invalid("a stream of input is for one command")
			} else if err := g.write(ctx, command, in.Msg().Data); err != nil {
				return err
			}
		}
		return in.Err()
	})
	return err
}
