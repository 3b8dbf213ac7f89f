package namespace

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"github.com/weirproject/weir/pkg/internal/host/driver"
	"github.com/weirproject/weir/pkg/internal/host/initclient"
)

const (
	recordName    = "namespace.json"
	recordVersion = 1
	// settleTimeout bounds a wait for processes to freeze or to die.
	settleTimeout = 30 * time.Second
)

// record is all that a later process needs to find a guest, or what it left.
type record struct {
	Version int     `json:"version"`
	Cgroups cgroups `json:"cgroups"`
	PID     int     `json:"pid,omitempty"`
	// Birth tells the process from a later one with its pid.
	Birth string `json:"birth,omitempty"`
}

func (r *record) save(dir string) error {
	r.Version = recordVersion
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return renameio.WriteFile(filepath.Join(dir, recordName), data, 0o600, renameio.WithTempDir(dir))
}

func (r *record) load(dir string) error {
	path := filepath.Join(dir, recordName)
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if json.Unmarshal(data, r) != nil {
		// Only a crash of the host tears the file, and no guest outlives that.
		*r = record{}
		return driver.ErrGone
	}
	if r.Version != recordVersion {
		return fmt.Errorf("%s has version %d, which this weir cannot read", path, r.Version)
	}
	return nil
}

// birth names the boot and the moment in which a process began, or is empty.
func birth(pid int) string {
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	// The fields count from the end of the process's name, which may hold anything.
	const startTime = 19
	fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
	if len(fields) <= startTime {
		return ""
	}
	return strings.TrimSpace(string(boot)) + "/" + fields[startTime]
}

type machine struct {
	dir      string
	record   record
	lifeline *os.File // weir-init's standard input
	pidfd    *os.File // nil if there is no process

	done chan struct{}
	err  error

	destroying sync.Mutex
	destroyed  atomic.Bool
	swept      bool
}

func newMachine(dir string) *machine { return &machine{dir: dir, done: make(chan struct{})} }

// own takes charge of a child of this process.
func (m *machine) own(child *os.Process) error {
	m.record.PID, m.record.Birth = child.Pid, birth(child.Pid)
	if err := m.watch(); err != nil {
		_ = child.Kill()
		_, _ = child.Wait()
		return err
	}
	return child.Release()
}

// watch finds the recorded process, and closes done when it has ended.
func (m *machine) watch() error {
	if m.record.PID <= 0 {
		return driver.ErrGone
	}
	fd, err := unix.PidfdOpen(m.record.PID, unix.PIDFD_NONBLOCK)
	if err == unix.ESRCH || err == unix.EINVAL || err == unix.ENOENT {
		return driver.ErrGone
	}
	if err != nil {
		return fmt.Errorf("find process %d: %w", m.record.PID, err)
	}
	ended := func(fd uintptr) bool {
		for {
			if n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0); err != unix.EINTR {
				return n > 0
			}
		}
	}
	if birth(m.record.PID) != m.record.Birth || ended(uintptr(fd)) {
		_ = unix.Close(fd)
		return driver.ErrGone
	}
	pidfd := os.NewFile(uintptr(fd), "weir-init")
	raw, err := pidfd.SyscallConn()
	if err != nil {
		return err
	}
	m.pidfd = pidfd
	go func() {
		defer close(m.done)
		defer pidfd.Close()
		_ = raw.Read(ended)
		_ = unix.Waitid(unix.P_PIDFD, fd, nil, unix.WEXITED, nil) // an adopted process is another's to reap
		if !m.destroyed.Load() {
			log, _ := os.ReadFile(filepath.Join(m.dir, logName))
			m.err = errors.New(strings.TrimSuffix("the sandbox's weir-init has ended: "+initclient.Printable(strings.TrimSpace(string(log)), 300), ": "))
		}
	}()
	return nil
}

func (m *machine) Dial(ctx context.Context) (conn net.Conn, err error) {
	err = withSocketPath(m.dir, func(path string) error {
		conn, err = new(net.Dialer).DialContext(ctx, "unix", path)
		return err
	})
	if errors.Is(err, unix.ECONNREFUSED) || errors.Is(err, unix.ENOENT) {
		err = driver.ErrGone
	}
	return conn, err
}

func (m *machine) PID() int              { return m.record.PID }
func (m *machine) Done() <-chan struct{} { return m.done }

func (m *machine) Err() error {
	select {
	case <-m.done:
		return m.err
	default:
		return nil
	}
}

func (m *machine) Pause(ctx context.Context) error        { return m.record.Cgroups.freeze(ctx) }
func (m *machine) Resume(context.Context) error           { return m.record.Cgroups.thaw() }
func (m *machine) Snapshot(context.Context, string) error { return errNoSnapshots }

func (m *machine) Destroy() error {
	m.destroying.Lock()
	defer m.destroying.Unlock()
	if m.swept {
		return nil
	}
	m.destroyed.Store(true)
	_ = m.lifeline.Close()
	// The end of process 1 is the end of every process in its namespace.
	if raw, err := m.pidfd.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _ = unix.PidfdSendSignal(int(fd), unix.SIGKILL, nil, 0) })
	}
	_ = m.record.Cgroups.thaw() // under cgroup v1, a frozen process cannot die
	if m.pidfd != nil {
		select {
		case <-m.done:
		case <-time.After(settleTimeout):
			return fmt.Errorf("process %d of the sandbox does not end", m.record.PID)
		}
	}
	// The record goes last, so that what fails here can be swept again.
	if err := m.record.Cgroups.remove(); err != nil {
		return err
	}
	err := os.RemoveAll(m.dir)
	m.swept = err == nil
	return err
}
