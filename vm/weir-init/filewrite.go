package main

import (
	"cmp"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"math"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/weirproject/weir/pkg/api"
)

// A file is written under one of these names and then renamed: the first if it
// is new, the second if it replaces one. That is how a watch tells which.
const (
	draftOfNew = ".weir-new-"
	draftOfOld = ".weir-put-"
)

func (f *fileOp) write() error {
	signal.Ignore(unix.SIGHUP) // a host that leaves also ends the input, and the draft is then removed
	target, err := followLinks(f.path)
	if err != nil {
		return err
	}
	old, err := os.Stat(target)
	if errors.Is(err, fs.ErrNotExist) {
		if err = os.MkdirAll(filepath.Dir(target), 0o755); err == nil {
			err = f.writeNew(target)
		}
	} else if err == nil {
		err = f.writeOver(target, old)
	}
	if err != nil {
		return err
	}
	return f.describe(f.path)
}

// followLinks returns the path that open would write to, which need not exist.
func followLinks(path string) (string, error) {
	const maxLinks = 40
	for range maxLinks {
		target, err := os.Readlink(path)
		if err != nil {
			return path, nil //nolint:nilerr // it is no link
		}
		dir, err := filepath.EvalSymlinks(filepath.Dir(path))
		if err != nil {
			return "", err
		}
		if path = target; !filepath.IsAbs(target) {
			path = filepath.Join(dir, target)
		}
	}
	return "", unix.ELOOP
}

func newDraft(path, prefix string) (*os.File, error) {
	return os.OpenFile(filepath.Join(filepath.Dir(path), prefix+rand.Text()), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
}

func (f *fileOp) writeNew(path string) error {
	draft, err := newDraft(path, draftOfNew)
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	return commit(draft, path, f.permissions(0o644))
}

// writeOver needs the right to write to the file, as a shell's > does, and keeps its owner and mode.
func (f *fileOp) writeOver(path string, old fs.FileInfo) error {
	if err := cmp.Or(checkRegular(old), unix.Faccessat(unix.AT_FDCWD, path, unix.W_OK, unix.AT_EACCESS)); err != nil {
		return err
	}
	was := old.Sys().(*syscall.Stat_t)
	if draft, err := newDraft(path, draftOfOld); err == nil {
		defer os.Remove(draft.Name())
		if draft.Chown(int(was.Uid), int(was.Gid)) == nil {
			return commit(draft, path, f.permissions(was.Mode&0o777))
		}
	} else if !errors.Is(err, fs.ErrPermission) {
		return err
	}
	// The file or its folder is another user's, so it cannot be replaced. It is overwritten once all has arrived.
	return f.writeInPlace(path)
}

func (f *fileOp) writeInPlace(path string) error {
	spool, err := os.CreateTemp("/tmp", draftOfOld)
	if err != nil {
		return err
	}
	defer spool.Close()
	if err := cmp.Or(os.Remove(spool.Name()), receive(spool)); err != nil {
		return err
	}
	if f.mode != "" {
		if err := unix.Chmod(path, f.permissions(0)); err != nil {
			return err
		}
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_TRUNC, 0)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, io.NewSectionReader(spool, 0, math.MaxInt64))
	return cmp.Or(err, file.Close())
}

func commit(draft *os.File, path string, mode uint32) error {
	if err := cmp.Or(receive(draft), unix.Fchmod(int(draft.Fd()), mode), draft.Close()); err != nil {
		return err
	}
	return os.Rename(draft.Name(), path)
}

// receive copies the frames of the input, up to the empty one.
func receive(to io.Writer) error {
	for {
		_, data, err := api.ReadFrame(os.Stdin, api.MaxFrame)
		if err != nil || len(data) == 0 {
			return err
		}
		if _, err := to.Write(data); err != nil {
			return err
		}
	}
}
