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
	r := bufio.NewReaderSize(nil, 64<<10)
	info, err := f.Stat()
	if err != nil {
		return err
	}
	offset := seek(f, info.Size(), *after) // the rest of a line there is no record past after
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
