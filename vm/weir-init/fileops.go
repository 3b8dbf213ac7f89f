package main

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/weirproject/weir/pkg/api"
)

// fileOp is api.GuestFiles. It is a process of the workload's, so the kernel checks its rights.
type fileOp struct {
	path, to  string
	mode      string
	depth     int
	recursive bool
	out       *bufio.Writer
}

var fileOps = map[api.FileOp]func(*fileOp) error{
	api.FileRead:   (*fileOp).read,
	api.FileWrite:  (*fileOp).write,
	api.FileRemove: (*fileOp).remove,
	api.FileStat:   func(f *fileOp) error { return f.describe(f.path) },
	api.FileWalk:   (*fileOp).list,
	api.FileMkdir:  (*fileOp).mkdir,
	api.FileRename: (*fileOp).rename,
	api.FileWatch:  (*fileOp).watch,
}

func operateOnFiles(args []string) error {
	if len(args) != 6 || fileOps[api.FileOp(args[0])] == nil {
		return errors.New("unknown or incomplete operation on files")
	}
	f := &fileOp{path: absolute(args[1]), to: absolute(args[2]), mode: args[3], recursive: args[5] == "true", out: bufio.NewWriterSize(os.Stdout, api.MaxFrame)}
	f.depth, _ = strconv.Atoi(args[4])
	if err := cmp.Or(fileOps[api.FileOp(args[0])](f), f.out.Flush()); err != nil {
		// The path of a draft or of a folder above would only confuse.
		errno, _ := errors.AsType[syscall.Errno](err)
		if _, explained := errors.AsType[fileError](err); errno != 0 && !explained {
			err = errno
		}
		_, _ = os.Stderr.Write(encode(api.Error{Detail: err.Error(), Code: unix.ErrnoName(errno)}))
		os.Exit(1)
	}
	return nil
}

// fileError is an errno in better words than its own.
type fileError struct {
	errno syscall.Errno
	text  string
}

func (e fileError) Error() string { return e.text }
func (e fileError) Unwrap() error { return e.errno }

func absolute(path string) string {
	if path == "~" || strings.HasPrefix(path, "~/") {
		path = os.Getenv("HOME") + "/" + path[1:]
	}
	abs, _ := filepath.Abs(path) // without a working folder it is empty, which names no file
	return abs
}

func (f *fileOp) print(v any) error { return json.NewEncoder(f.out).Encode(v) }

// permissions returns the mode that was asked for, or else usual.
func (f *fileOp) permissions(usual uint32) uint32 {
	if mode, err := strconv.ParseUint(f.mode, 8, 12); err == nil {
		return uint32(mode)
	}
	return usual
}

// checkRegular refuses what could block for ever, or never end.
func checkRegular(info fs.FileInfo) error {
	if info.IsDir() {
		return unix.EISDIR
	} else if !info.Mode().IsRegular() {
		return fileError{unix.EINVAL, "it is a device, a socket or a pipe"}
	}
	return nil
}

func (f *fileOp) read() error {
	info, err := os.Stat(f.path)
	if err == nil {
		err = checkRegular(info)
	}
	if err != nil {
		return err
	}
	file, err := os.OpenFile(f.path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	// Not io.Copy: sendfile would put the page cache in the pipe, where a later write changes it.
	_, err = f.out.ReadFrom(struct{ io.Reader }{file})
	return err
}

func (f *fileOp) remove() error {
	if !f.recursive {
		return os.Remove(f.path)
	}
	if f.path == "/" {
		return fileError{unix.EINVAL, "the root cannot be removed"}
	}
	if _, err := os.Lstat(f.path); err != nil {
		return err
	}
	return os.RemoveAll(f.path)
}

func (f *fileOp) mkdir() error {
	err := os.MkdirAll(filepath.Dir(f.path), 0o755)
	if err == nil {
		unix.Umask(0)
		err = unix.Mkdir(f.path, f.permissions(0o755))
	}
	if err != nil {
		return err
	}
	return f.describe(f.path)
}

func (f *fileOp) rename() error {
	_, err := os.Lstat(f.path)
	if err == nil && strings.HasPrefix(f.to, f.path+"/") {
		err = fileError{unix.EINVAL, "it cannot be moved into itself"}
	}
	if err == nil {
		err = os.MkdirAll(filepath.Dir(f.to), 0o755)
	}
	if err == nil {
		err = unix.Rename(f.path, f.to)
	}
	if errors.Is(err, unix.EXDEV) {
		return fileError{unix.EXDEV, "that takes a copy, since it is the image's folder or the paths are on two file systems: run mv"}
	} else if err != nil {
		return err
	}
	return f.describe(f.to)
}
