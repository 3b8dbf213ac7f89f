// Package flowlog writes and reads the native flow log: one JSON object a
// line, numbered and hash-chained. It must not know where events come from,
// and it masks nothing: a secret is taken out before an event gets here.
package flowlog

import (
	"errors"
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
	// controlPending is how many more there may be of control records, which never wait.
	controlPending = 1 << 20
	// busyPending is when the log asks for no more traffic's records.
	busyPending = 4 << 20
	// Patience is how long anybody waits for a write or a sync.
	Patience = 5 * time.Second
)

// ErrStalled says that a write or a sync has not returned in time. It still may.
var ErrStalled = fmt.Errorf("flow log: a write has not finished within %v", Patience)

// Options are a log's settings. The zero value never rotates.
type Options struct {
	// Node names this appliance in every record. The default is the host name.
	Node string
	// MaxSize is the size at which the file is rotated, and Keep the number of
	// earlier files that stay (at least one).
	MaxSize int64
	Keep    int
	// Tally, if set, is a file in which the log counts what it has yet to write,
	// so that the next Open can record a gap. Such a log also keeps a reserve on disk.
	Tally string
	// Unaccounted says that nothing else can tell what a crash before this Open has lost.
	Unaccounted bool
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
	tally  *tally
	writer

	wake     chan struct{}
	requests chan request
	stop     chan struct{}
	done     chan struct{}

	mu      sync.Mutex
	notFull sync.Cond
	scratch api.Event
	// pending has open records, one to a line, each after a byte for its rank.
	pending []byte
	// taken is how many bytes the writer has, and unwritten how many records both have.
	taken, unwritten int
	// lost counts the records that no gap record has reported yet.
	lost int
	// writing is when the write under way began.
	writing time.Time
	head    Link
	err     error
	closed  bool
}

// Open opens or creates the log at path, and carries on from its last record.
// The path may also be a pipe or a terminal. A full disk shows only in Err.
func Open(path string, o Options) (*Log, error) {
	l := &Log{
		node: o.Node, failed: o.Failed, seen: o.Seen,
		wake: make(chan struct{}, 1), requests: make(chan request),
		stop: make(chan struct{}), done: make(chan struct{}),
	}
	l.file = file{path: path, maxSize: o.MaxSize, keep: o.Keep, reserves: o.Tally != ""}
	l.notFull.L = &l.mu
	if l.node == "" {
		l.node, _ = os.Hostname()
	}
	err := os.MkdirAll(filepath.Dir(path), 0o700)
	if err == nil {
		_, err = l.file.append(nil)
	}
	crashed := false
	if err == nil && o.Tally != "" {
		l.tally, l.lost, crashed, err = openTally(o.Tally)
	}
	if err != nil {
		_ = l.file.f.Close()
		return nil, fmt.Errorf("flow log: %w", err)
	}
	if !l.file.stream {
		l.path = path
	}
	if crashed && o.Unaccounted {
		l.Record(Gap(0, "the host went down while Weir ran, so the last records before that may be missing"))
	}
	l.head = l.file.head
	if l.lost > 0 || l.file.full != nil {
		l.flush(true)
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
	limit := MaxPending
	l.mu.Lock()
	if ev.Kind == api.KindControl {
		limit += controlPending
	}
	for ev.Kind != api.KindControl && l.backlog() >= limit && l.err == nil && !l.closed {
		l.notFull.Wait()
	}
	if l.backlog() >= limit || l.closed {
		l.lost++
	} else {
		l.pending = l.appendLine(l.pending, ev)
		l.unwritten++
	}
	l.mu.Unlock()
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

func (l *Log) backlog() int { return len(l.pending) + l.taken }

// appendLine is called with mu held.
func (l *Log) appendLine(b []byte, from *api.Event) []byte {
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
	return append(appendOpen(append(b, byte(rankOf(ev))), ev), '\n')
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
		api.ReasonPrivateAddress, api.ReasonAmbiguous, api.ReasonCutOff, api.ReasonInterrupted:
		return api.SeverityMedium
	}
	if ev.Verdict == api.VerdictAllow {
		return api.SeverityInfo
	}
	return api.SeverityLow
}

// Err returns the reason why no more traffic can be recorded at present, or nil.
// While it is a full disk, control records may still be written: see Sync.
func (l *Log) Err() error {
	if l == nil {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.err
}

// Busy says that so much is waiting that traffic's records had better wait where they are.
func (l *Log) Busy() bool {
	if l == nil {
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.backlog() >= busyPending
}

// Seq returns that of the last record that was written.
func (l *Log) Seq() uint64 {
	if l == nil {
		return 0
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.head.Seq
}

// Flush returns nil once the kernel has all that was recorded before it.
func (l *Log) Flush() error { return l.ask(false).all }

// Sync returns once all that was recorded before it is on disk. While the disk is
// full, it speaks only for the records that may use all of the reserve.
func (l *Log) Sync() error { return l.ask(true).vital }

func (l *Log) ask(durable bool) outcome {
	if l == nil {
		return outcome{}
	}
	l.mu.Lock()
	patience := Patience
	if !l.writing.IsZero() {
		patience -= time.Since(l.writing)
	}
	l.mu.Unlock()
	late := time.NewTimer(patience)
	defer late.Stop()
	r := request{durable, make(chan outcome, 1)}
	for requests := l.requests; ; {
		select {
		case requests <- r:
			requests = nil
		case result := <-r.result:
			return result
		case <-l.done:
			return outcome{l.Err(), l.Err()}
		case <-late.C:
			go l.saveTally() // its disk may be the one that has stalled
			return outcome{ErrStalled, ErrStalled}
		}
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
	select {
	case <-l.done:
		return l.Err()
	case <-time.After(2 * Patience):
		l.saveTally()
		return errors.Join(l.Err(), ErrStalled)
	}
}
