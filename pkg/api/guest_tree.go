package api

import (
	"archive/tar"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// WriteTree writes a file or a folder as `weir cp` sends it, both ways: a tar
// stream whose first entry is ".", and in which a folder precedes what it
// holds. It tells skipped of whatever is no file, folder or symbolic link.
func WriteTree(w io.Writer, source string, skipped func(path string)) error {
	top, err := filepath.EvalSymlinks(source)
	if err != nil {
		return err
	}
	out := tar.NewWriter(w)
	err = filepath.Walk(top, func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		h := &tar.Header{Mode: int64(info.Mode().Perm()), ModTime: info.ModTime()}
		if h.Name, err = filepath.Rel(top, path); err != nil {
			return err
		}
		switch info.Mode().Type() {
		case 0:
			h.Typeflag, h.Size = tar.TypeReg, info.Size()
			return writeTreeFile(out, h, path)
		case fs.ModeDir:
			h.Typeflag = tar.TypeDir
		case fs.ModeSymlink:
			h.Typeflag = tar.TypeSymlink
			if h.Linkname, err = os.Readlink(path); err != nil {
				return err
			}
		default:
			if path == top {
				return fmt.Errorf("%s is neither a file nor a folder", source)
			}
			skipped(path)
			return nil
		}
		return out.WriteHeader(h)
	})
	if err != nil {
		return err
	}
	return out.Close()
}

func writeTreeFile(out *tar.Writer, h *tar.Header, path string) error {
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	if err := out.WriteHeader(h); err != nil {
		return err
	}
	if _, err = io.CopyN(out, f, h.Size); err == io.EOF {
		return fmt.Errorf("%s became shorter while it was copied", path)
	}
	return err
}
