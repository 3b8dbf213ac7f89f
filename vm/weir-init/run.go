package main

import (
	"errors"
	"io"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weirproject/weir/pkg/api"
)

func (g *guest) runPlain(conn io.ReadWriteCloser, req api.GuestRequest) error {
	if req.Command == nil || req.Order.Run == nil {
		return errors.New("there is no command to run")
	}
	open := func(owner *session) (*job, error) { return g.run(req.Command, owner, req.Order.Run) }
	if req.Order.Follow {
		return g.connect(conn, nil, open)
	}
	j, err := open(nil)
	if err == nil {
		_ = reply(conn, api.GuestReply{Command: j.id, PID: j.pid}, nil)
	}
	return err
}

// apply gives a job that is not yet listed the options of api.GuestRun.
func (j *job) apply(req *api.GuestCommand, o *api.GuestRunOptions) {
	j.survives = true
	j.about.Env, j.about.Dir, j.about.Tag = abridge(req.Env, api.MaxListedEnv), req.Dir, o.Tag
	if o.Timeout > 0 {
		j.timeout = time.AfterFunc(time.Duration(o.Timeout), func() { j.guest.children.signal(j.pid, unix.SIGKILL, true) })
	}
	j.writing <- struct{}{}
	go func() {
		defer func() { <-j.writing }()
		// A command need not read its input. Its end interrupts the write.
		_, _ = j.stdin.Write(o.Input)
		if !o.KeepInput && !j.terminal {
			_ = j.stdin.Close()
		}
	}()
}
