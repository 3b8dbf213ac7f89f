package flowlog

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/weirproject/weir/pkg/api"
)

const actionGap = "log.gap"

// Gap is the record which says that up to count others are missing. Zero stands for an unknown number.
func Gap(count int, detail string) *api.Event {
	return &api.Event{
		Kind: api.KindControl, Verdict: api.VerdictError, Severity: api.SeverityHigh, Actor: "weir",
		Action: actionGap, Count: count, Detail: detail,
	}
}

// tally is a file that outlasts the log's process. It says whether the log is open,
// and how many records would be lost with the process. It is overwritten in place,
// which a full disk allows.
type tally struct {
	mu    sync.Mutex
	f     *os.File
	count int
}

const (
	tallyVersion = 1
	tallyFormat  = "version %d open %d unwritten %20d\n"
)

// openTally also returns what the last process left in it.
func openTally(path string) (t *tally, lost int, crashed bool, err error) {
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if errors.Is(err, unix.ENOSPC) {
		return nil, 0, false, nil // a first start on a full disk, on which nothing passes
	} else if err != nil {
		return nil, 0, false, err
	}
	text, err := io.ReadAll(io.LimitReader(f, 128))
	if err != nil {
		return nil, 0, false, errors.Join(err, f.Close())
	}
	var version, open int
	if _, err := fmt.Sscanf(string(text), tallyFormat, &version, &open, &lost); len(text) > 0 && (err != nil || version != tallyVersion || lost < 0) {
		open, lost = 1, 0 // so nothing is known of how it ended
	}
	t = &tally{f: f}
	t.write(1, lost)
	return t, lost, open == 1, nil
}

func (t *tally) write(open, count int) {
	// If this fails too, the log's own error is all that can be reported.
	if _, err := t.f.WriteAt(fmt.Appendf(nil, tallyFormat, tallyVersion, open, count), 0); err == nil {
		t.count = count
		_ = t.f.Sync()
	}
}

func (t *tally) close() {
	if t != nil {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.write(0, t.count)
		_ = t.f.Close()
	}
}

// saveTally writes only while the log is failing or stalled, and once when that is over.
func (l *Log) saveTally() {
	t := l.tally
	if t == nil || !t.mu.TryLock() {
		return
	}
	defer t.mu.Unlock()
	l.mu.Lock()
	count := l.lost
	if l.taken > 0 || !l.writing.IsZero() {
		count += l.unwritten
	}
	l.mu.Unlock()
	if count != t.count {
		t.write(1, count)
	}
}
