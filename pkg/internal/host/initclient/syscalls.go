package initclient

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"math"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/weirproject/weir/pkg/api"
)

// Limits on the syscall log.
const (
	// SyscallRate is how many bytes of records a guest may send in a second, after
	// a first SyscallBurst. Past it, the workload waits. A record counts as at
	// least minRecord, which is about what it takes in the flow log.
	SyscallRate  = 2 << 20
	SyscallBurst = 8 << 20
	minRecord    = 256
	// MaxSyscallArgs bounds the arguments of one record.
	MaxSyscallArgs = 256
	// DrainTimeout is how long the end of a command waits for its records.
	DrainTimeout = 30 * time.Second

	acknowledgeEvery = 256
)

// SyscallLog turns a guest's syscall records into events.
type SyscallLog struct {
	record  func(*api.Event)
	process func(*api.GuestSyscall)
	limiter *rate.Limiter
	cancel  context.CancelFunc
	done    chan struct{}

	mu       sync.Mutex
	seq      uint64        // the last record that was logged
	advanced chan struct{} // closed when seq changes
}

// FollowSyscalls passes the guest's syscall log to record, until ctx ends or
// Close is called. It dials again when a connection breaks, and goes on where
// the last SyscallLog of any process stopped. The arguments are not masked.
// Process is shown each record that names its caller, also those that are no event.
func (c *Client) FollowSyscalls(ctx context.Context, record func(*api.Event), process func(*api.GuestSyscall)) *SyscallLog {
	ctx, cancel := context.WithCancel(ctx)
	l := &SyscallLog{
		record: record, process: process, limiter: rate.NewLimiter(SyscallRate, SyscallBurst),
		cancel: cancel, done: make(chan struct{}), advanced: make(chan struct{}),
	}
	go func() {
		defer close(l.done)
		for pause := 10 * time.Millisecond; ; pause = min(2*pause, time.Second) {
			l.follow(ctx, c)
			select {
			case <-time.After(pause):
			case <-ctx.Done():
				return
			}
		}
	}()
	return l
}

// Close returns once record will not be called again. A nil log needs none.
func (l *SyscallLog) Close() {
	if l != nil {
		l.cancel()
		<-l.done
	}
}

// Drain waits until the record seq, a GuestExit's Syscalls, has been logged.
// If the guest keeps it back, that is logged instead.
func (l *SyscallLog) Drain(ctx context.Context, seq uint64) {
	if l == nil {
		return
	}
	timeout := time.After(DrainTimeout)
	for {
		logged, advanced := l.position()
		if logged >= seq {
			return
		}
		select {
		case <-advanced:
		case <-timeout:
			l.gap(seq-logged, "the guest has not sent the records of a command that has ended")
			return
		case <-l.done:
			return
		case <-ctx.Done():
			return
		}
	}
}

func (l *SyscallLog) position() (uint64, <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.seq, l.advanced
}

func (l *SyscallLog) advance(seq uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.seq = seq
	close(l.advanced)
	l.advanced = make(chan struct{})
}

// follow reads one connection to its end.
func (l *SyscallLog) follow(ctx context.Context, c *Client) {
	seq, _ := l.position()
	conn, reply, err := c.open(ctx, api.GuestRequest{Op: api.GuestSyscalls, After: seq})
	if err != nil {
		return
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if seq == 0 { // only the guest knows how far an earlier process got
		seq = reply.After
		l.advance(seq)
	}

	for in := bufio.NewReader(conn); ; {
		kind, payload, err := api.ReadFrame(in, api.MaxFrame)
		if err != nil || l.limiter.WaitN(ctx, max(len(payload), minRecord)) != nil {
			return
		}
		var call api.GuestSyscall
		if kind != api.FrameSyscall || json.Unmarshal(payload, &call) != nil || call.Seq <= seq || !plausible(&call) {
			l.gap(1, "the guest sent a record that weir-init would not have sent")
			return
		}
		if call.Seq > seq+1 {
			l.gap(call.Seq-seq-1, "the guest dropped records while no Weir was reading them")
		}
		l.log(&call)
		seq = call.Seq
		l.advance(seq)
		if (in.Buffered() == 0 || seq%acknowledgeEvery == 0) && api.WriteMessage(conn, api.FrameLogged, seq) != nil {
			return
		}
	}
}

// log turns a panic over a record into a gap, so that it ends neither the node nor the log.
func (l *SyscallLog) log(call *api.GuestSyscall) {
	defer func() {
		if p := recover(); p != nil {
			l.gap(1, fmt.Sprintf("a bug in Weir (%T) lost a record of %s", p, call.Name))
		}
	}()
	for _, name := range []*string{&call.Process, &call.Command} {
		if short := fmt.Sprintf("%.*s", api.MaxProgramName, *name); short != *name {
			*name = short + "…"
		}
	}
	if call.Command != "" {
		l.process(call)
	}
	if call.Socket == nil {
		l.record(l.event(call))
	}
}

func plausible(call *api.GuestSyscall) bool {
	named := api.KnownSyscall(call.Name) || call.Name == "unknown" || call.Name == "foreign_abi"
	return named && call.PID >= 0 && call.Count >= 0 && call.CommandID >= 0 && len(call.Args) <= MaxSyscallArgs
}

func (l *SyscallLog) gap(missing uint64, why string) {
	defer func() { _ = recover() }() // with the flow log itself broken, there is nowhere to say so
	l.record(&api.Event{
		Kind: api.KindSyscall, Verdict: api.VerdictError, Action: "gap", Severity: api.SeverityHigh,
		Count: int(min(missing, math.MaxInt32)), Detail: "the syscall log has a gap: " + why,
	})
}

func (l *SyscallLog) event(call *api.GuestSyscall) *api.Event {
	ev := &api.Event{Kind: api.KindSyscall, Verdict: api.VerdictAllow, Syscall: call.Name, PID: call.PID, Args: call.Args}
	ev.Process, ev.Command, ev.CommandID = call.Process, call.Command, call.CommandID
	if call.Count > 1 {
		ev.Count = call.Count
	}
	if call.Denied {
		ev.Verdict, ev.Reason, ev.Rule, ev.Severity = api.VerdictDeny, api.ReasonRule, "syscalls", api.SeverityMedium
		ev.Detail = fmt.Sprintf("the sandbox may not call %s in this way", call.Name)
		if call.Name == "io_uring_setup" {
			ev.Severity = api.SeverityLow // Node.js tries it at every start
		}
	}
	return ev
}
