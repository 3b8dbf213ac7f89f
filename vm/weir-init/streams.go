package main

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weirproject/weir/pkg/api"
)

const (
	// linger is how long a command's end waits for the children that it left
	// behind to close its output.
	linger = 200 * time.Millisecond
	// maxBuffered is the most that a pipe can hold.
	maxBuffered = 1 << 20
	endOfText   = 4 // what a terminal takes for the end of input
)

// groupSignals go to a command's whole process group, as from a terminal.
var groupSignals = []syscall.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGKILL, unix.SIGSTOP, unix.SIGTSTP, unix.SIGCONT}

// relay carries a command's streams to and from its session, until it ends.
func (c *command) relay(out *session) {
	go c.feed(out)
	var pumps sync.WaitGroup
	pumps.Go(func() { c.pump(c.stdout, api.FrameStdout, out) })
	if !c.terminal {
		pumps.Go(func() { c.pump(c.stderr, api.FrameStderr, out) })
	}

	status := <-c.ended
	deadline := time.Now().Add(linger)
	_, _ = c.stdout.SetReadDeadline(deadline), c.stderr.SetReadDeadline(deadline)
	pumps.Wait()
	_ = c.stdin.Close()

	exit := api.GuestExit{Code: status.ExitStatus(), Syscalls: c.guest.log.flush()}
	if status.Signaled() {
		exit.Signal = int(status.Signal())
		exit.Code = 128 + exit.Signal
	}
	exit.OOM = exit.Code != 0 && c.guest.oomKills() > c.oomKills
	payload, _ := json.Marshal(exit) // it holds only numbers
	out.emit(api.FrameExit, payload)
}

func (c *command) hangUp() {
	c.guest.children.signal(c.pid, unix.SIGHUP, true)
	c.guest.children.signal(c.pid, unix.SIGCONT, true)
}

// control acts on a signal or a window size, and says whether f is one.
func (c *command) control(f frame) bool {
	var sig syscall.Signal
	var size api.GuestWindow
	switch {
	case f.kind == api.FrameSignal && json.Unmarshal(f.payload, &sig) == nil:
		c.guest.children.signal(c.pid, sig, slices.Contains(groupSignals, sig))
	case f.kind == api.FrameResize && json.Unmarshal(f.payload, &size) == nil:
		c.resize(size)
	default:
		return false
	}
	return true
}

func (c *command) feed(s *session) {
	for data := range s.input {
		var err error
		switch {
		case len(data) > 0:
			_, err = c.stdin.Write(data)
		case c.terminal:
			_, err = c.stdin.Write([]byte{endOfText})
		default:
			err = c.stdin.Close()
		}
		// Input that nobody reads is not acknowledged, so that the host stops sending.
		if err == nil {
			s.emit(api.FrameStdinAck, nil)
		}
	}
	if !c.terminal {
		_ = c.stdin.Close()
	}
}

func (c *command) pump(from *os.File, kind api.FrameKind, out *session) {
	buf := make([]byte, api.MaxFrame)
	for {
		n, err := from.Read(buf)
		if n > 0 {
			out.emit(kind, buf[:n])
		}
		if errors.Is(err, os.ErrDeadlineExceeded) {
			break
		}
		if err != nil {
			if !c.terminal {
				_ = from.Close()
			}
			return
		}
	}

	// The command has ended, and what it wrote may still be buffered.
	if raw, err := from.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			for left := maxBuffered; left > 0; {
				n, _ := unix.Read(int(fd), buf)
				if n <= 0 {
					return
				}
				out.emit(kind, buf[:n])
				left -= n
			}
		})
	}
	// What it left in the background must not die of a broken pipe.
	go func() {
		_ = from.SetReadDeadline(time.Time{})
		_, _ = io.Copy(io.Discard, from)
		_ = from.Close()
	}()
}
