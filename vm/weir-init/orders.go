package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
	"time"

	"github.com/weirproject/weir/pkg/api"
)

// redrawPause is how long a program has to notice each of the two sizes that make it redraw.
const redrawPause = 100 * time.Millisecond

// orders holds the operations that take an api.GuestOrder. Each returns an error only if it has not replied.
var orders = map[api.GuestOp]func(*guest, io.ReadWriteCloser, api.GuestRequest) error{
	api.GuestStart:   (*guest).startDetached,
	api.GuestRun:     (*guest).runPlain,
	api.GuestList:    (*guest).listJobs,
	api.GuestOutput:  (*guest).sendOutput,
	api.GuestJoin:    (*guest).join,
	api.GuestControl: (*guest).controlJob,
	api.GuestForward: (*guest).forward,
}

func encode(v any) []byte {
	payload, _ := json.Marshal(v) // the protocol's types always encode
	return payload
}

// hostLeft returns a channel that is closed once the host has closed its end.
func hostLeft(conn io.Reader) <-chan struct{} {
	left := make(chan struct{})
	go func() {
		defer close(left)
		_, _ = io.Copy(io.Discard, conn)
	}()
	return left
}

func sendCommands(conn io.ReadWriter, commands ...api.Command) error {
	_ = reply(conn, api.GuestReply{}, nil)
	for _, c := range commands {
		_ = api.WriteMessage(conn, api.FrameCommand, c)
	}
	_ = reply(conn, api.GuestReply{}, nil)
	<-hostLeft(conn)
	return nil
}

func (g *guest) startDetached(conn io.ReadWriteCloser, req api.GuestRequest) error {
	if req.Command == nil {
		return errors.New("there is no command to run")
	}
	j, err := g.run(req.Command, nil, nil)
	if err != nil {
		return err
	}
	if !req.Order.KeepInput && !j.terminal {
		_ = j.stdin.Close()
	}
	return sendCommands(conn, j.describe())
}

func (g *guest) listJobs(conn io.ReadWriteCloser, _ api.GuestRequest) error {
	return sendCommands(conn, g.jobs.list()...)
}

func (g *guest) sendOutput(conn io.ReadWriteCloser, req api.GuestRequest) error {
	j, err := g.jobs.find(req.Order.Command)
	if err != nil {
		return err
	}
	_ = reply(conn, api.GuestReply{}, nil)
	left := hostLeft(conn)
	if !j.follow(req.Order.After, req.Order.Follow, left, func(kind api.FrameKind, payload []byte) { _ = api.WriteFrame(conn, kind, payload) }) {
		_ = reply(conn, api.GuestReply{}, nil)
	}
	<-left
	return nil
}

func (g *guest) join(conn io.ReadWriteCloser, req api.GuestRequest) error {
	return g.connect(conn, req.Attachment, func(s *session) (*job, error) {
		j, err := g.jobs.find(req.Order.Command)
		if err == nil {
			go j.show(s, req.Order.Size)
		}
		return j, err
	})
}

// show gives a session that has joined the output so far, and then follows it.
func (j *job) show(s *session, size *api.GuestWindow) {
	if !j.terminal {
		j.follow(0, true, s.done, s.emit)
		return
	}
	j.table.mu.Lock()
	offset, present, modes := j.output.from(0).at, j.output.end, j.output.restoreModes()
	j.table.mu.Unlock()
	s.emit(api.FrameStdout, modes)
	if size != nil {
		// Many programs redraw only when the size has really changed.
		j.resize(api.GuestWindow{Rows: size.Rows, Cols: size.Cols + 1})
		time.Sleep(redrawPause)
		j.resize(*size)
	}
	replay := int64(present - offset)
	j.follow(offset, true, s.done, func(kind api.FrameKind, payload []byte) {
		if kind == api.FrameCut {
			replay = 0
		} else if old := min(replay, int64(len(payload))); kind == api.FrameStdout && old > 0 {
			payload, replay = append(screenQueries.ReplaceAll(payload[:old], nil), payload[old:]...), replay-old
		}
		s.emit(kind, payload)
	})
}

func (g *guest) controlJob(conn io.ReadWriteCloser, req api.GuestRequest) error {
	o := req.Order
	j, err := g.jobs.find(o.Command)
	if err != nil {
		return err
	}
	switch exit := j.describe().Exit; {
	case exit != nil:
		return fmt.Errorf("command %d has ended, with status %d", j.id, exit.Code)
	case o.Signal != 0:
		g.children.signal(j.pid, syscall.Signal(o.Signal), true)
	case o.Size != nil && !j.terminal:
		return fmt.Errorf("command %d has no terminal", j.id)
	case o.Size != nil:
		j.resize(*o.Size)
	case o.Input != nil:
		if err := j.takeInput(*o.Input); err != nil {
			return err
		}
	}
	_ = reply(conn, api.GuestReply{}, nil)
	return nil
}

func (j *job) takeInput(in api.Input) error {
	deadline := time.Now().Add(api.InputTimeout)
	n, err := 0, error(os.ErrDeadlineExceeded)
	select {
	case j.writing <- struct{}{}:
		_ = j.stdin.SetWriteDeadline(deadline)
		if n, err = j.stdin.Write(in.Data); err == nil && in.Close {
			err = j.endInput()
		}
		_ = j.stdin.SetWriteDeadline(time.Time{})
		<-j.writing
	case <-time.After(api.InputTimeout):
	}
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return fmt.Errorf("command %d is not reading its input: it took %d of %d bytes in %v", j.id, n, len(in.Data), api.InputTimeout)
	case err != nil:
		return fmt.Errorf("the input of command %d is closed; a detached command keeps it open only if asked to, as with -i", j.id)
	}
	return nil
}
