package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/weirproject/weir/pkg/api"
)

var errUnlisted = errors.New("the sandbox has no command")

// job is a command, with what is kept of it for those who ask later.
type job struct {
	*command
	table *jobTable
	// id is zero for a built-in command, which is not listed and keeps no output.
	id int
	// writing is held by whoever writes to stdin.
	writing chan struct{}
	// survives says that its owner's end detaches it, and does not hang it up.
	survives bool
	// timeout, if not nil, kills it.
	timeout *time.Timer

	// The table's mu guards the rest.
	about api.Command
	// owner gets all of the output, holds the command up if it is slow, and hangs it up when
	// it ends. A detached command has none.
	owner  *session
	output history
	// changed, if not nil, is closed at the next output or at the exit.
	changed chan struct{}
}

// jobTable lists the commands that run, and the latest that have ended.
type jobTable struct {
	mu   sync.Mutex
	jobs []*job // oldest first
	// ended has those that have ended, in that order.
	ended  []*job
	lastID int
	cost   int
}

// run starts a command, which is detached if owner is nil. Only api.GuestRun has options.
func (g *guest) run(req *api.GuestCommand, owner *session, options *api.GuestRunOptions) (*job, error) {
	detached := owner == nil || options != nil && options.Detach
	if detached {
		if err := g.jobs.checkRoom(); err != nil {
			return nil, err
		}
	}
	c, err := g.start(req)
	if err != nil {
		return nil, err
	}
	j := &job{command: c, table: &g.jobs, owner: owner, writing: make(chan struct{}, 1)}
	j.about = api.Command{Args: abridge(req.Args, api.MaxListedArgs), PID: c.pid, Terminal: c.terminal, Detached: detached, Started: time.Now().UTC()}
	if c.terminal {
		j.output.modes = map[string]string{}
	}
	if options != nil {
		j.apply(req, options)
	}
	if detached || options != nil || !strings.HasPrefix(req.Args[0], "weir-init:") {
		g.jobs.add(j)
		c.ancestor.id.Store(int64(j.id))
	}
	go j.relay()
	return j, nil
}

// abridge copies, so that a long command line is not kept in memory.
func abridge(args []string, left int) (short []string) {
	for _, arg := range args {
		if len(arg) >= left {
			return append(short, strings.ToValidUTF8(arg[:left], "")+"...")
		}
		short, left = append(short, strings.Clone(arg)), left-len(arg)-1
	}
	return short
}

func (t *jobTable) checkRoom() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	running := 0
	for _, j := range t.jobs {
		if j.about.Detached && j.about.Exit == nil {
			running++
		}
	}
	if running >= api.MaxDetached {
		return fmt.Errorf("the sandbox has %d detached commands running already, which is the limit", api.MaxDetached)
	}
	return nil
}

func (t *jobTable) add(j *job) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.lastID++
	j.id, j.about.ID, t.jobs = t.lastID, t.lastID, append(t.jobs, j)
}

func (t *jobTable) find(id int) (*job, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if i := slices.IndexFunc(t.jobs, func(j *job) bool { return j.id == id }); i >= 0 {
		return t.jobs[i], nil
	}
	return nil, fmt.Errorf("%w %d", errUnlisted, id)
}

func (t *jobTable) list() (all []api.Command) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, j := range t.jobs {
		all = append(all, j.about)
	}
	return all
}

// trim cuts a job's output down to limit. The caller holds mu.
func (t *jobTable) trim(j *job, limit int) {
	for j.output.cost > limit {
		t.cost -= j.output.cost
		j.output.cut()
		t.cost += j.output.cost
	}
}

func (j *job) describe() api.Command {
	j.table.mu.Lock()
	defer j.table.mu.Unlock()
	return j.about
}

func (j *job) ownedBy(s *session) bool {
	j.table.mu.Lock()
	defer j.table.mu.Unlock()
	return j.owner == s
}

// disown detaches the command, if s is its owner.
func (j *job) disown(s *session) {
	j.table.mu.Lock()
	defer j.table.mu.Unlock()
	if j.owner == s {
		j.owner, j.about.Detached = nil, true
	}
}

// wake tells the followers. The caller holds the table's mu.
func (j *job) wake() {
	if j.changed != nil {
		close(j.changed)
		j.changed = nil
	}
}

// keep adds to the history, and returns the owner. When all commands together have
// too much, the longest history is cut, so that a noisy command spares a quiet one's.
func (j *job) keep(kind api.FrameKind, data []byte) *session {
	t := j.table
	t.mu.Lock()
	defer t.mu.Unlock()
	if j.id == 0 {
		return j.owner
	}
	t.cost -= j.output.cost
	j.output.add(kind, data)
	t.cost += j.output.cost
	if j.about.Detached {
		t.trim(j, api.MaxDetachedOutput)
	} else {
		t.trim(j, api.MaxAttachedOutput)
	}
	for t.cost > api.MaxKeptOutput {
		longest := slices.MaxFunc(t.jobs, func(a, b *job) int { return a.output.cost - b.output.cost })
		t.trim(longest, longest.output.cost-1)
	}
	j.wake()
	return j.owner
}

// finish notes the exit, forgets the command of its kind that ended first if there are too many, and returns the owner.
func (j *job) finish(exit api.GuestExit) *session {
	t := j.table
	t.mu.Lock()
	defer t.mu.Unlock()
	owner := j.owner
	j.about.Exit, j.about.Ended, j.owner = &exit, time.Now().UTC(), nil
	j.wake()
	if j.id == 0 {
		return owner
	}
	t.ended = append(t.ended, j)
	alike := slices.DeleteFunc(slices.Clone(t.ended), func(other *job) bool { return other.about.Detached != j.about.Detached })
	if len(alike) > api.KeptDetached || !j.about.Detached && len(alike) > api.KeptAttached {
		isOldest := func(other *job) bool { return other == alike[0] }
		t.trim(alike[0], 0)
		t.jobs, t.ended = slices.DeleteFunc(t.jobs, isOldest), slices.DeleteFunc(t.ended, isOldest)
	}
	return owner
}

// follow passes the output after an offset to out, and then the exit, if there is one. Unless
// live, it stops at the output that there is now. The command never waits for it.
func (j *job) follow(offset uint64, live bool, stop <-chan struct{}, out func(api.FrameKind, []byte)) (exited bool) {
	j.table.mu.Lock()
	last := j.output.end
	j.table.mu.Unlock()
	for {
		j.table.mu.Lock()
		next, exit := j.output.from(offset), j.about.Exit
		if j.changed == nil {
			j.changed = make(chan struct{})
		}
		changed := j.changed
		j.table.mu.Unlock()

		switch {
		case isClosed(stop), !live && offset >= last && exit == nil:
			return false
		case next.at > offset:
			out(api.FrameCut, fmt.Append(nil, next.at-offset))
			offset = next.at
		case len(next.payload) > 0:
			out(next.kind, next.payload)
			offset += uint64(len(next.payload))
		case exit != nil:
			out(api.FrameExit, encode(exit))
			return true
		default:
			select {
			case <-changed:
			case <-stop:
			}
		}
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
