package gateways

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sys/unix"
	"golang.org/x/time/rate"

	"github.com/weirproject/weir/pkg/internal/base/confine"
	"github.com/weirproject/weir/pkg/internal/base/printable"
	"github.com/weirproject/weir/pkg/internal/base/rpc"
	"github.com/weirproject/weir/pkg/internal/gateway/link"
	"github.com/weirproject/weir/pkg/internal/host/hostmemory"
)

// A gateway's own log is read at this rate, in lines of at most this many bytes.
const linesPerSecond, lineBurst, maxLine = 200, 5000, 8 << 10

// Child is one gateway process.
type Child struct {
	pid int
	// version is that of its link.
	version int
	// The daemon keeps these three across an upgrade.
	rendezvous    *net.UnixConn
	pidfd, stderr *os.File

	// exited is closed when the process is gone, and quiet when its log has been read.
	exited, quiet chan struct{}
	// status yields how a process ended that this daemon started itself.
	status chan error
	// lastError is the last error that it logged.
	lastError atomic.Pointer[string]

	// group limits its memory, and killed says whether that has ended it.
	group  *hostmemory.Group
	killed error

	conn *rpc.Conn
	// deadline is set for one that drains.
	deadline time.Time
	// recheck has the monitor send the status at once.
	recheck chan struct{}
}

// Spawn starts a gateway, which confines itself and waits for Set.Start.
func Spawn(log hclog.Logger) (_ *Child, err error) {
	c := &Child{version: link.Version, status: make(chan error, 1)}
	defer func() {
		if err != nil {
			c.release()
			err = fmt.Errorf("cannot start the gateway: %w", err)
		}
	}()
	var far, stderr *os.File
	if c.rendezvous, far, err = rpc.Pair(); err != nil {
		return nil, err
	}
	defer far.Close()
	// A pipe, since the daemon's own standard error may be a terminal or the flow log.
	if c.stderr, stderr, err = os.Pipe(); err != nil {
		return nil, err
	}
	defer stderr.Close()
	cmd := confine.Gateway.Command(far)
	cmd.Stderr = stderr
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	c.pid = cmd.Process.Pid
	pidfd, err := unix.PidfdOpen(c.pid, unix.PIDFD_NONBLOCK)
	go func() { c.status <- cmd.Wait() }()
	if err != nil {
		return nil, err
	}
	c.pidfd = os.NewFile(uintptr(pidfd), "pidfd")
	c.watch(log)
	return c, nil
}

func (c *Child) watch(log hclog.Logger) {
	c.exited, c.quiet, c.recheck = make(chan struct{}), make(chan struct{}), make(chan struct{}, 1)
	c.group = hostmemory.Of(c.pid) // an inherited one has it already
	go c.relayLog(log)
	go func() {
		defer close(c.exited)
		if raw, err := c.pidfd.SyscallConn(); err == nil {
			_ = raw.Read(func(fd uintptr) bool { // fails only after release
				n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
				for err == unix.EINTR {
					n, err = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
				}
				return n > 0
			})
		}
	}()
}

// relayLog copies the gateway's log into the operator's. What is not JSON comes from Go's runtime.
func (c *Child) relayLog(log hclog.Logger) {
	defer close(c.quiet)
	limit := rate.NewLimiter(linesPerSecond, lineBurst)
	for in := bufio.NewReaderSize(c.stderr, maxLine); ; {
		line, _, err := in.ReadLine()
		if err != nil {
			return
		}
		if !limit.Allow() {
			continue
		}
		var fields map[string]any
		if json.Unmarshal(line, &fields) != nil {
			fields = map[string]any{"@message": string(line)}
		}
		level, message := hclog.LevelFromString(fmt.Sprint(fields["@level"])), text(fields["@message"])
		if level == hclog.NoLevel || level >= hclog.Error {
			level = hclog.Error
			c.lastError.Store(&message)
		}
		args := []any{"gateway", c.pid}
		for _, key := range slices.Sorted(maps.Keys(fields)) {
			if !strings.HasPrefix(key, "@") {
				args = append(args, text(key), text(fields[key]))
			}
		}
		log.Log(level, message, args...)
	}
}

func text(v any) string { return printable.Text(fmt.Sprint(v), maxLine) }

// kill returns when the process is gone.
func (c *Child) kill() {
	if raw, err := c.pidfd.SyscallConn(); err == nil {
		// These fail only if it is gone already.
		_ = raw.Control(func(fd uintptr) { _ = unix.PidfdSendSignal(int(fd), unix.SIGKILL, nil, 0) })
	}
	<-c.exited
}

// Close ends the process, and returns when nothing that it asked for is still being done. A nil Child needs none.
func (c *Child) Close() {
	if c == nil {
		return
	}
	c.kill()
	<-c.quiet
	c.killed = cmp.Or(c.killed, c.group.Kill())
	c.group.Remove()
	c.release()
}

// release lets go of the process.
func (c *Child) release() {
	if c.conn != nil {
		c.conn.Close()
		c.conn.Wait()
	}
	if c.rendezvous != nil {
		_ = c.rendezvous.Close()
	}
	_, _ = c.pidfd.Close(), c.stderr.Close()
}

// cause says how a process ended. It is called once, after Close.
func (c *Child) cause() error {
	if c.killed != nil {
		return c.killed
	}
	if c.status != nil {
		if err := <-c.status; err != nil {
			return err
		}
	}
	return errors.New("it has exited")
}
