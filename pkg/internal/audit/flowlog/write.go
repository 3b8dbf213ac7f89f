package flowlog

import (
	"bytes"
	"cmp"
	"fmt"
	"time"
)

const (
	// gather is the pause after a write, in which a busy node's records
	// collect into one system call.
	gather = 5 * time.Millisecond
	// syncEvery bounds what a power cut can take.
	syncEvery = time.Second
)

// writer is the part of a Log that belongs to the goroutine that writes.
type writer struct {
	file file
	// batch has the lines that have been taken and are not written.
	batch []byte
	// failedSync stands until the next periodic sync, since the kernel reports it
	// to one caller only.
	failedSync error
}

type request struct {
	durable bool
	result  chan outcome
}

// outcome says why some record is not written, and why one of the highest rank is not.
type outcome struct{ all, vital error }

func (l *Log) run() {
	defer close(l.done)
	var (
		due <-chan time.Time // nil while everything is on disk
		// Records wait while the next batch gathers, but a Sync does not.
		wake     = l.wake
		gathered <-chan time.Time
	)
	for {
		if due == nil && (l.file.unsynced > 0 || l.Err() != nil) {
			due = time.After(syncEvery)
		}
		select {
		case <-wake:
			l.flush(false)
			wake, gathered = nil, time.After(gather)
		case <-gathered:
			wake = l.wake
		case <-due:
			due, l.failedSync = nil, nil
			l.flush(true)
		case r := <-l.requests:
			r.result <- l.flush(r.durable)
		case <-l.stop:
			l.flush(true)
			l.tally.close()
			_ = l.file.f.Close()
			return
		}
	}
}

// flush writes a gap record if one is due, what was left last time, and what is pending.
func (l *Log) flush(durable bool) outcome {
	l.mu.Lock()
	l.writing = time.Now()
	if len(l.batch) == 0 {
		l.batch, l.pending = l.pending, l.batch
	} else {
		l.batch, l.pending = append(l.batch, l.pending...), l.pending[:0]
	}
	l.taken = len(l.batch)
	records, lost := l.unwritten, l.lost
	var gap []byte
	if lost > 0 {
		gap = l.appendLine(nil, Gap(lost, "records were lost while the flow log could not be written"))
	}
	l.mu.Unlock()

	if gap != nil {
		gap, _ = l.file.append(gap) // the batch meets the same error
	}
	var err error
	if len(l.batch) > 0 || gap != nil || l.file.full != nil {
		var rest []byte
		rest, err = l.file.append(l.batch)
		l.batch = append(l.batch[:0], rest...)
	}
	if len(l.batch) == 0 && cap(l.batch) > busyPending/4 {
		l.batch, l.file.lines = nil, nil // a burst is not paid for while idle
	}
	if durable {
		l.sync()
	}
	err = wrap(cmp.Or(err, l.failedSync))
	result, state := outcome{err, err}, cmp.Or(err, wrap(l.file.full))
	for line := range bytes.Lines(l.batch) {
		records--
		if result.all = state; rank(line[0]) == vital {
			result.vital = state
		}
	}

	l.mu.Lock()
	if l.unwritten -= records; gap == nil {
		l.lost -= lost
	}
	news := state != nil && l.err == nil
	l.taken, l.head, l.err, l.writing = len(l.batch), l.file.head, state, time.Time{}
	l.notFull.Broadcast()
	l.mu.Unlock()
	l.saveTally()
	if news && l.failed != nil {
		l.failed(state)
	}
	return result
}

func (l *Log) sync() {
	first, err := l.file.sync()
	if err == nil {
		return
	}
	l.failedSync = err
	l.Record(Gap(0, fmt.Sprintf("a sync failed, so records %d to %d may not be on the disk: %v", first, l.file.head.Seq, err)))
}

func wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("flow log: %w", err)
}
