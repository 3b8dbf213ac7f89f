package flowlog

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strconv"
	"time"
)

// pollEvery is how often a follower looks for new records.
const pollEvery = 50 * time.Millisecond

// Files lists the files of the log at path, oldest first.
func Files(path string) []string { return append(rotated(path), path) }

// Read calls each for every record whose seq is above after, in order, through
// the rotated files and the current one. The line has no newline and is valid
// only during the call. With follow, Read then waits for more until ctx ends.
func Read(ctx context.Context, path string, after uint64, follow bool, each func(seq uint64, line []byte) error) error {
	for {
		name := path
		for _, old := range rotated(path) {
			if last, _ := strconv.ParseUint(old[len(path)+1:], 10, 64); last > after {
				name = old
				break
			}
		}
		f, err := os.Open(name)
		if errors.Is(err, fs.ErrNotExist) && (follow || name != path) {
			if err := pause(ctx); err != nil {
				return err
			}
			continue
		} else if err != nil {
			return err
		}
		err = readFile(ctx, f, &after, follow && name == path, each)
		_ = f.Close()
		if err != nil || name == path && !follow {
			return err
		}
		if name != path {
			last, _ := strconv.ParseUint(name[len(path)+1:], 10, 64)
			after = max(after, last)
		}
	}
}

// readFile reads to the end of f or, with follow, until f is no longer the file of its name.
func readFile(ctx context.Context, f *os.File, after *uint64, follow bool, each func(uint64, []byte) error) error {
	var offset int64
	r := bufio.NewReaderSize(nil, 64<<10)
	for {
		replaced := follow && isReplaced(f, offset)
		// A torn line may be cut off and written anew, so it is read again from its start.
		r.Reset(io.NewSectionReader(f, offset, 1<<62))
		for ctx.Err() == nil {
			line, err := readLine(r)
			if errors.Is(err, io.EOF) {
				break
			} else if err != nil {
				return fmt.Errorf("%s: %w", f.Name(), err)
			}
			offset += int64(len(line)) + 1
			if s, ok := unseal(line); ok && s.Seq > *after {
				*after = s.Seq
				if err := each(s.Seq, line); err != nil {
					return err
				}
			}
		}
		if !follow || replaced {
			return ctx.Err()
		}
		if err := pause(ctx); err != nil {
			return err
		}
	}
}

func isReplaced(f *os.File, offset int64) bool {
	held, err := f.Stat()
	if err != nil {
		return true
	}
	named, err := os.Stat(f.Name())
	return err != nil || !os.SameFile(held, named) || held.Size() < offset
}

func pause(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(pollEvery):
		return nil
	}
}

// readLine returns a line without its newline, or io.EOF and what is left.
func readLine(r *bufio.Reader) ([]byte, error) {
	line, err := r.ReadSlice('\n')
	for errors.Is(err, bufio.ErrBufferFull) {
		if len(line) > maxLine {
			return nil, errors.New("a line is longer than any record")
		}
		var more []byte
		line = bytes.Clone(line)
		more, err = r.ReadSlice('\n')
		line = append(line, more...)
	}
	return bytes.TrimSuffix(line, []byte("\n")), err
}

// Proof is what Verify established.
type Proof struct {
	// First and Last are the ends of the unbroken chain; zero if there is no record.
	First, Last Link
	// Torn says that the last line is incomplete, as after a crash or during a write.
	Torn bool
}

// Verify checks that the files, oldest first, hold one unbroken chain. If
// visit is not nil, it is shown each link. The error names the first break.
func Verify(files []string, visit func(Link)) (p Proof, err error) {
	for _, name := range files {
		if p.Torn {
			return p, fmt.Errorf("%s: the file before it ends within a record", name)
		}
		if err := p.verifyFile(name, visit); err != nil {
			return p, err
		}
	}
	return p, nil
}

func (p *Proof) verifyFile(name string, visit func(Link)) error {
	f, err := os.Open(name)
	if err != nil {
		return err
	}
	defer f.Close()
	r := bufio.NewReaderSize(f, 64<<10)
	for n := 1; ; n++ {
		line, err := readLine(r)
		if errors.Is(err, io.EOF) {
			p.Torn = len(line) > 0
			if _, whole := unseal(line); !whole {
				return nil
			}
			p.Torn, err = false, nil
		}
		if err == nil {
			err = p.add(line)
		}
		if err != nil {
			return fmt.Errorf("%s:%d: %w", name, n, err)
		}
		if visit != nil {
			visit(p.Last)
		}
	}
}

func (p *Proof) add(line []byte) error {
	s, ok := unseal(line)
	if !ok {
		return errors.New("this line is not a chained record: it was added or edited")
	}
	before := p.Last
	if before.Seq == 0 && s.prev != nil {
		before = Link{s.Seq - 1, [hashLen]byte(s.prev)}
	}
	switch {
	case s.Seq == before.Seq+2:
		return fmt.Errorf("record %d is missing", s.Seq-1)
	case s.Seq > before.Seq+1:
		return fmt.Errorf("records %d to %d are missing", before.Seq+1, s.Seq-1)
	case s.Seq <= before.Seq:
		return fmt.Errorf("record %d comes after record %d", s.Seq, before.Seq)
	case before.next(s.covered) != s.Link:
		return fmt.Errorf("record %d does not match its hash: it was edited", s.Seq)
	}
	if p.First.Seq == 0 {
		p.First = s.Link
	}
	p.Last = s.Link
	return nil
}
