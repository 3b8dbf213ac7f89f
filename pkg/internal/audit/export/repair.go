package export

// A spool is a copy of part of the flow log. So one whose files are damaged is written
// anew, of the lines that are intact and of the flow log's for the rest.

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/weirproject/weir/pkg/internal/audit/flowlog"
	"github.com/weirproject/weir/pkg/internal/base/hint"
)

// errDamaged means that a spool in use no longer has what was written to it.
var errDamaged = errors.New("it is missing, cut short or changed")

// survey is what a spool's folder holds.
type survey struct {
	// segments may have undelivered records. They are in order.
	segments []int
	// damaged lists the files that are not as they were written.
	damaged []string
	// fresh says that there is no spool yet, and blind that its progress is lost.
	fresh, blind bool
}

// load reads the progress and lists the segments.
func (s *spool) load() (v survey, err error) {
	entries, err := os.ReadDir(s.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return v, err
	}
	for _, e := range entries {
		if n, err := strconv.ParseUint(e.Name(), 10, 31); err == nil {
			v.segments = append(v.segments, int(n))
		}
	}
	text, err := os.ReadFile(s.statePath())
	missing := errors.Is(err, fs.ErrNotExist)
	if err != nil && !missing {
		return v, err
	}
	err = json.Unmarshal(text, &s.state)
	switch at := s.state.Delivered; {
	case err == nil && s.state.Version > spoolVersion:
		return v, hint.With(fmt.Errorf("%s has version %d, and this Weir reads %d", s.statePath(), s.state.Version, spoolVersion),
			"run the Weir that wrote it, or move %s away to start the sink anew", s.dir)
	case err != nil || s.state.Version != spoolVersion || s.state.Dropped == nil || at.Segment < 0 || at.Offset < 0:
		s.state = progress{Version: spoolVersion, Dropped: map[string]gap{}}
		if v.fresh = missing && v.segments == nil; !v.fresh {
			v.blind, v.damaged = true, []string{s.statePath()}
		}
		if v.segments != nil {
			s.state.Delivered.Segment = slices.Min(v.segments)
		}
	}
	if s.state.Sizes == nil {
		s.state.Sizes = map[int]int64{}
	}
	v.segments = slices.AppendSeq(v.segments, maps.Keys(s.state.Sizes))
	v.segments = slices.DeleteFunc(v.segments, func(n int) bool { return n < s.state.Delivered.Segment })
	slices.Sort(v.segments)
	v.segments = slices.Compact(v.segments)
	return v, nil
}

// walk calls intact for each undelivered line that is, and broken wherever lines
// have been lost. It returns where the last whole line of each segment ends.
func (s *spool) walk(segments []int, intact func(entry) error, broken func(path string)) (map[int]int64, error) {
	sizes := map[int]int64{}
	for i, n := range segments {
		at := position{Segment: n}
		if n == s.state.Delivered.Segment {
			at = s.state.Delivered
		}
		if i > 0 && n > segments[i-1]+1 || i == 0 && at != s.state.Delivered {
			broken(s.segmentPath(n - 1))
		}
		err := s.walkSegment(&at, intact, broken)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		// Beyond what was saved, a crash may have torn a line. The flow log is read again from there.
		if sizes[n] = at.Offset; err != nil || at.Offset < s.state.Sizes[n] {
			broken(s.segmentPath(n))
		}
	}
	return sizes, nil
}

func (s *spool) walkSegment(at *position, intact func(entry) error, broken func(path string)) error {
	f, err := os.Open(s.segmentPath(at.Segment))
	if err != nil {
		return err
	}
	defer f.Close()
	r := bufio.NewReaderSize(io.NewSectionReader(f, at.Offset, 1<<62), 64<<10)
	for {
		line, err := r.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if e, ok := parseEntry(line, *at); !ok {
			broken(f.Name())
		} else if err := intact(e); err != nil {
			return err
		}
		at.Offset += int64(len(line))
	}
}

func (v *survey) note(path string) {
	if !slices.Contains(v.damaged, path) {
		v.damaged = append(v.damaged, path)
	}
}

// names lists the first few damaged files.
func (v *survey) names() string {
	const most = 5
	if len(v.damaged) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(v.damaged[:most], ", "), len(v.damaged)-most)
	}
	return strings.Join(v.damaged, ", ")
}

// CheckSpool names the damaged files of the spool in dir. It changes nothing, and
// the spool may be in use.
func CheckSpool(dir string) error {
	s, later := &spool{dir: dir}, &spool{dir: dir}
	v, err := s.load()
	if err == nil {
		_, err = s.walk(v.segments, func(entry) error { return nil }, v.note)
	}
	if err != nil || v.damaged == nil {
		return err
	}
	if _, err := later.load(); err != nil || !reflect.DeepEqual(s.state, later.state) {
		return err // a daemon is delivering it, and checks each line as it does
	}
	return hint.With(fmt.Errorf("the spool has files that are missing or damaged: %s", v.names()),
		"the daemon mends it from the flow log, and logs sink.gap for any events that it cannot find there")
}

// repair writes a damaged spool anew, after its old segments, and reports that.
func (s *sink) repair(spool *spool, v survey, head uint64) (err error) {
	start := spool.end
	defer func() {
		for n := start.Segment; err != nil && os.Remove(spool.segmentPath(n)) == nil; n++ {
		}
	}()
	var gaps []gap
	last, hole := spool.state.DeliveredSeq, false
	// Without the progress, or with that of an earlier Weir, the first line that is intact is the start.
	known, unknown := spool.state.KnowsSeq, false
	fill := func(before uint64) error {
		if !hole || before == last+1 {
			return nil
		} else if !known || before <= last {
			unknown = true
			return nil
		}
		lost, err := s.refill(spool, last, before, spool.state.Fed <= head)
		gaps = append(gaps, lost...)
		return err
	}
	_, err = spool.walk(v.segments, func(e entry) error {
		before := e.seq
		if known && e.seq <= last { // the log was begun anew, or an earlier repair was cut short
			before = spool.state.Fed + 1
		}
		err := errors.Join(fill(before), spool.write(e.seq, e.sandbox, e.record))
		last, hole, known = e.seq, false, true
		return err
	}, func(string) { hole = true })
	if err == nil {
		err = fill(spool.state.Fed + 1)
	}
	if err != nil {
		return err
	}
	if v.blind && !known {
		spool.state.Fed = head
	} else if last <= head {
		spool.state.Fed = max(spool.state.Fed, last)
	}
	spool.state.Delivered = start

	s.operator.Error("the spool was damaged, and has been mended from the flow log; some events may be sent twice", "files", v.names())
	s.report("repair", "", 0, "has mended its spool, in which these were missing or damaged: "+v.names())
	if unknown || !known {
		s.report("gap", "", 0, "may have lost events, since its spool no longer says how far it had come; they are in the flow log")
	}
	for _, g := range gaps {
		s.report("gap", "", g.Count, fmt.Sprintf("lost up to %d events with seq from %d to %d, which its damaged spool had and the flow log has no more", g.Count, g.First, g.Last))
	}
	_ = s.log.Sync() // the log reports its own failure
	return nil
}

var errFilled = errors.New("the hole is filled")

// refill spools the log's records between two seqs, and returns those that it lacks.
// It lacks all unless it is the same log that they came from.
func (s *sink) refill(spool *spool, after, before uint64, sameLog bool) (lost []gap, err error) {
	skipTo := func(seq uint64) {
		if seq > after+1 {
			lost = append(lost, gap{int(seq - after - 1), after + 1, seq - 1})
		}
		after = seq
	}
	if sameLog {
		err = flowlog.Read(context.Background(), s.log.Path(), after, false, func(seq uint64, line []byte) error {
			if seq >= before {
				return errFilled
			}
			skipTo(seq)
			ev, wanted := s.wants(line)
			if !wanted {
				return nil
			}
			_, err := spool.offer(seq, ev.Sandbox, line, isReport(ev))
			return err
		})
	}
	if skipTo(before); errors.Is(err, errFilled) {
		err = nil
	}
	return lost, err
}
