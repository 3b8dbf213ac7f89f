package main

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/weirproject/weir/pkg/api"
)

const (
	defaultProcesses = 4096
	openFiles        = 1 << 16
)

var errNotConfigured = errors.New("the guest is not configured yet")

func (g *guest) configure(c *api.GuestConfig) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.config != nil {
		return errors.New("the guest is configured already")
	}
	var err error
	if g.calls, err = newCallPolicy(g.syscallRules(c)); err != nil {
		return err
	}
	// First, since the guest may be one of many copies of a booted snapshot.
	if err := g.freshen(&c.Identity); err != nil {
		return err
	}
	if err := cmp.Or(writeEtc(), writeMachineID()); err != nil {
		return err
	}
	if g.user, err = findAccount(c.User); err != nil {
		return err
	}
	if err := g.mountDisks(c); err != nil {
		return err
	}
	for _, dir := range []string{g.user.Home, c.Dir} {
		if err := makeDir(dir, g.user); err != nil {
			return err
		}
	}
	if err := trust(c.CA, g.user); err != nil {
		return fmt.Errorf("install Weir's certificate: %w", err)
	}
	if err := raiseLoopback(); err != nil {
		return fmt.Errorf("raise the loopback device: %w", err)
	}
	if err := g.assume(&c.Identity); err != nil {
		return err
	}
	var forLaunchers capabilities
	if c.Sudo {
		if err := g.installSudo(); err != nil {
			return fmt.Errorf("set up sudo: %w", err)
		}
		forLaunchers = filterCapability
	}
	if g.ownKernel {
		err = g.limitVM(cmp.Or(c.Processes, defaultProcesses))
	} else {
		err = errors.Join(sealProc(), keepOnly(initCapabilities, forLaunchers))
	}
	if err == nil {
		g.config = c
	}
	return err
}

func (g *guest) refresh(id *api.GuestIdentity) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.config == nil {
		return errNotConfigured
	}
	if !g.ownKernel {
		// Such a guest is never restored, and has given up the right to change these.
		id.Hostname, id.Network = "", nil
	}
	if id.Hostname != "" && id.Hostname != g.config.Identity.Hostname {
		// Only a fork, or a sandbox from a snapshot, is given another name.
		g.config.Identity.Hostname = id.Hostname
		g.commands.hangUpAll()
	}
	if err := g.freshen(id); err != nil {
		return err
	}
	return g.assume(id)
}

// freshen gives a kernel of the guest's own new randomness, and the time.
func (g *guest) freshen(id *api.GuestIdentity) error {
	if g.ownKernel && len(id.Entropy) > 0 {
		if err := reseed(id.Entropy); err != nil {
			return fmt.Errorf("reseed the random pool: %w", err)
		}
	}
	if g.ownKernel && !id.Time.IsZero() {
		now := unix.NsecToTimespec(id.Time.UnixNano())
		if err := unix.ClockSettime(unix.CLOCK_REALTIME, &now); err != nil {
			return fmt.Errorf("set the clock: %w", err)
		}
	}
	return nil
}

// assume applies the rest of an identity.
func (g *guest) assume(id *api.GuestIdentity) error {
	files := map[string]string{}
	if name := id.Hostname; name != "" {
		if err := unix.Sethostname([]byte(name)); err != nil {
			return fmt.Errorf("set the host name: %w", err)
		}
		files["/etc/hostname"] = name + "\n"
		files["/etc/hosts"] = localHosts + "127.0.1.1\t" + name + "\n"
	}
	if n := id.Network; n != nil && n.Address.IsValid() {
		if err := setNetwork(n); err != nil {
			return fmt.Errorf("set up the network: %w", err)
		}
		files["/etc/resolv.conf"] = fmt.Sprintf("nameserver %s\noptions edns0\n", cmp.Or(n.DNS, n.Gateway))
	}
	for path, text := range files {
		// A guest that has filled its scratch space must still wake up.
		if err := replace(path, []byte(text)); err != nil && (g.config == nil || !errors.Is(err, unix.ENOSPC)) {
			return err
		}
	}
	for _, f := range id.Files {
		path := f.Path
		if rest, ok := strings.CutPrefix(path, "~/"); ok {
			path = g.user.Home + "/" + rest
		}
		if !slices.Contains(g.written, path) {
			g.written = append(g.written, path)
		}
		err := place(path, f.Data, cmp.Or(f.Mode, 0o600), g.user, g.config == nil)
		if path == api.GuestAskPass {
			// Nobody asked for this file, so a full or read-only /etc stops nothing.
			g.askPass = g.askPass || err == nil
		} else if err != nil {
			return err
		}
	}
	if id.Env != nil {
		g.env = id.Env
	}
	return nil
}

// reseed makes the kernel's generator depend on seed at once, so that two
// copies of one snapshot part ways.
func reseed(seed []byte) error {
	fd, err := unix.Open("/dev/urandom", unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	info := binary.NativeEndian.AppendUint32(nil, uint32(8*len(seed)))
	info = append(binary.NativeEndian.AppendUint32(info, uint32(len(seed))), seed...)
	if err := ioctl(fd, unix.RNDADDENTROPY, unsafe.Pointer(&info[0])); err != nil {
		return err
	}
	return ioctl(fd, unix.RNDRESEEDCRNG, nil)
}

func ioctl(fd int, request uintptr, arg unsafe.Pointer) error {
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(arg)); errno != 0 {
		return errno
	}
	return nil
}

// limitVM makes the control group of a VM's commands, in a mount that only
// process 1 can reach. The VMM bounds CPU and memory.
func (g *guest) limitVM(processes int) error {
	if err := unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: openFiles, Max: openFiles}); err != nil {
		return err
	}
	mount, err := detachedMount("cgroup2")
	if err != nil {
		return fmt.Errorf("the guest's kernel lacks control groups: %w", err)
	}
	defer mount.Close()
	top := mount.Name()
	if err := errors.Join(
		os.WriteFile(top+"/cgroup.subtree_control", []byte("+pids"), 0),
		os.Mkdir(top+"/work", 0o755),
		os.WriteFile(top+"/work/pids.max", []byte(strconv.Itoa(processes)), 0),
	); err != nil {
		return fmt.Errorf("limit the guest's processes: %w", err)
	}
	procs, err := os.OpenFile(top+"/work/cgroup.procs", os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	g.cgroups = []*os.File{procs}
	g.oom, _ = os.Open("/proc/vmstat") // without it, a kill is reported as any other
	return nil
}

// oomKills counts the processes that the kernel has killed for want of memory.
func (g *guest) oomKills() int {
	if g.oom == nil {
		return 0
	}
	buf := make([]byte, 16<<10)
	n, _ := g.oom.ReadAt(buf, 0)
	_, rest, _ := strings.Cut(string(buf[:n]), "\noom_kill ")
	line, _, _ := strings.Cut(rest, "\n")
	kills, _ := strconv.Atoi(line)
	return kills
}
