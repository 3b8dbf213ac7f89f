package disk

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// Label returns when a disk's record has those labels too.
func (s Store) Label(id string, labels []string) error {
	if has := s.Get(id).Labels; len(union(has, labels)) == len(has) {
		return nil
	}
	return s.Update(id, func(r *Record) error { r.Labels = union(r.Labels, labels); return nil })
}

func union(a, b []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}

// Release frees the disks of the writers whose machines have ended, and gives
// them labels. It removes those that are not complete, and returns their records.
func (s Store) Release(ended func(Writer) bool, labels []string) (removed []Record, err error) {
	all, err := s.List()
	for _, r := range all {
		if !r.InUse() || !ended(r.Writer) {
			continue
		}
		if gone, failed := s.release(r.ID, r.Writer, labels); failed != nil {
			err = errors.Join(err, fmt.Errorf("cannot release %s: %w", r, failed))
		} else if gone {
			removed = append(removed, r)
		}
	}
	return removed, err
}

func (s Store) release(id string, w Writer, labels []string) (removed bool, err error) {
	// Two nodes may find the same writer gone. The slower must not free space
	// under the next one, and the store's lock is not for so long a wait.
	dir, err := os.Open(filepath.Join(s.dir, id))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	defer dir.Close()
	for err = unix.EINTR; err == unix.EINTR; {
		err = unix.Flock(int(dir.Fd()), unix.LOCK_EX)
	}
	r := s.Get(id)
	if err != nil || r.Writer != w {
		return false, err
	}
	if !r.Complete {
		return true, s.Remove(id)
	}
	if err := s.settle(id); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return false, err
	}
	return false, s.Update(id, func(r *Record) error {
		r.Writer, r.Labels = Writer{}, union(r.Labels, labels)
		if !w.Helper {
			r.LastUsed = time.Now().UTC()
		}
		return nil
	})
}
