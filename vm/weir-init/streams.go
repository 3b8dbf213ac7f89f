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

// relay carries a command's output to its history and its owner, until it ends.
func (j *job) relay() {
	var pumps sync.WaitGroup
	pumps.Go(func() { j.pump(j.stdout, api.FrameStdout) })
	if !j.terminal {
		pumps.Go(func() { j.pump(j.stderr, api.FrameStderr) })
	}

	status := <-j.ended
	timedOut := j.timeout != nil && !j.timeout.Stop()
	deadline := time.Now().Add(linger)
	_, _ = j.stdout.SetReadDeadline(deadline), j.stderr.SetReadDeadline(deadline)
	pumps.Wait()
	_ = j.stdin.Close()

	exit := api.GuestExit{Code: status.ExitStatus(), Syscalls: j.guest.log.flush()}
	if status.Signaled() {
		exit.Signal = int(status.Signal())
		exit.Code = 128 + exit.Signal
		exit.TimedOut = timedOut
	}
	exit.OOM = exit.Code != 0 && j.guest.oomKills() > j.oomKills
	if owner := j.finish(exit); owner != nil {
		owner.emit(api.FrameExit, encode(exit))
	}
}

func (j *job) emit(kind api.FrameKind, data []byte) {
	data = slices.Clone(data)
	if owner := j.keep(kind, data); owner != nil {
		owner.emit(kind, data)
	}
}

// hangUp does nothing unless s is the command's owner.
func (j *job) hangUp(s *session) {
	if j.survives {
		j.disown(s)
	} else if j.ownedBy(s) {
		j.guest.children.signal(j.pid, unix.SIGHUP, true)
		j.guest.children.signal(j.pid, unix.SIGCONT, true)
	}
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

// feed writes a session's input, until the session ends.
func (j *job) feed(s *session) {
	for data := range s.input {
		if !j.awaitTurn(s) {
			break
		}
		var err error
		if len(data) > 0 {
			_, err = j.stdin.Write(data)
		} else {
			err = j.endInput()
		}
		<-j.writing
		// Input that nobody reads is not acknowledged, so that the host stops sending.
		if err == nil {
			s.emit(api.FrameStdinAck, nil)
		}
	}
	if !j.terminal && !j.survives && j.ownedBy(s) {
		_ = j.stdin.Close()
	}
}

// awaitTurn takes writing. A session that has ended does not wait behind another writer.
func (j *job) awaitTurn(s *session) bool {
	select {
	case j.writing <- struct{}{}:
		return true
	default:
	}
	select {
	case j.writing <- struct{}{}:
		return true
	case <-s.done:
		return false
	}
}

func (c *command) endInput() error {
	if !c.terminal {
		return c.stdin.Close()
	}
	_, err := c.stdin.Write([]byte{endOfText})
	return err
}

func (j *job) pump(from *os.File, kind api.FrameKind) {
	buf := make([]byte, api.MaxFrame)
	for {
		n, err := from.Read(buf)
		if n > 0 {
			j.emit(kind, buf[:n])
		}
		if errors.Is(err, os.ErrDeadlineExceeded) {
			break
		}
		if err != nil {
			if !j.terminal {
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
				j.emit(kind, buf[:n])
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
