package flowlog

// A log has no index. Its records are in the order of their seq, and nearly in that
// of their time, so both are found by halving. An id has its flow's start in it.

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"sort"
	"strconv"
	"time"

	"github.com/weirproject/weir/pkg/api"
)

const (
	// window is how much is read at a time.
	window = 64 << 10
	// A record may stand this far from its place by time: a gateway's backlog is written late.
	slackTime  = 10 * time.Second
	slackBytes = 4 << 20
)

// pile is a log's files as they are at one moment, read as one.
type pile struct {
	files []*os.File
	// ends has the offset at which each file ends.
	ends []int64
}

func openPile(path string) (*pile, error) {
	p := &pile{}
	// The newest first, so that a rotation meanwhile shows a file twice, and hides none.
	for i, name := 0, path; ; i++ {
		f, err := os.Open(name)
		if err != nil && (i == 0 || !errors.Is(err, fs.ErrNotExist)) {
			p.close()
			return nil, err
		} else if err == nil {
			p.files = append(p.files, f)
		}
		older := slices.DeleteFunc(rotated(path), func(old string) bool { return i > 0 && old >= name })
		if len(older) == 0 {
			break
		}
		name = older[len(older)-1]
	}
	slices.Reverse(p.files)
	var last fs.FileInfo
	for _, f := range p.files {
		info, err := f.Stat()
		if err != nil {
			p.close()
			return nil, err
		}
		size := info.Size()
		if last != nil && os.SameFile(last, info) {
			size = 0
		}
		p.ends, last = append(p.ends, p.size()+size), info
	}
	return p, nil
}

func (p *pile) close() {
	for _, f := range p.files {
		_ = f.Close()
	}
}

func (p *pile) size() int64 {
	if len(p.ends) == 0 {
		return 0
	}
	return p.ends[len(p.ends)-1]
}

// ReadAt implements io.ReaderAt.
func (p *pile) ReadAt(b []byte, at int64) (n int, err error) {
	start := int64(0)
	for i, f := range p.files {
		if from := at + int64(n); from < p.ends[i] && n < len(b) {
			got, err := f.ReadAt(b[n:n+int(min(int64(len(b)-n), p.ends[i]-from))], from-start)
			if n += got; err != nil {
				return n, err
			}
		}
		start = p.ends[i]
	}
	if n < len(b) {
		return n, io.EOF
	}
	return n, nil
}

// linesAt returns the whole lines in a window, which it widens until there is one.
func linesAt(r io.ReaderAt, at int64) []byte {
	for size := window; ; size *= 4 {
		b := make([]byte, size)
		n, _ := r.ReadAt(b, at) // what cannot be read is met again by the search itself
		if b = b[:bytes.LastIndexByte(b[:n], '\n')+1]; at > 0 {
			_, b, _ = bytes.Cut(b, []byte("\n"))
		}
		if len(b) > 0 || n < size || size > 2*maxLine {
			return b
		}
	}
}

// halve returns the start of the last window of which before holds, or 0.
func halve(r io.ReaderAt, size int64, before func(at int64, lines []byte) bool) int64 {
	n := sort.Search(int(size/window)+1, func(i int) bool { return !before(int64(i)*window, linesAt(r, int64(i)*window)) })
	return int64(max(0, n-1)) * window
}

// firstSeq returns that of the first record among some lines, or 0.
func firstSeq(lines []byte) uint64 {
	for line := range bytes.Lines(lines) {
		if s, ok := unseal(line[:len(line)-1]); ok {
			return s.Seq
		}
	}
	return 0
}

// seek returns an offset whose first whole line is at or before the first record past after.
func seek(r io.ReaderAt, size int64, after uint64) int64 {
	if after == 0 {
		return 0
	}
	return halve(r, size, func(_ int64, lines []byte) bool { seq := firstSeq(lines); return seq != 0 && seq <= after })
}

// timeOf is zero for a line without a time, and for one that a recovery wrote long after it.
func timeOf(line []byte) time.Time {
	_, text, _ := bytes.Cut(line[:min(len(line), 80)], []byte(`"time":"`))
	if text, _, _ = bytes.Cut(text, []byte(`"`)); bytes.Contains(line, []byte(`"reason":"`+api.ReasonInterrupted+`"`)) {
		return time.Time{}
	}
	t, _ := time.Parse(time.RFC3339, string(text))
	return t
}

// around returns offsets between which the records of a moment lie. If it sees that
// the clock has been set back, those are the log's own ends.
func (p *pile) around(moment time.Time) (from, to int64) {
	latest := map[int64]time.Time{}
	probe := func(at int64, lines []byte) time.Time {
		for line := range bytes.Lines(lines) {
			if t := timeOf(line); t.After(latest[at]) {
				latest[at] = t
			}
		}
		return latest[at]
	}
	before := func(moment time.Time) int64 {
		return halve(p, p.size(), func(at int64, lines []byte) bool { t := probe(at, lines); return !t.IsZero() && t.Before(moment) })
	}
	from, to = before(moment.Add(-slackTime))-slackBytes, before(moment.Add(slackTime))+slackBytes
	for _, at := range []int64{0, max(0, p.size()-window)} {
		probe(at, linesAt(p, at))
	}
	for a, early := range latest {
		for b, late := range latest {
			if a+slackBytes < b && early.After(late.Add(slackTime)) {
				return 0, p.size()
			}
		}
	}
	return max(0, from), min(to, p.size())
}

// seqAt returns the seq of the record before the first whole one from an offset on, or else the greatest there can be.
func (p *pile) seqAt(at int64) uint64 { return firstSeq(linesAt(p, at)) - 1 }

// backward calls each for the records that end before an offset, the latest first, until it returns false.
func (p *pile) backward(ctx context.Context, end int64, each func(seq uint64, line []byte) bool) error {
	buffer := make([]byte, 4*window)
	for whole := false; end > 0 && ctx.Err() == nil; {
		start := max(0, end-int64(len(buffer)))
		b := buffer[:end-start]
		if _, err := p.ReadAt(b, start); err != nil {
			return err
		}
		if !whole { // the log may end within a line
			b = b[:bytes.LastIndexByte(b, '\n')+1]
			whole = len(b) > 0
		}
		for len(b) > 0 {
			i := bytes.LastIndexByte(b[:len(b)-1], '\n')
			if i < 0 && start > 0 {
				break
			}
			if s, ok := unseal(b[i+1 : len(b)-1]); ok && !each(s.Seq, b[i+1:len(b)-1]) {
				return nil
			}
			b = b[:i+1]
		}
		if start+int64(len(b)) == end {
			if len(buffer) > maxLine {
				return errors.New("a line is longer than any record")
			}
			buffer = make([]byte, 4*len(buffer))
		}
		end = start + int64(len(b))
	}
	return ctx.Err()
}

// flowBounds returns the seq before a flow's first record and one past its last, if its id tells when it began.
func (p *pile) flowBounds(ctx context.Context, path, id string, began time.Time) (after, until uint64, found bool, err error) {
	from, to := p.around(began)
	if until = p.seqAt(to); from > 0 {
		after = p.seqAt(from)
	}
	own := []byte(`"id":` + strconv.Quote(id))
	// A flow that has not ended within that time has been logged as open or held by then.
	err = Read(ctx, path, after, false, func(seq uint64, line []byte) error {
		if seq > until && !found {
			return errEnough
		} else if !bytes.Contains(line, own) {
			return nil
		}
		if found = true; bytes.Contains(line, []byte(`"open":true`)) || bytes.Contains(line, []byte(`"verdict":"hold"`)) {
			until = 1<<64 - 1
			return nil
		}
		_, end := p.around(timeOf(line)) // a reaction comes after it
		until = max(seq, p.seqAt(end))
		return errEnough
	})
	if errors.Is(err, errEnough) {
		err = nil
	}
	return after, until, found, err
}

var errEnough = errors.New("the search is over")
