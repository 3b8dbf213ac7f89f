package firecracker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/host/driver"
)

// machine is a running VMM.
type machine struct {
	jail    *jail
	process *os.Process
	pid     int

	destroy    sync.Once
	destroyErr error
	destroyed  atomic.Bool

	done chan struct{}
	// These are set before done is closed.
	err    error
	output string

	mu sync.Mutex // held through a pause, a resume or a snapshot
	// stopped: by Pause. saved: by Snapshot, since the guest last ran.
	stopped, saved bool
}

// launch starts the VMM, with no guest in it yet.
func (j *jail) launch(p *parts, spec driver.Spec) (*machine, error) {
	if j.Network {
		if err := giveTap(spec.Network, j.uid); err != nil {
			return nil, fmt.Errorf("cannot hand the tap %s to the VMM: %w", spec.Network.Tap, err)
		}
	}
	theirs, err := j.openConsole()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	if err := unix.Flock(int(theirs.Fd()), unix.LOCK_EX); err != nil {
		return nil, err
	}
	lifeline, held, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer lifeline.Close()
	console, err := j.openConsole()
	if err != nil {
		_ = held.Close()
		return nil, err
	}

	cmd := j.command(p, spec.Network.Namespace)
	cmd.Stdout, cmd.Stderr = theirs, theirs
	if !spec.Persistent {
		cmd.Stdin = lifeline
	}
	if err := cmd.Start(); err != nil {
		return nil, errors.Join(fmt.Errorf("cannot start the jailer: %w", err), held.Close(), console.Close())
	}
	m := &machine{jail: j, process: cmd.Process, pid: cmd.Process.Pid, done: make(chan struct{})}
	if !spec.Persistent {
		err = hangUpWith(lifeline, m.pid)
	}
	go func() {
		defer held.Close()
		m.ended(console, cmd.Wait())
	}()
	if err != nil {
		m.kill()
		return nil, err
	}
	return m, nil
}

// hangUpWith has the kernel send SIGHUP, on which Firecracker exits, when the
// pipe's other end closes: that is, when this process dies. A parent-death
// signal would not do, since the jailer's change of user clears it.
func hangUpWith(lifeline *os.File, pid int) error {
	fd := lifeline.Fd()
	_, err1 := unix.FcntlInt(fd, unix.F_SETOWN, pid)
	_, err2 := unix.FcntlInt(fd, unix.F_SETSIG, int(unix.SIGHUP))
	_, err3 := unix.FcntlInt(fd, unix.F_SETFL, unix.O_ASYNC|unix.O_NONBLOCK)
	return errors.Join(err1, err2, err3)
}

// adopt watches a VMM that another process started.
func (j *jail) adopt() (*machine, error) {
	pids := j.members()
	if len(pids) == 0 || !j.occupied() {
		return nil, driver.ErrGone
	}
	fd, err := unix.PidfdOpen(pids[0], unix.PIDFD_NONBLOCK)
	if err != nil {
		return nil, driver.ErrGone
	}
	exit := os.NewFile(uintptr(fd), "pidfd")
	process, err := j.find(pids[0])
	if err != nil {
		return nil, errors.Join(err, exit.Close())
	}
	console, err := j.openConsole()
	if err != nil {
		return nil, errors.Join(err, exit.Close())
	}
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pids[0]))
	m := &machine{jail: j, process: process, pid: pids[0], done: make(chan struct{}), stopped: strings.Contains(string(stat), ") T ")}
	go func() {
		defer exit.Close()
		if raw, err := exit.SyscallConn(); err == nil {
			_ = raw.Read(func(fd uintptr) bool {
				ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
				return ready > 0
			})
		}
		m.ended(console, errors.New("its status went to another process"))
	}()
	return m, nil
}

func (m *machine) ended(console *os.File, status error) {
	defer close(m.done)
	defer console.Close()
	buffer := make([]byte, 64<<10)
	if raw, err := console.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			n, _ := unix.Read(int(fd), buffer)
			m.output = string(buffer[:max(n, 0)])
		})
	}
	switch {
	case m.destroyed.Load():
	case status == nil:
		m.err = fmt.Errorf("the guest shut down%s", lastWords(m.output))
	default:
		m.err = fmt.Errorf("the VMM ended (%w)%s", status, lastWords(m.output))
	}
}

// lastWords picks from a console what is most likely to say why a guest ended.
// It quotes that, since the guest wrote it.
func lastWords(console string) string {
	lines := strings.FieldsFunc(console, func(r rune) bool { return r == '\n' || r == '\r' })
	if len(lines) == 0 {
		return ""
	}
	chosen := len(lines) - 1
	for _, sign := range []string{"weir-init:", "Kernel panic", "Error", "error"} {
		if i := slices.IndexFunc(lines, func(line string) bool { return strings.Contains(line, sign) }); i >= 0 {
			chosen = i
			break
		}
	}
	return fmt.Sprintf(": %.300q", lines[chosen])
}

func (m *machine) PID() int              { return m.pid }
func (m *machine) Done() <-chan struct{} { return m.done }

func (m *machine) Err() error {
	select {
	case <-m.done:
		return m.err
	default:
		return nil
	}
}

func (m *machine) kill() {
	m.destroyed.Store(true)
	_ = m.process.Kill()
	<-m.done
}

func (m *machine) Destroy() error {
	// A second call must not sweep a machine that was since restored in the same folder.
	m.destroy.Do(func() {
		m.kill()
		if m.destroyErr = m.jail.end(); m.destroyErr == nil {
			m.destroyErr = os.RemoveAll(m.jail.dir)
		}
	})
	return m.destroyErr
}

// Dial asks Firecracker to connect to the guest's vsock port.
func (m *machine) Dial(ctx context.Context) (net.Conn, error) {
	conn, err := m.jail.dial(ctx, guestSocket)
	if err == nil {
		err = within(ctx, conn, func() error { return connectVsock(conn) })
	}
	if err != nil {
		return nil, fmt.Errorf("cannot reach the guest: %w", cmp.Or(m.Err(), err))
	}
	return conn, nil
}

func connectVsock(conn net.Conn) error {
	if _, err := fmt.Fprintf(conn, "CONNECT %d\n", api.GuestPort); err != nil {
		return err
	}
	// The answer is "OK port\n". It is read bytewise, since the guest's data follows.
	for b, n := make([]byte, 1), 0; n < 32; n++ {
		if _, err := io.ReadFull(conn, b); err != nil {
			return errors.New("it refused the connection")
		}
		if b[0] == '\n' {
			return nil
		}
	}
	return errors.New("the VMM's answer is too long")
}

// within runs talk under a context, and closes conn unless it succeeds.
func within(ctx context.Context, conn net.Conn, talk func() error) error {
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	err := talk()
	if !stop() {
		return context.Cause(ctx)
	}
	if err != nil {
		_ = conn.Close()
	}
	return err
}

// ping succeeds once weir-init serves requests.
func (m *machine) ping(ctx context.Context) error { return m.ask(ctx, api.GuestPing) }

// warm has weir-init do ahead what every start of its image takes.
func (m *machine) warm(ctx context.Context) error { return m.ask(ctx, api.GuestWarm) }

func (m *machine) ask(ctx context.Context, op api.GuestOp) error {
	conn, err := m.Dial(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	return within(ctx, conn, func() error {
		if err := api.WriteMessage(conn, api.FrameRequest, api.GuestRequest{Version: api.GuestProtocol, Op: op}); err != nil {
			return err
		}
		return api.ReadMessage(conn, api.FrameReply, &api.GuestReply{})
	})
}

// await calls try until it succeeds, ever less often.
func (m *machine) await(ctx context.Context, try func(context.Context) error) error {
	for began := time.Now(); try(ctx) != nil; {
		select {
		case <-m.done:
			return m.err
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(time.Millisecond/2 + time.Since(began)/50):
		}
	}
	return nil
}
