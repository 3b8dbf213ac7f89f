package lab

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/user"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// os/exec cannot start a program in another network namespace. So a command
// starts the test binary under this name, which joins the namespace and turns
// into the program. The pid stays, and the command stays an ordinary exec.Cmd.
const (
	enterName    = "lab-enter"
	userVariable = "LAB_USER"
)

func init() {
	if os.Args[0] == enterName {
		fmt.Fprintf(os.Stderr, "cannot start %s: %v\n", os.Args[2], enter(os.Args[1], os.Args[2:]))
		os.Exit(127)
	}
}

func enter(namespace string, args []string) error {
	f, err := os.Open(namespace)
	if err != nil {
		return err
	}
	if err := unix.Setns(int(f.Fd()), unix.CLONE_NEWNET); err != nil {
		return err
	}
	if name := os.Getenv(userVariable); name != "" {
		if err := become(name); err != nil {
			return err
		}
	}
	// Even a test binary that panics leaves no program behind.
	if err := unix.Prctl(unix.PR_SET_PDEATHSIG, uintptr(unix.SIGKILL), 0, 0, 0); err != nil {
		return err
	}
	path, err := exec.LookPath(args[0])
	if err != nil {
		return err
	}
	return syscall.Exec(path, args, os.Environ())
}

func become(name string) error {
	name, extra, _ := strings.Cut(name, "+")
	u, err := user.Lookup(name)
	if err != nil {
		return err
	}
	uid, _ := strconv.Atoi(u.Uid)
	gid, _ := strconv.Atoi(u.Gid)
	var groups []int
	if group, err := strconv.Atoi(extra); err == nil {
		groups = append(groups, group)
	}
	if err := syscall.Setgroups(groups); err != nil {
		return err
	}
	if err := syscall.Setgid(gid); err != nil {
		return err
	}
	return syscall.Setuid(uid)
}

// Command returns a command that will run in the namespace, in the lab's
// folder, with little more than PATH in its environment. Append to its Env.
func (n *Network) Command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command("/proc/self/exe")
	cmd.Args = append([]string{enterName, n.Path(), program}, args...)
	cmd.Dir = n.lab.Dir
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + n.lab.Dir, "LC_ALL=C.UTF-8", "AWS_EC2_METADATA_DISABLED=true"}
	cmd.WaitDelay = 5 * time.Second
	return cmd
}

// As has a lab's command run as another user, such as "nobody", or "nobody+4242" with a further group.
func As(user string, cmd *exec.Cmd) *exec.Cmd {
	cmd.Env = append(cmd.Env, userVariable+"="+user)
	return cmd
}

// Process is a program that runs beside the test.
type Process struct {
	Cmd *exec.Cmd
	// Stdout and Stderr collect the streams that the command had not set.
	Stdout, Stderr Buffer

	lab  *Lab
	done chan struct{}
}

// Start starts a command. If it still runs when the test ends, it is stopped.
func (l *Lab) Start(cmd *exec.Cmd) *Process {
	l.T.Helper()
	p := &Process{Cmd: cmd, lab: l, done: make(chan struct{})}
	collect := func(stream *io.Writer, to *Buffer) {
		if *stream != nil {
			return
		}
		if *stream = to; isWeir(cmd) {
			*stream = io.MultiWriter(to, &l.said)
		}
	}
	collect(&cmd.Stdout, &p.Stdout)
	collect(&cmd.Stderr, &p.Stderr)
	l.check(cmd.Start())
	go func() {
		_ = cmd.Wait()
		close(p.done)
	}()
	l.T.Cleanup(func() {
		if !p.Exited() {
			if r := p.Stop(); l.T.Failed() {
				l.T.Log(r)
			}
		}
	})
	return p
}

// Do runs a command to its end.
func (l *Lab) Do(cmd *exec.Cmd) Result {
	l.T.Helper()
	return l.Start(cmd).Wait()
}

// Exited reports whether the program has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// Signal sends a signal, unless the program has ended.
func (p *Process) Signal(s syscall.Signal) { _ = p.Cmd.Process.Signal(s) }

// Wait waits for the program to end by itself.
func (p *Process) Wait() Result {
	p.lab.T.Helper()
	select {
	case <-p.done:
	case <-time.After(Patience):
		p.lab.T.Fatalf("still running after %v: %v", Patience, p.Stop())
	}
	return p.result()
}

// Stop sends SIGTERM and, if that is ignored, SIGKILL.
func (p *Process) Stop() Result {
	p.Signal(syscall.SIGTERM)
	select {
	case <-p.done:
	case <-time.After(Patience / 3):
		p.Signal(syscall.SIGKILL)
		<-p.done
	}
	return p.result()
}

// Until waits for something that the program is to bring about while it runs.
func (p *Process) Until(what string, done func() bool) {
	p.lab.T.Helper()
	p.lab.Eventually(what, func() bool {
		exited := p.Exited()
		if done() {
			return true
		}
		if exited {
			p.lab.T.Fatalf("ended before %s: %v", what, p.result())
		}
		return false
	})
}

// WaitOutput waits until the program has printed text on either stream.
func (p *Process) WaitOutput(text string) {
	p.lab.T.Helper()
	p.Until("it printed "+text, func() bool { return strings.Contains(p.Stdout.String()+p.Stderr.String(), text) })
}

// WaitPort waits until an IP address and port accepts connections in a namespace.
func (p *Process) WaitPort(n *Network, address string) {
	p.lab.T.Helper()
	p.Until(address+" listened", func() bool {
		c, err := n.Dial(p.lab.T.Context(), "tcp", address)
		return err == nil && c.Close() == nil
	})
}

func (p *Process) result() Result {
	r := Result{Stdout: p.Stdout.String(), Stderr: p.Stderr.String(), lab: p.lab, args: p.Cmd.Args}
	if r.args[0] == enterName {
		r.args = r.args[2:]
	}
	status := p.Cmd.ProcessState.Sys().(syscall.WaitStatus)
	if r.Code = status.ExitStatus(); status.Signaled() {
		r.Code = 128 + int(status.Signal())
	}
	return r
}

// Result is how a program ended. Code is 128 plus the signal if one ended it.
type Result struct {
	Stdout, Stderr string
	Code           int

	lab  *Lab
	args []string
}

func (r Result) String() string {
	return fmt.Sprintf("%q exited with %d\nstdout: %s\nstderr: %s", r.args, r.Code, tail(r.Stdout), tail(r.Stderr))
}

// OK demands status 0, and returns the output without surrounding space.
func (r Result) OK() string {
	r.lab.T.Helper()
	if r.Code != 0 {
		r.lab.T.Fatal(r)
	}
	return strings.TrimSpace(r.Stdout)
}

// Fails demands a status other than 0, and then is Has.
func (r Result) Fails(texts ...string) Result {
	r.lab.T.Helper()
	if r.Code == 0 {
		r.lab.T.Errorf("should have failed: %v", r)
		return r
	}
	return r.Has(texts...)
}

// Has demands each text on one of the two streams.
func (r Result) Has(texts ...string) Result {
	r.lab.T.Helper()
	for _, text := range texts {
		if !strings.Contains(r.Stdout+r.Stderr, text) {
			r.lab.T.Errorf("did not print %q: %v", text, r)
		}
	}
	return r
}
