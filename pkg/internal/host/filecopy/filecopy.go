// Package filecopy receives a file or a folder from a guest, as api.WriteTree sends
// it. The stream is hostile: it chooses neither where its top lands, nor any
// path outside that, nor owners or special modes. It knows nothing of sandboxes.
package filecopy

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// Limits on what a guest may send.
const (
	DefaultMaxBytes = 16 << 30
	MaxEntries      = 1_000_000
	MaxPath         = 3072
	// entryCost is what each entry is taken to use of the disk, beside its content.
	entryCost = 4096
)

// Draft is a received tree, in a private folder beside its destination.
type Draft struct {
	dir, target string
	// Skipped lists the links that were left out, because they lead outside the tree.
	Skipped []string
	// Repository is an entry named .git, if there is one.
	Repository string
}

// Receive reads a tree of at most maxBytes that is meant for target, and leaves
// target untouched. Call Close, also after Commit.
func Receive(r io.Reader, target string, maxBytes int64) (*Draft, error) {
	// Within a folder that is there, the draft is sure to be on its file system.
	beside := filepath.Dir(target)
	if info, err := os.Lstat(target); err == nil && info.IsDir() {
		beside = target
	}
	dir, err := os.MkdirTemp(beside, ".weir-cp-")
	if err != nil {
		return nil, fmt.Errorf("cannot write in %s: %w", beside, errors.Unwrap(err))
	}
	d := &Draft{dir: dir, target: target}
	if err := d.read(tar.NewReader(r), maxBytes); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

// Close removes what is left of the draft.
func (d *Draft) Close() error { return os.RemoveAll(d.dir) }

func (d *Draft) top() string { return filepath.Join(d.dir, "top") }

func (d *Draft) read(in *tar.Reader, maxBytes int64) error {
	// The folders that hold the latest entry. Every entry must lie directly in
	// one of them, and so no path passes through a link.
	var open []string
	left := maxBytes
	for entries := 0; ; entries++ {
		h, err := in.Next()
		switch {
		case err == io.EOF && entries > 0:
			return nil
		case err != nil:
			return fmt.Errorf("the sandbox sent a broken archive: %w", err)
		case entries == MaxEntries:
			return fmt.Errorf("the sandbox sent more than %d files", MaxEntries)
		case h.Size < 0 || h.Size > left || entries > 0 && h.Size > left-entryCost:
			return fmt.Errorf("the sandbox sent more than %d bytes: raise --max-size if that is right", maxBytes)
		case len(h.Name) > MaxPath || len(h.Linkname) > MaxPath:
			return fmt.Errorf("the sandbox sent a path of more than %d bytes", MaxPath)
		}
		left -= h.Size + int64(min(entries, 1))*entryCost

		for len(open) > 0 && open[len(open)-1] != filepath.Dir(h.Name) {
			open = open[:len(open)-1]
		}
		isTop := entries == 0
		if isTop != (h.Name == ".") || !filepath.IsLocal(h.Name) || filepath.Clean(h.Name) != h.Name || !isTop && len(open) == 0 {
			return fmt.Errorf("the sandbox sent the path %.200q, which has no place in the copy", h.Name)
		}
		if err := d.write(h, in); err != nil {
			return err
		}
		if strings.EqualFold(filepath.Base(h.Name), ".git") {
			d.Repository = h.Name
		}
		if h.Typeflag == tar.TypeDir {
			open = append(open, h.Name)
		}
	}
}

// write makes a new entry. It never opens one that is there.
func (d *Draft) write(h *tar.Header, content io.Reader) error {
	path, mode := filepath.Join(d.top(), h.Name), fs.FileMode(h.Mode&0o755)
	switch {
	case h.Typeflag == tar.TypeDir:
		return os.Mkdir(path, mode|0o700)
	case h.Typeflag == tar.TypeSymlink && h.Name != ".":
		if !staysInside(h.Name, h.Linkname) {
			d.Skipped = append(d.Skipped, h.Name)
			return nil
		}
		return os.Symlink(h.Linkname, path)
	case h.Typeflag != tar.TypeReg:
		return fmt.Errorf("the sandbox sent %.200q, which is neither a file nor a folder", h.Name)
	}
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode|0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(f, content)
	if err = errors.Join(err, f.Close()); err != nil {
		return fmt.Errorf("copy %.200q: %w", h.Name, err)
	}
	_ = os.Chtimes(path, h.ModTime, h.ModTime) // a time out of range does no harm
	return nil
}

// staysInside reports whether a link at name leads within the tree, whatever
// other links it meets. So ".." may only come first: after a link, it would
// lead to the parent of that link's target.
func staysInside(name, link string) bool {
	depth, descended := strings.Count(name, "/"), false
	for part := range strings.SplitSeq(link, "/") {
		switch part {
		case "", ".":
		case "..":
			if depth--; descended || depth < 0 {
				return false
			}
		default:
			descended = true
		}
	}
	return link != "" && !filepath.IsAbs(link)
}

// Chown gives the whole tree to a user.
func (d *Draft) Chown(uid, gid int) error {
	return filepath.WalkDir(d.top(), func(path string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		return os.Lchown(path, uid, gid)
	})
}

// Commit moves the tree to its target, merging folders and replacing files. If
// a file would have to replace a folder or the reverse, it changes nothing.
func (d *Draft) Commit() error {
	if err := merge(d.top(), d.target, func(_, _ string) error { return nil }); err != nil {
		return err
	}
	return merge(d.top(), d.target, os.Rename)
}

func merge(from, to string, move func(from, to string) error) error {
	there, err := os.Lstat(to)
	if errors.Is(err, fs.ErrNotExist) {
		return move(from, to)
	}
	if err != nil {
		return err
	}
	here, err := os.Lstat(from)
	switch {
	case err != nil:
		return err
	case there.Mode().Type()&^(fs.ModeDir|fs.ModeSymlink) != 0:
		return fmt.Errorf("%s is a device, a pipe or a socket, and is not replaced", to)
	case here.IsDir() != there.IsDir():
		return fmt.Errorf("%s is in the way: a folder and a file or link cannot replace each other", to)
	case !here.IsDir():
		return move(from, to)
	}
	entries, err := os.ReadDir(from)
	for _, e := range entries {
		if err := merge(filepath.Join(from, e.Name()), filepath.Join(to, e.Name()), move); err != nil {
			return err
		}
	}
	return err
}
