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

// sender lets several goroutines send frames on one connection.
type sender struct {
	mu   sync.Mutex
	conn io.Writer
}

func (s *sender) Write(frame []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.conn.Write(frame)
}

// attend carries a command's streams and signals until it ends.
func (c *command) attend(conn io.ReadWriter) {
	out := &sender{conn: conn}
	input := make(chan []byte, api.StdinWindow+1)
	hungUp := make(chan struct{})
	go func() {
		defer close(hungUp)
		c.listen(conn, input)
	}()
	go c.feed(input, out)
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
	_ = api.WriteMessage(out, api.FrameExit, exit)
	// The host closes first: a close with input unread could lose the last frames.
	<-hungUp
}

// listen reads the host's frames. When the host goes away, the command is hung up on.
func (c *command) listen(conn io.Reader, input chan<- []byte) {
	children := c.guest.children
	defer func() {
		close(input)
		children.signal(c.pid, unix.SIGHUP, true)
		children.signal(c.pid, unix.SIGCONT, true)
	}()
	for {
		kind, payload, err := api.ReadFrame(conn, api.MaxFrame)
		if err != nil {
			return
		}
		var sig syscall.Signal
		var size api.GuestWindow
		switch {
		case kind == api.FrameStdin:
			input <- payload
		case kind == api.FrameSignal && json.Unmarshal(payload, &sig) == nil:
			children.signal(c.pid, sig, slices.Contains(groupSignals, sig))
		case kind == api.FrameResize && json.Unmarshal(payload, &size) == nil:
			c.resize(size)
		default:
			return
		}
	}
}

func (c *command) feed(input <-chan []byte, out io.Writer) {
	for data := range input {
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
			_ = api.WriteFrame(out, api.FrameStdinAck, nil)
		}
	}
	if !c.terminal {
		_ = c.stdin.Close()
	}
}

func (c *command) pump(from *os.File, kind api.FrameKind, out io.Writer) {
	buf := make([]byte, api.MaxFrame)
	for {
		n, err := from.Read(buf)
		if n > 0 {
			_ = api.WriteFrame(out, kind, buf[:n]) // with the host gone, output is dropped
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
				if n <= 0 || api.WriteFrame(out, kind, buf[:n]) != nil {
					return
				}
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
