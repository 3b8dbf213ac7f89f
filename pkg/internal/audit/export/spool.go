package export

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"

	"github.com/google/renameio/v2"
)

const (
	spoolVersion = 1
	maxSegment   = 8 << 20
)

// spool is a queue of records on disk: numbered segments of lines, each
// "SEQ:CHECKSUM SANDBOX RECORD", and a file that says how far things have come.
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
	// DeliveredSeq is the seq before Delivered, if KnowsSeq: an earlier Weir did not store it.
	DeliveredSeq uint64 `json:"delivered_seq"`
	KnowsSeq     bool   `json:"knows_seq"`
	// Sizes has how much was written to each segment from Delivered's on.
	Sizes map[int]int64 `json:"sizes"`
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

// entry is one line of a spool.
type entry struct {
	seq     uint64
	sandbox string
	record  []byte
}

// checksum covers a line's place too, so that a line that has moved is noticed.
func (e entry) checksum(at position) []byte {
	sum := crc32.ChecksumIEEE(fmt.Appendf(nil, "%d %d %d %s ", at.Segment, at.Offset, e.seq, e.sandbox))
	return fmt.Appendf(nil, "%08x", crc32.Update(sum, crc32.IEEETable, e.record))
}

func parseEntry(line []byte, at position) (e entry, ok bool) {
	parts := bytes.SplitN(line[:len(line)-1], []byte(" "), 3)
	if len(parts) != 3 {
		return e, false
	}
	seq, sum, summed := bytes.Cut(parts[0], []byte(":"))
	e.sandbox, e.record = string(parts[1]), parts[2]
	var err error
	if e.seq, err = strconv.ParseUint(string(seq), 10, 64); !summed {
		return e, err == nil && json.Valid(e.record) // an earlier Weir wrote no checksum
	}
	return e, bytes.Equal(sum, e.checksum(at))
}

// openSpool carries on where the last process stopped. A new spool starts after
// head, the last seq in the flow log. A damaged one is given to repair, with nothing in it.
func openSpool(dir string, size int64, head uint64, repair func(*spool, survey, uint64) error) (_ *spool, err error) {
	s := &spool{dir: dir, size: size, held: map[string]int64{}, dirty: true}
	v, err := s.load()
	if err != nil {
		return nil, err
	}
	if v.fresh {
		// Saved first, so that a segment without progress always means damage.
		s.state.Fed, s.state.DeliveredSeq, s.state.KnowsSeq = head, head, true
		if err := s.saveProgress(s.marshal()); err != nil {
			return nil, err
		}
	}
	var last uint64
	sizes, err := s.walk(v.segments, func(e entry) error { last = e.seq; return nil }, v.note)
	if err != nil {
		return nil, err
	}

	// A new segment is begun, so a torn line stays the last of its own and is passed over.
	next := s.state.Delivered.Segment
	if len(v.segments) > 0 {
		next = slices.Max(v.segments) + 1
	}
	if err := s.begin(next); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			_ = s.out.Close()
		}
	}()
	switch {
	case v.damaged != nil:
		err = repair(s, v, head)
	case last == 0:
		s.state.Delivered, s.state.DeliveredSeq, s.state.KnowsSeq = s.end, s.state.Fed, true
	default:
		err = s.resume(sizes, last, head)
	}
	if err != nil {
		return nil, err
	}
	if s.state.Fed > head {
		s.state.Fed, s.state.DeliveredSeq = 0, 0 // the log was begun anew
	}
	return s, s.save()
}

// resume takes up the records that a sound spool still has, of which last is the last.
func (s *spool) resume(sizes map[int]int64, last, head uint64) error {
	maps.Copy(s.state.Sizes, sizes)
	if last <= head {
		s.state.Fed = max(s.state.Fed, last)
	}
	for at := s.state.Delivered; at != s.end; {
		b, err := s.next(at)
		if err != nil {
			return err
		}
		s.account(b, 1)
		at = b.end
	}
	return nil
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
	s.state.Sizes[n] = 0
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
	if line != nil {
		if dropped, err = s.offer(seq, sandbox, line, report); err != nil {
			return false, err
		}
	}
	s.state.Fed, s.dirty = seq, true
	return dropped, nil
}

// offer writes a record, or drops it if its sandbox has used its share.
func (s *spool) offer(seq uint64, sandbox string, line []byte, report bool) (dropped bool, err error) {
	if !report && s.crowded(sandbox, s.size) {
		s.drop(sandbox, 1, seq, seq)
		return true, nil
	}
	return false, s.write(seq, sandbox, line)
}

func (s *spool) write(seq uint64, sandbox string, line []byte) error {
	if s.end.Offset >= min(maxSegment, s.size/8) {
		if err := s.begin(s.end.Segment + 1); err != nil {
			return err
		}
	}
	n, err := fmt.Fprintf(s.buf, "%d:%s %s %s\n", seq, entry{seq, sandbox, line}.checksum(s.end), sandbox, line)
	if err != nil {
		return err
	}
	s.end.Offset += int64(n)
	s.state.Sizes[s.end.Segment] = s.end.Offset
	s.held[sandbox] += int64(n)
	s.total += int64(n)
	return nil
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
	end, size, err := s.end, s.state.Sizes[from.Segment], s.buf.Flush()
	s.mu.Unlock()
	if err != nil || from == end {
		return nil, err
	}
	b, err := s.read(from, size)
	if errors.Is(err, io.EOF) || errors.Is(err, fs.ErrNotExist) || errors.Is(err, errDamaged) {
		return nil, fmt.Errorf("%s: %w", s.segmentPath(from.Segment), errDamaged)
	} else if err == nil && b.end.Offset >= size && from.Segment < end.Segment {
		b.end = position{Segment: from.Segment + 1}
	}
	return b, err
}

// read reads a batch from a segment that has been written up to size.
func (s *spool) read(from position, size int64) (*batch, error) {
	f, err := os.Open(s.segmentPath(from.Segment))
	if err != nil {
		return nil, err
	}
	defer f.Close()
	b := &batch{end: from, held: map[string]int64{}}
	r := bufio.NewReaderSize(io.NewSectionReader(f, from.Offset, size-from.Offset), 64<<10)
	for b.end.Offset < size && len(b.lines) < maxBatch && b.bytes < min(maxBatchBytes, s.size/16) {
		line, err := r.ReadBytes('\n')
		if err != nil {
			return nil, err
		}
		e, ok := parseEntry(line, b.end)
		if !ok {
			return nil, errDamaged
		}
		b.end.Offset += int64(len(line))
		b.held[e.sandbox] += int64(len(line))
		b.bytes += int64(len(line))
		b.seq, b.lines = e.seq, append(b.lines, e.record)
	}
	return b, nil
}

// release frees the oldest batch, which has been delivered.
func (s *spool) release(b *batch) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.account(b, -1)
	s.state.Delivered, s.dirty = b.end, true
	if b.seq > 0 {
		s.state.DeliveredSeq, s.state.KnowsSeq = b.seq, true
	}
}

func (s *spool) marshal() []byte {
	maps.DeleteFunc(s.state.Sizes, func(n int, _ int64) bool { return n < s.state.Delivered.Segment })
	text, _ := json.Marshal(s.state)
	return text
}

func (s *spool) saveProgress(text []byte) error {
	// The folder is made again if it has been removed, so that the progress tells what it had.
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return err
	}
	return renameio.WriteFile(s.statePath(), text, 0o600, renameio.WithTempDir(s.dir))
}

// save puts the records on disk, then the progress, and then removes spent segments.
// One goroutine calls it.
func (s *spool) save() error {
	s.mu.Lock()
	text := s.marshal()
	dirty, out, first, err := s.dirty, s.out, s.state.Delivered.Segment, s.buf.Flush()
	s.dirty = false
	s.mu.Unlock()
	if err != nil || !dirty {
		return err
	}
	if err := out.Sync(); err != nil && !errors.Is(err, os.ErrClosed) {
		return err
	}
	if err := s.saveProgress(text); err != nil {
		return err
	}
	entries, _ := os.ReadDir(s.dir) // what stays is removed the next time
	for _, e := range entries {
		if n, err := strconv.Atoi(e.Name()); err == nil && n < first {
			_ = os.Remove(s.segmentPath(n))
		}
	}
	return nil
}

func (s *spool) close() error {
	s.mu.Lock()
	s.dirty = true // the saved progress may have been damaged since
	s.mu.Unlock()
	return errors.Join(s.save(), s.out.Close())
}
