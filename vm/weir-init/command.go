package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/weirproject/weir/pkg/api"
)

const defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/usr/local/go/bin"

// command is a process that the host has asked for.
type command struct {
	guest    *guest
	pid      int
	ended    <-chan syscall.WaitStatus
	oomKills int
	terminal bool
	ancestor ancestor
	// With a terminal, stdin and stdout are its master, and there is no stderr.
	stdin, stdout, stderr *os.File
}

func (g *guest) start(req *api.GuestCommand) (_ *command, err error) {
	plan, err := g.plan(req)
	if err != nil {
		return nil, err
	}
	c := &command{guest: g, terminal: req.Terminal != nil, oomKills: g.oomKills()}
	c.ancestor.program = fmt.Sprintf("%.*s", api.MaxProgramName, req.Args[0])
	var theirs []int
	defer func() {
		for _, fd := range slices.Compact(theirs) {
			_ = unix.Close(fd)
		}
		if err != nil {
			_, _, _ = c.stdin.Close(), c.stdout.Close(), c.stderr.Close()
		}
	}()
	if c.terminal {
		theirs, err = c.openTerminal(*req.Terminal)
	} else {
		theirs, err = c.openPipes()
	}
	if err != nil {
		return nil, err
	}
	for _, fd := range theirs {
		// So that the command can open /dev/stdout.
		_ = unix.Fchown(fd, plan.User.UID, plan.User.GID)
	}
	return c, c.launch(plan, theirs)
}

func (g *guest) plan(req *api.GuestCommand) (*launchPlan, error) {
	g.mu.Lock()
	config, user, base, askPass := g.config, g.user, g.env, g.askPass
	g.mu.Unlock()
	if config == nil {
		return nil, errNotConfigured
	}
	if len(req.Args) == 0 {
		return nil, errors.New("there is no command to run")
	}
	if req.User != "" {
		var err error
		if user, err = findAccount(req.User); err != nil {
			return nil, err
		}
		if makeDir(user.Home, user) != nil {
			user.Home = "/"
		}
	}
	env := []string{"PATH=" + defaultPath, "HOME=" + user.Home, "USER=" + user.Name, "LOGNAME=" + user.Name, "LANG=C.UTF-8"}
	if req.Terminal != nil {
		env = append(env, "TERM=xterm-256color")
	}
	if len(config.CA) > 0 {
		env = append(env, trustEnv()...)
	}
	if askPass {
		env = append(env, "GIT_ASKPASS="+api.GuestAskPass)
	}
	plan := &launchPlan{
		Args: req.Args, Env: lastWins(slices.Concat(env, base, req.Env)), Dir: cmp.Or(req.Dir, config.Dir, user.Home),
		User: user, Cgroups: len(g.cgroups), Syscalls: g.syscallRules(config),
	}
	g.grant(plan, config)
	if req.Args[0] == api.GuestExport {
		g.mu.Lock()
		plan.Args = slices.Concat(plan.Args, perSandbox, g.written)
		g.mu.Unlock()
	}
	return plan, nil
}

// lastWins leaves one value for each variable of an environment.
func lastWins(env []string) []string {
	var out []string
	index := map[string]int{}
	for _, pair := range env {
		name, _, _ := strings.Cut(pair, "=")
		if i, ok := index[name]; ok {
			out[i] = pair
			continue
		}
		index[name] = len(out)
		out = append(out, pair)
	}
	return out
}

func (c *command) openPipes() (theirs []int, err error) {
	for i, ours := range []**os.File{&c.stdin, &c.stdout, &c.stderr} {
		var ends [2]int
		if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
			return theirs, err
		}
		if i == 0 {
			ends[0], ends[1] = ends[1], ends[0]
		}
		_ = unix.SetNonblock(ends[0], true)
		*ours, theirs = os.NewFile(uintptr(ends[0]), "pipe"), append(theirs, ends[1])
	}
	return theirs, nil
}

func (c *command) openTerminal(size api.GuestWindow) (theirs []int, err error) {
	const flags = unix.O_RDWR | unix.O_NOCTTY | unix.O_CLOEXEC
	master, err := unix.Open("/dev/pts/ptmx", flags|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, fmt.Errorf("open a terminal: %w", err)
	}
	c.stdin = os.NewFile(uintptr(master), "terminal")
	c.stdout = c.stdin
	if err := ioctl(master, unix.TIOCSPTLCK, unsafe.Pointer(new(int32))); err != nil {
		return nil, fmt.Errorf("open a terminal: %w", err)
	}
	slave, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(master), unix.TIOCGPTPEER, flags)
	if errno != 0 {
		return nil, fmt.Errorf("open a terminal: %w", errno)
	}
	c.resize(size)
	return []int{int(slave), int(slave), int(slave)}, nil
}

func (c *command) resize(size api.GuestWindow) {
	if raw, err := c.stdin.SyscallConn(); c.terminal && err == nil {
		_ = raw.Control(func(fd uintptr) {
			_ = unix.IoctlSetWinsize(int(fd), unix.TIOCSWINSZ, &unix.Winsize{Row: size.Rows, Col: size.Cols})
		})
	}
}

// launch returns once the launcher has become the command, or has ended.
func (c *command) launch(plan *launchPlan, streams []int) error {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	ours := os.NewFile(uintptr(pair[0]), "launcher")
	defer ours.Close()
	attr := &syscall.ProcAttr{Env: []string{"GOGC=off"}, Sys: &syscall.SysProcAttr{Setsid: true, Setctty: c.terminal}}
	for _, fd := range append(slices.Clone(streams), pair[1]) {
		attr.Files = append(attr.Files, uintptr(fd))
	}
	for _, f := range c.guest.cgroups {
		attr.Files = append(attr.Files, f.Fd())
	}
	c.pid, c.ended, err = c.guest.children.spawn(attr)
	_ = unix.Close(pair[1])
	if err != nil {
		return fmt.Errorf("start a process: %w", err)
	}
	conn, err := net.FileConn(ours)
	if err != nil {
		return err
	}
	defer conn.Close()
	// No line end follows: unread bytes would turn the launcher's close into a reset.
	message, err := json.Marshal(plan)
	if err == nil {
		_, err = conn.Write(message)
	}
	if err != nil {
		return err
	}

	text, control := make([]byte, 4096), make([]byte, unix.CmsgSpace(4))
	for {
		n, controlLen, _, _, err := conn.(*net.UnixConn).ReadMsgUnix(text, control)
		switch {
		case controlLen > 0:
			messages, _ := unix.ParseSocketControlMessage(control[:controlLen])
			for _, m := range messages {
				fds, _ := unix.ParseUnixRights(&m)
				for _, fd := range fds {
					go c.guest.calls.supervise(fd, c.guest.log, &c.ancestor)
				}
			}
		case n > 0:
			return errors.New(string(text[:n]))
		case err != nil:
			return nil
		}
	}
}
