package export

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strconv"
	"sync"

	"github.com/google/renameio/v2"
)

const (
	spoolVersion = 1
	maxSegment   = 8 << 20
)

// spool is a queue of records on disk: numbered segments of lines, each
// "SEQ SANDBOX RECORD", and a file that says how far things have come.
//
// A sandbox may hold as much of it as is still free. So a lone flood stops at
// half, two at a third each, and a quiet sandbox always finds space.
type spool struct {
	dir  string
	size int64

	mu    sync.Mutex
	state progress
	dirty bool
	held  map[string]int64 // undelivered bytes, by sandbox
	total int64
	end   position
	out   *os.File
	buf   *bufio.Writer
}

type progress struct {
	Version int `json:"version"`
	// Fed is the seq of the last record that was spooled, filtered out or dropped.
	Fed       uint64   `json:"fed"`
	Delivered position `json:"delivered"`
	// Dropped holds, by sandbox, the gaps that are not yet reported.
	Dropped map[string]gap `json:"dropped"`
}

type position struct {
	Segment int   `json:"segment"`
	Offset  int64 `json:"offset"`
}

type gap struct {
	Count int    `json:"count"`
	First uint64 `json:"first"`
	Last  uint64 `json:"last"`
}

// batch is a run of records, and what delivering it frees.
type batch struct {
	lines [][]byte
	end   position
	held  map[string]int64
	bytes int64
	seq   uint64 // of the last line
}

// openSpool carries on where the last process stopped. A new spool starts after
// head, the last seq in the flow log.
func openSpool(dir string, size int64, head uint64) (*spool, error) {
	s := &spool{dir: dir, size: size, held: map[string]int64{}, dirty: true}
	s.state = progress{Version: spoolVersion, Fed: head, Dropped: map[string]gap{}}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	text, err := os.ReadFile(s.statePath())
	if err == nil {
		err = json.Unmarshal(text, &s.state)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s: %w", s.statePath(), err)
	} else if s.state.Version != spoolVersion || s.state.Dropped == nil {
		return nil, fmt.Errorf("%s has version %d, and this Weir reads %d", s.statePath(), s.state.Version, spoolVersion)
	}

	// A new segment is begun, so a torn line stays the last of its own and is passed over.
	s.end.Segment = s.state.Delivered.Segment
	for exists(s.segmentPath(s.end.Segment)) {
		s.end.Segment++
	}
	if s.end.Segment == s.state.Delivered.Segment {
		s.state.Delivered = s.end
	}
	for at := s.state.Delivered; at != s.end; {
		b, err := s.read(at, s.end)
		if err != nil {
			return nil, err
		}
		s.account(b, 1)
		if at = b.end; b.seq <= head {
			s.state.Fed = max(s.state.Fed, b.seq)
		}
	}
	if s.state.Fed > head {
		s.state.Fed = 0 // the log was begun anew
	}
	if err := s.begin(s.end.Segment); err != nil {
		return nil, err
	}
	return s, s.save()
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func (s *spool) statePath() string { return filepath.Join(s.dir, "progress.json") }

func (s *spool) segmentPath(n int) string { return filepath.Join(s.dir, fmt.Sprintf("%010d", n)) }

// begin ends the current segment, if there is one, and starts segment n.
func (s *spool) begin(n int) error {
	if s.out != nil {
		if err := errors.Join(s.buf.Flush(), s.out.Sync()); err != nil {
			return err
		}
	}
	out, err := os.OpenFile(s.segmentPath(n), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_ = s.out.Close()
	s.out, s.buf, s.end = out, bufio.NewWriterSize(out, 64<<10), position{Segment: n}
	return nil
}

func (s *spool) account(b *batch, sign int64) {
	s.total += sign * b.bytes
	for sandbox, n := range b.held {
		if s.held[sandbox] += sign * n; s.held[sandbox] == 0 {
			delete(s.held, sandbox)
		}
	}
}

// crowded reports whether a sandbox has used up its share of a spool of the given size.
func (s *spool) crowded(sandbox string, size int64) bool { return s.held[sandbox] >= size-s.total }

// nearlyFull is true while there is still space to log the refusals that follow from it.
func (s *spool) nearlyFull(sandbox string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.held[sandbox] > 0 && s.crowded(sandbox, s.size/2) || s.total >= s.size/2
}

// add takes the next record of the log; a nil line only notes that it was seen.
// A report of a gap is taken even when there is no space.
func (s *spool) add(seq uint64, sandbox string, line []byte, report bool) (dropped bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if missed := seq - s.state.Fed - 1; missed > 0 && s.state.Fed > 0 {
		s.drop("", int(missed), s.state.Fed+1, seq-1) // rotated away while Weir could not spool them
	}
	switch dropped = line != nil && !report && s.crowded(sandbox, s.size); {
	case dropped:
		s.drop(sandbox, 1, seq, seq)
	case line != nil:
		if s.end.Offset >= min(maxSegment, s.size/8) {
			if err := s.begin(s.end.Segment + 1); err != nil {
				return false, err
			}
		}
		n, err := fmt.Fprintf(s.buf, "%d %s %s\n", seq, sandbox, line)
		if err != nil {
			return false, err
		}
		s.end.Offset += int64(n)
		s.held[sandbox] += int64(n)
		s.total += int64(n)
	}
	s.state.Fed, s.dirty = seq, true
	return dropped, nil
}

func (s *spool) drop(sandbox string, count int, first, last uint64) {
	g, ok := s.state.Dropped[sandbox]
	if !ok {
		g.First = first
	}
	g.Count, g.Last = g.Count+count, last
	s.state.Dropped[sandbox] = g
}

// closedGaps takes out the gaps of the sandboxes that have ample space again.
func (s *spool) closedGaps() map[string]gap {
	s.mu.Lock()
	defer s.mu.Unlock()
	closed := maps.Clone(s.state.Dropped)
	maps.DeleteFunc(closed, func(sandbox string, _ gap) bool { return s.crowded(sandbox, s.size/2) })
	for sandbox := range closed {
		delete(s.state.Dropped, sandbox)
		s.dirty = true
	}
	return closed
}

func (s *spool) progress() (fed uint64, delivered position) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.state.Fed, s.state.Delivered
}

// next returns the records that follow a position, or nil if there are none yet.
func (s *spool) next(from position) (*batch, error) {
	s.mu.Lock()
	end, err := s.end, s.buf.Flush()
	s.mu.Unlock()
	if err != nil || from == end {
		return nil, err
	}
	return s.read(from, end)
}

func (s *spool) read(from, end position) (*batch, error) {
	f, err := os.Open(s.segmentPath(from.Segment))
	if err != nil {
		return nil, err
	}
	defer f.Close()
	b := &batch{end: from, held: map[string]int64{}}
	r := bufio.NewReaderSize(io.NewSectionReader(f, from.Offset, 1<<62), 64<<10)
	for b.end != end && len(b.lines) < maxBatch && b.bytes < min(maxBatchBytes, s.size/16) {
		line, err := r.ReadBytes('\n')
		if errors.Is(err, io.EOF) && from.Segment < end.Segment {
			b.end = position{Segment: from.Segment + 1}
			break
		} else if err != nil {
			return nil, err
		}
		b.end.Offset += int64(len(line))
		if parts := bytes.SplitN(line[:len(line)-1], []byte(" "), 3); len(parts) == 3 {
			b.seq, _ = strconv.ParseUint(string(parts[0]), 10, 64)
			b.held[string(parts[1])] += int64(len(line))
			b.bytes += int64(len(line))
			b.lines = append(b.lines, parts[2])
		}
	}
	return b, nil
}

// release frees the oldest batch, which has been delivered.
func (s *spool) release(b *batch) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.account(b, -1)
	s.state.Delivered, s.dirty = b.end, true
}

// save puts the records on disk, then the progress, and then removes spent segments.
// One goroutine calls it.
func (s *spool) save() error {
	s.mu.Lock()
	text, _ := json.Marshal(s.state)
	dirty, out, first, err := s.dirty, s.out, s.state.Delivered.Segment, s.buf.Flush()
	s.dirty = false
	s.mu.Unlock()
	if err != nil || !dirty {
		return err
	}
	if err := out.Sync(); err != nil && !errors.Is(err, os.ErrClosed) {
		return err
	}
	if err := renameio.WriteFile(s.statePath(), text, 0o600, renameio.WithTempDir(s.dir)); err != nil {
		return err
	}
	for n := first - 1; os.Remove(s.segmentPath(n)) == nil; n-- {
	}
	return nil
}

func (s *spool) close() error { return errors.Join(s.save(), s.out.Close()) }
