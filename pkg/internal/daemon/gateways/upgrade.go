package gateways

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/rpc"
	"github.com/weirproject/weir/pkg/internal/base/store"
	"github.com/weirproject/weir/pkg/internal/gateway/link"
)

// overrun is how long past its deadline a draining gateway may take to log what it cut.
const overrun = 15 * time.Second

// Suspended describes a gateway that waits for the next daemon.
type Suspended struct {
	PID int `json:"pid"`
	// Version is that of its link.
	Version int `json:"version"`
	// Deadline is zero for the one that was current.
	Deadline time.Time `json:"deadline,omitzero"`
}

// fileNames are those of its rendezvous, pidfd and standard error in a handover.
func (g Suspended) fileNames() (names [3]string) {
	for i, kind := range []string{"rendezvous", "pidfd", "stderr"} {
		names[i] = fmt.Sprintf("gateway-%d-%s", g.PID, kind)
	}
	return names
}

// dup copies a descriptor. Unlike File.Fd, it leaves it non-blocking.
func dup(from syscall.Conn) (f *os.File, err error) {
	raw, err := from.SyscallConn()
	if err != nil {
		return nil, err
	}
	fd, dupErr := -1, error(nil)
	err = raw.Control(func(old uintptr) { fd, dupErr = unix.FcntlInt(old, unix.F_DUPFD_CLOEXEC, 0) })
	if err = errors.Join(err, dupErr); err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), "copy"), nil
}

// Detach is Close that leaves the gateways running, suspended, and adds their
// descriptors to files. One that cannot be suspended is ended.
func (s *Set) Detach(files map[string]*os.File) (list []Suspended) {
	s.events.Flush()
	s.stop()
	s.running.Wait()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	// The current one goes last, since the others may be waiting for it.
	children := s.children()
	for _, c := range slices.Backward(children) {
		g := Suspended{PID: c.pid, Version: c.version, Deadline: c.deadline}
		_, err := link.Suspend.Call(ctx, c.conn, link.None{})
		var copies [3]*os.File
		for i, from := range []syscall.Conn{c.rendezvous, c.pidfd, c.stderr} {
			if err == nil {
				copies[i], err = dup(from)
			}
		}
		if err != nil {
			s.end(c)
			s.record(api.VerdictAllow, "gateway.drain", fmt.Sprintf("the gateway, process %d, has ended at an upgrade: %v", c.pid, err))
			continue
		}
		for i, name := range g.fileNames() {
			files[name] = copies[i]
		}
		list = append(list, g)
	}
	for _, c := range children {
		c.release()
		_ = s.journals.take(c.pid).file.Close() // the gateway keeps it, and the next daemon finds it
	}
	s.journals.running.Wait()
	return list
}

// Inherit takes over the files of suspended gateways, which stay so until Resume or Drain.
// It also finds the journals that an earlier daemon has left, so it comes before every Start.
func (s *Set) Inherit(list []Suspended, files map[string]*os.File) (err error) {
	for _, g := range list {
		names := g.fileNames()
		c := &Child{pid: g.PID, version: g.Version, deadline: g.Deadline, pidfd: files[names[1]], stderr: files[names[2]]}
		rendezvous := files[names[0]]
		if rendezvous == nil || c.pidfd == nil || c.stderr == nil {
			return fmt.Errorf("the descriptors of gateway %d were not handed over", g.PID)
		}
		if c.rendezvous, err = rpc.Socket(rendezvous); err != nil {
			return err
		}
		_ = rendezvous.Close()
		c.watch(s.cfg.Log)
		s.inherited = append(s.inherited, c)
	}
	s.findJournals()
	return nil
}

// Resume is Start with the inherited gateway that was current. It reports
// whether there is one that answers. Its rules must be those of the Config.
func (s *Set) Resume(ctx context.Context) bool {
	i := slices.IndexFunc(s.inherited, func(c *Child) bool { return c.deadline.IsZero() })
	if i < 0 {
		return false
	}
	c := s.inherited[i]
	s.inherited = slices.Delete(s.inherited, i, i+1)
	for _, draining := range s.inherited {
		// They must miss none of its changes. Drain deals with one that fails.
		_ = s.resume(ctx, draining)
	}
	if s.resume(ctx, c) != nil {
		s.end(c)
		return false
	}
	s.setCurrent(c)
	s.recoverAbandoned()
	s.keepRunning(c)
	return true
}

func (s *Set) resume(ctx context.Context, c *Child) error {
	if c.version != link.Version {
		return fmt.Errorf("it speaks version %d, and this daemon %d", c.version, link.Version)
	}
	if c.conn != nil {
		return c.conn.Err()
	}
	if err := s.connect(c); err != nil {
		return err
	}
	if !c.deadline.IsZero() {
		s.locked(func() { s.draining = append(s.draining, c) })
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	_, err := link.Resume.Call(ctx, c.conn, link.Resumption{Deadline: c.deadline})
	return err
}

// Drain has the inherited gateways finish what they carry, under the rules and
// records that are now in force. The one that was current has until deadline.
// It comes before Serve, and after every sandbox has been bound.
func (s *Set) Drain(deadline time.Time) {
	s.reloading.Lock()
	defer s.reloading.Unlock()
	s.withholding.Lock()
	defer s.withholding.Unlock()
	for _, c := range s.inherited {
		if c.deadline.IsZero() {
			c.deadline = deadline
		}
		err := s.resume(uncancelled, c)
		if err == nil {
			err = s.catchUp(c)
		}
		if err != nil {
			s.abandon(c, err)
		}
		s.running.Go(func() { s.awaitDrained(c) })
	}
	s.inherited = nil
}

func (s *Set) catchUp(c *Child) error {
	ctx, cancel := context.WithTimeout(uncancelled, patience)
	defer cancel()
	theirs, err := link.List.Call(ctx, c.conn, link.None{})
	if err != nil {
		return err
	}
	u := link.Update{}
	s.locked(func() {
		withheld := s.withheld
		u.Rules, u.Withheld = s.rules.Bundle, &withheld
		for _, e := range theirs {
			if _, bound := s.bindings[e.ID]; !bound {
				u.Unbind = append(u.Unbind, e.ID)
			}
		}
	})
	// No record has changed while this gateway was suspended, but the new rules may have brought placeholders.
	err = store.In(s.cfg.State, link.CredentialBucket).Each(func(key string, value []byte) error {
		_, err := link.Follow.Call(ctx, c.conn, link.Update{Credential: &link.Entry{Key: key, Value: value}})
		return err
	})
	if err == nil {
		_, err = link.Follow.Call(ctx, c.conn, u)
	}
	return err
}

func (s *Set) awaitDrained(c *Child) {
	late := time.AfterFunc(time.Until(c.deadline)+overrun, c.kill)
	defer late.Stop()
	if c.conn != nil {
		if s.monitor(c); s.ctx.Err() != nil {
			return
		}
	}
	c.kill()
	s.locked(func() {
		s.draining = slices.DeleteFunc(slices.Clone(s.draining), func(d *Child) bool { return d == c })
	})
	s.end(c)
	detail := fmt.Sprintf("the earlier gateway, process %d, has ended", c.pid)
	if c.killed != nil {
		detail += ": " + c.killed.Error()
	} else if time.Now().After(c.deadline) {
		detail += " at the upgrade's deadline"
	}
	s.cfg.Log.Info(detail)
	s.record(api.VerdictAllow, "gateway.drain", detail)
}

func (s *Set) drainers() []*Child {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.draining
}

// follow returns when each draining gateway has taken up a change, or is dead.
func (s *Set) follow(u link.Update) {
	var wg sync.WaitGroup
	for _, c := range s.drainers() {
		wg.Go(func() {
			ctx, cancel := context.WithTimeout(uncancelled, overrun)
			defer cancel()
			if _, err := link.Follow.Call(ctx, c.conn, u); err != nil {
				s.abandon(c, err)
			}
		})
	}
	wg.Wait()
}

// abandon ends a draining gateway that cannot be kept in step.
func (s *Set) abandon(c *Child, why error) {
	defer c.kill()
	if c.conn == nil || c.conn.Err() == nil {
		s.cfg.Log.Error("an earlier gateway cannot follow a change, so its connections end now", "gateway", c.pid, "error", why)
	}
	if c.conn != nil {
		ctx, cancel := context.WithTimeout(uncancelled, time.Second)
		defer cancel()
		_, _ = link.Stop.Call(ctx, c.conn, "Weir has been upgraded") // so that its flows are logged
	}
}
