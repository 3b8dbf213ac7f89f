package main

import (
	"archive/tar"
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/weirproject/weir/pkg/api"
)

// pack and unpack are the guest's ends of `weir cp`. They have only the
// workload's rights, and what they read comes from the host, so they need no
// guards of their own.

func pack(args []string) error {
	if len(args) != 1 {
		return errors.New("pack takes one path")
	}
	out := bufio.NewWriterSize(os.Stdout, api.MaxFrame)
	err := api.WriteTree(out, args[0], func(path string) {
		fmt.Fprintf(os.Stderr, "left out %s: it is no file, folder or link\n", path)
	})
	if err != nil {
		return err
	}
	return out.Flush()
}

func unpack(args []string) error {
	if len(args) != 2 {
		return errors.New("unpack takes a path and a name")
	}
	top := args[0]
	if info, err := os.Stat(top); err == nil && info.IsDir() || strings.HasSuffix(top, "/") {
		top = filepath.Join(top, args[1])
	}
	if err := os.MkdirAll(filepath.Dir(top), 0o755); err != nil {
		return err
	}
	for in := tar.NewReader(bufio.NewReaderSize(os.Stdin, api.MaxFrame)); ; {
		h, err := in.Next()
		if err == io.EOF {
			return nil
		}
		if err != nil {
			return err
		}
		path := filepath.Join(top, h.Name)
		if err := unpackEntry(path, h, in); err != nil {
			for errors.Unwrap(err) != nil {
				err = errors.Unwrap(err)
			}
			return fmt.Errorf("write %s: %w", path, err)
		}
	}
}

func unpackEntry(path string, h *tar.Header, content io.Reader) error {
	mode := fs.FileMode(h.Mode).Perm()
	if h.Typeflag == tar.TypeDir {
		return os.MkdirAll(path, mode|0o700)
	}
	// A file that is there stays whole if the new one does not fit.
	draft := filepath.Join(filepath.Dir(path), fmt.Sprintf(".weir-cp-%d", os.Getpid()))
	defer os.Remove(draft)
	if h.Typeflag == tar.TypeSymlink {
		if err := os.Symlink(h.Linkname, draft); err != nil {
			return err
		}
		return os.Rename(draft, path)
	}
	f, err := os.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	defer f.Close()
	if _, err := io.Copy(f, content); err != nil {
		return err
	}
	if err := errors.Join(f.Chmod(mode), os.Chtimes(draft, h.ModTime, h.ModTime)); err != nil {
		return err
	}
	return os.Rename(draft, path)
}
