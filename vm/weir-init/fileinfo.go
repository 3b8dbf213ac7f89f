package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/weirproject/weir/pkg/api"
)

func (f *fileOp) list() error {
	entries, err := os.ReadDir(f.path)
	if err != nil {
		return err
	}
	return f.printEntries(f.path, entries, f.depth)
}

func (f *fileOp) printEntries(dir string, entries []fs.DirEntry, depth int) error {
	for _, entry := range entries {
		info, err := fileInfo(filepath.Join(dir, entry.Name()))
		if errors.Is(err, fs.ErrNotExist) {
			continue // it has just been removed
		} else if err != nil {
			info = api.FileInfo{Name: entry.Name(), Path: filepath.Join(dir, entry.Name()), Type: fileType(entry.Type()), Unreadable: true}
		}
		var below []fs.DirEntry
		if info.Type == api.FileFolder && depth > 1 {
			below, err = os.ReadDir(info.Path)
			info.Unreadable = err != nil
		}
		if err := f.print(info); err != nil {
			return err
		}
		if err := f.printEntries(info.Path, below, depth-1); err != nil {
			return err
		}
	}
	return nil
}

func (f *fileOp) describe(path string) error {
	info, err := fileInfo(path)
	if err != nil {
		return err
	}
	return f.print(info)
}

var userNames, groupNames = namesIn("/etc/passwd"), namesIn("/etc/group")

// namesIn returns a function that names an id, and reads the table when it is first called.
func namesIn(table string) func(uint32) string {
	rows := sync.OnceValue(func() [][]string {
		text, _ := readFile(table)
		return parseTable(string(text))
	})
	return func(id uint32) string {
		if row := findRow(rows(), fmt.Sprint(id)); row != nil {
			return row[0]
		}
		return fmt.Sprint(id)
	}
}

func fileInfo(path string) (api.FileInfo, error) {
	found, err := os.Lstat(path)
	if err != nil {
		return api.FileInfo{}, err
	}
	stat := found.Sys().(*syscall.Stat_t)
	info := api.FileInfo{
		Name: found.Name(), Path: path, Type: fileType(found.Mode()), Size: found.Size(), Mode: fmt.Sprintf("%04o", stat.Mode&0o7777),
		Owner: userNames(stat.Uid), Group: groupNames(stat.Gid), Modified: found.ModTime().UTC(),
	}
	if year := info.Modified.Year(); year < 1 || year > 9999 { // JSON's times cannot say so
		info.Modified = time.Time{}
	}
	if info.Type == api.FileSymlink {
		info.Target, _ = os.Readlink(path)
		if target, err := os.Stat(path); err == nil {
			info.TargetType = fileType(target.Mode())
		}
	}
	return info, nil
}

func fileType(mode fs.FileMode) api.FileType {
	return cmp.Or(map[fs.FileMode]api.FileType{0: api.FileRegular, fs.ModeDir: api.FileFolder, fs.ModeSymlink: api.FileSymlink}[mode.Type()], api.FileOther)
}
