// Package flowlog writes and reads the native flow log: one JSON object a
// line, numbered and hash-chained. It must not know where events come from,
// and it masks nothing: a secret is taken out before an event gets here.
package flowlog

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/flowid"
)

const (
	// MaxPending is how many bytes of records may wait for the disk. Past it,
	// Record waits too; or, while writing fails, counts the record as lost.
	MaxPending = 16 << 20
	// gather is the pause after a write, in which a busy node's records
	// collect into one system call.
	gather = 5 * time.Millisecond
	// syncEvery bounds what a power cut can take.
	syncEvery = time.Second
)

// Options are a log's settings. The zero value never rotates.
type Options struct {
	// Node names this appliance in every record. The default is the host name.
	Node string
	// MaxSize is the size at which the file is rotated, and Keep the number of
	// earlier files that stay (at least one).
	MaxSize int64
	Keep    int
	// Failed is told when writing starts to fail.
	Failed func(error)
	// Seen is shown each event, which it must neither change nor keep.
	Seen func(*api.Event)
}

// Log is safe for concurrent use. A nil *Log drops what it is given.
type Log struct {
	node   string
	path   string
	failed func(error)
	seen   func(*api.Event)
	file   file // the writer's alone

	wake  chan struct{}
	syncs chan chan error
	stop  chan struct{}
	done  chan struct{}

	mu      sync.Mutex
	notFull sync.Cond
	scratch api.Event
	pending []byte // open records, one to a line
	lost    int
	err     error
	closed  bool
}

// Open opens or creates the log at path, and carries on from its last record.
// The path may also be a pipe or a terminal.
func Open(path string, o Options) (*Log, error) {
	l := &Log{
		node: o.Node, failed: o.Failed, seen: o.Seen,
		file: file{path: path, maxSize: o.MaxSize, keep: o.Keep},
		wake: make(chan struct{}, 1), syncs: make(chan chan error),
		stop: make(chan struct{}), done: make(chan struct{}),
	}
	l.notFull.L = &l.mu
	if l.node == "" {
		l.node, _ = os.Hostname()
	}
	err := os.MkdirAll(filepath.Dir(path), 0o700)
	if err == nil {
		err = l.file.append(nil)
	}
	if err != nil {
		_ = l.file.f.Close()
		return nil, fmt.Errorf("flow log: %w", err)
	}
	if !l.file.stream {
		l.path = path
	}
	go l.run()
	return l, nil
}

// Path returns the file from which the log can be read back, or "" if there is none.
func (l *Log) Path() string {
	if l == nil {
		return ""
	}
	return l.path
}

// Record queues an event, which it neither changes nor keeps. It supplies
// schema, node and seq, and also time, id and severity where they are missing.
func (l *Log) Record(ev *api.Event) {
	if l == nil {
		return
	}
	if l.seen != nil {
		l.seen(ev)
	}
	l.mu.Lock()
	for len(l.pending) >= MaxPending && l.err == nil && !l.closed {
		l.notFull.Wait()
	}
	if len(l.pending) >= MaxPending || l.closed {
		l.lost++
	} else {
		l.queue(ev)
	}
	l.mu.Unlock()
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

func (l *Log) queue(from *api.Event) {
	ev := &l.scratch
	*ev = *from
	ev.Schema, ev.Node = api.EventSchema, l.node
	if ev.Time.IsZero() {
		ev.Time = time.Now()
	}
	if ev.ID == "" {
		ev.ID = flowid.New()
	}
	if ev.Severity == "" {
		ev.Severity = Severity(ev)
	}
	l.pending = append(appendOpen(l.pending, ev), '\n')
}

// Severity ranks an event that its source did not rank.
func Severity(ev *api.Event) api.Severity {
	switch ev.Reason {
	case api.ReasonSecret, api.ReasonCredentialScope, api.ReasonForeignCredential,
		api.ReasonDNSTunnel, api.ReasonSpoofed, api.ReasonHostMismatch:
		if ev.Verdict == api.VerdictDeny {
			return api.SeverityHigh
		}
		return api.SeverityMedium
	case api.ReasonDoH, api.ReasonLargeTransfer, api.ReasonBadSignature, api.ReasonRevoked,
		api.ReasonPrivateAddress, api.ReasonAmbiguous, api.ReasonCutOff:
		return api.SeverityMedium
	}
	if ev.Verdict == api.VerdictAllow {
		return api.SeverityInfo
	}
	return api.SeverityLow
}

// Err returns the reason why records cannot be written at present, or nil.
func (l *Log) Err() error {
	if l == nil {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.err
}

// Sync returns once all that was recorded before it is on disk.
func (l *Log) Sync() error {
	if l == nil {
		return nil
	}
	result := make(chan error)
	select {
	case l.syncs <- result:
		return <-result
	case <-l.done:
		return l.Err()
	}
}

// Close writes what is waiting, and closes the file.
func (l *Log) Close() error {
	if l == nil {
		return nil
	}
	l.mu.Lock()
	if !l.closed {
		l.closed = true
		close(l.stop)
		l.notFull.Broadcast()
	}
	l.mu.Unlock()
	<-l.done
	return l.Err()
}

func (l *Log) run() {
	defer close(l.done)
	var (
		batch []byte
		due   <-chan time.Time // nil while everything is on disk
		// Records wait while the next batch gathers, but a Sync does not.
		wake     = l.wake
		gathered <-chan time.Time
	)
	for {
		select {
		case <-wake:
			if l.Err() == nil {
				_ = l.flush(&batch, false)
				wake, gathered = nil, time.After(gather)
			}
			if due == nil {
				due = time.After(syncEvery)
			}
		case <-gathered:
			wake = l.wake
		case <-due:
			due = nil
			if l.flush(&batch, true) != nil {
				due = time.After(syncEvery)
			}
		case result := <-l.syncs:
			result <- l.flush(&batch, true)
		case <-l.stop:
			_ = l.flush(&batch, true)
			_ = l.file.f.Close()
			return
		}
	}
}

// flush writes the batch that failed last time, if any, then what is pending.
func (l *Log) flush(batch *[]byte, durable bool) (err error) {
	if len(*batch) > 0 {
		err = l.file.append(*batch)
	}
	if err == nil {
		*batch = l.take((*batch)[:0])
		if len(*batch) > 0 {
			err = l.file.append(*batch)
		}
	}
	if err == nil {
		*batch = (*batch)[:0]
		if durable {
			err = l.file.sync()
		}
	}
	if err != nil {
		err = fmt.Errorf("flow log: %w", err)
	}

	l.mu.Lock()
	news := err != nil && l.err == nil
	l.err = err
	l.notFull.Broadcast()
	l.mu.Unlock()
	if news && l.failed != nil {
		l.failed(err)
	}
	return err
}

// take swaps the pending records for an empty buffer.
func (l *Log) take(empty []byte) (batch []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.lost > 0 {
		l.queue(&api.Event{
			Kind: api.KindControl, Verdict: api.VerdictError, Severity: api.SeverityHigh, Actor: "weir",
			Action: "log.gap", Count: l.lost, Detail: "events were lost while the flow log could not be written",
		})
		l.lost = 0
	}
	batch, l.pending = l.pending, empty
	l.notFull.Broadcast()
	return batch
}
