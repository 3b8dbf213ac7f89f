package apiserver

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sys/unix"

	"github.com/weirproject/weir/pkg/internal/base/confine"
	"github.com/weirproject/weir/pkg/internal/base/rpc"
)

const (
	helperStartTimeout = 30 * time.Second
	// helperRestartDelay keeps a helper that dies at once from using a whole CPU.
	helperRestartDelay = 200 * time.Millisecond
)

// helper keeps one confined process running.
type helper struct {
	role confine.Role
	// title is its name in the operator's log.
	title string
	log   hclog.Logger
	// files follow the link's socket. On those that are listeners, connections queue while no process runs.
	files []*os.File
	// link makes the daemon's side of a new process's link, and begin has that process serve.
	link  func(*net.UnixConn) *rpc.Conn
	begin func(context.Context, *rpc.Conn) error

	mu   sync.Mutex
	last bool // no other process is to be started
	// spared says that the last one ends by itself.
	spared bool
	conn   *rpc.Conn
	// ended is closed when the last one has been waited for.
	ended chan struct{}
}

// addListener works on a copy. It does not use the listener's File, which would make the socket block once it is passed on.
func (h *helper) addListener(l net.Listener) error {
	raw, err := l.(syscall.Conn).SyscallConn()
	if err != nil {
		return err
	}
	unusable := raw.Control(func(fd uintptr) {
		var copied int
		if copied, err = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0); err == nil {
			h.files = append(h.files, os.NewFile(uintptr(copied), l.Addr().String()))
		}
	})
	return errors.Join(unusable, err)
}

func (h *helper) closeFiles() {
	for _, f := range h.files {
		_ = f.Close()
	}
}

// run returns once the first process serves.
func (h *helper) run() error {
	cmd, err := h.start()
	if err == nil {
		h.ended = make(chan struct{})
		go h.supervise(cmd)
	}
	return err
}

// start is called with mu held, or before anything else runs.
func (h *helper) start() (*exec.Cmd, error) {
	near, far, err := socketPair()
	if err != nil {
		return nil, err
	}
	cmd := h.role.Command(append([]*os.File{far}, h.files...)...)
	if err := errors.Join(cmd.Start(), far.Close()); err != nil {
		return nil, fmt.Errorf("cannot start %s: %w", h.title, errors.Join(err, near.Close()))
	}
	h.conn = h.link(near)
	ctx, cancel := context.WithTimeout(context.Background(), helperStartTimeout)
	defer cancel()
	if err := h.begin(ctx, h.conn); err != nil {
		h.conn.Close()
		_, _ = cmd.Process.Kill(), cmd.Wait()
		return nil, fmt.Errorf("%s did not start: %w", h.title, err)
	}
	return cmd, nil
}

// supervise kills a process whose link has ended, and starts the next.
func (h *helper) supervise(cmd *exec.Cmd) {
	defer close(h.ended)
	for {
		var ending error
		if cmd != nil {
			<-h.conn.Done()
			h.mu.Lock()
			if !h.spared {
				_ = cmd.Process.Kill() // it has probably gone already
			}
			h.mu.Unlock()
			ending = cmd.Wait()
		}
		h.mu.Lock()
		last := h.last
		h.mu.Unlock()
		if last {
			return
		}
		if cmd != nil {
			h.log.Error(h.title+" has ended; starting another", "status", ending)
		}
		time.Sleep(helperRestartDelay)
		var err error
		h.mu.Lock()
		if cmd = nil; !h.last {
			cmd, err = h.start()
		}
		h.mu.Unlock()
		if err != nil {
			h.log.Error("the TCP addresses are not served", "error", err)
			time.Sleep(time.Second)
		}
	}
}

// retire returns the link to the process that is running, after which none is started.
func (h *helper) retire() *rpc.Conn {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.last = true
	return h.conn
}
