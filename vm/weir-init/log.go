package main

import (
	"bufio"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/weirproject/weir/pkg/api"
)

const (
	// backlog is how many records wait for the host. Past it, the workload waits
	// for a host that is listening; with none, the oldest record is lost.
	backlog = 2048
	// foldWindow is how long the repeats of a call are counted instead of sent.
	foldWindow = time.Second
	// maxFolds bounds the different calls that are being counted.
	maxFolds = 512
)

// syscallLog numbers the records of the syscall log, and keeps the latest.
type syscallLog struct {
	mu      sync.Mutex
	changed sync.Cond
	ring    [backlog]api.GuestSyscall
	last    uint64
	logged  uint64     // how far the host has acknowledged
	reader  *logReader // the host's latest connection, if it is open
	folds   map[foldKey]*api.GuestSyscall
	timer   *time.Timer
}

// logReader has been sent the records after first, up to sent.
type logReader struct{ first, sent uint64 }

type foldKey struct {
	name, args string
	pid        int
	denied     bool
}

func newSyscallLog() *syscallLog {
	l := &syscallLog{folds: map[foldKey]*api.GuestSyscall{}}
	l.changed.L = &l.mu
	l.timer = time.AfterFunc(foldWindow, func() { l.flush() })
	return l
}

// add logs a call at once, unless it is a repeat.
func (l *syscallLog) add(call api.GuestSyscall) {
	key := foldKey{call.Name, strings.Join(call.Args, "\x00"), call.PID, call.Denied}
	l.mu.Lock()
	defer l.mu.Unlock()
	if repeats := l.folds[key]; repeats != nil {
		repeats.Count++
		return
	}
	if len(l.folds) >= maxFolds {
		l.unfold()
	}
	if len(l.folds) == 0 {
		l.timer.Reset(foldWindow)
	}
	repeats := call
	l.folds[key] = &repeats
	l.append(call)
}

// addNote sends a record that is never a repeat.
func (l *syscallLog) addNote(note api.GuestSyscall) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.append(note)
}

// flush logs the repeats so far, and returns the number of the last record.
func (l *syscallLog) flush() uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.unfold()
	return l.last
}

func (l *syscallLog) unfold() {
	folds := l.folds
	l.folds = map[foldKey]*api.GuestSyscall{}
	for _, repeats := range folds {
		if repeats.Count > 0 {
			l.append(*repeats)
		}
	}
}

func (l *syscallLog) append(call api.GuestSyscall) {
	for l.reader != nil && l.last-max(l.logged, l.reader.first) >= backlog {
		l.changed.Wait()
	}
	l.last++
	call.Seq = l.last
	l.ring[l.last%backlog] = call
	l.changed.Broadcast()
}

// stream sends the records that the host lacks, until the connection ends or a
// newer one takes over.
func (l *syscallLog) stream(conn io.ReadWriter, after uint64) {
	l.mu.Lock()
	l.logged = max(l.logged, min(after, l.last))
	hello := api.GuestReply{Version: api.GuestProtocol, After: l.logged}
	first := max(l.logged, l.last-min(l.last, backlog))
	r := &logReader{first, first}
	l.reader = r
	l.changed.Broadcast()
	l.mu.Unlock()
	leave := func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.reader == r {
			l.reader = nil
		}
		l.changed.Broadcast()
	}
	defer leave()
	go func() {
		defer leave()
		for seq := uint64(0); api.ReadMessage(conn, api.FrameLogged, &seq) == nil; {
			l.mu.Lock()
			l.logged = max(l.logged, min(seq, r.sent))
			l.changed.Broadcast()
			l.mu.Unlock()
		}
	}()
	if api.WriteMessage(conn, api.FrameReply, hello) != nil {
		return
	}

	out := bufio.NewWriter(conn)
	for batch := l.next(r); batch != nil; batch = l.next(r) {
		for _, call := range batch {
			if api.WriteMessage(out, api.FrameSyscall, call) != nil {
				return
			}
		}
		if out.Flush() != nil {
			return
		}
	}
}

// next waits for records. It returns nil when r is no longer the reader.
func (l *syscallLog) next(r *logReader) (batch []api.GuestSyscall) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.reader == r && r.sent == l.last {
		l.changed.Wait()
	}
	for l.reader == r && r.sent < l.last && len(batch) < 128 {
		r.sent++
		batch = append(batch, l.ring[r.sent%backlog])
	}
	return batch
}
