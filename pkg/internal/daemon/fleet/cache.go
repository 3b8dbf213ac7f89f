package fleet

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// rulesCache is the folder in which a node keeps its copy of the rules:
//
//	id      what tells this node from another of the same name
//	rules   a link to the copy in force
//	r1-*    the copies
type rulesCache string

const copyPrefix = "r" + format + "-"

func (s rulesCache) link() string { return filepath.Join(string(s), "rules") }

func (s rulesCache) identity() (string, error) {
	if err := os.MkdirAll(string(s), 0o700); err != nil {
		return "", err
	}
	id, err := os.ReadFile(filepath.Join(string(s), "id"))
	if errors.Is(err, fs.ErrNotExist) {
		fresh := bundle{"id": rand.Text()}
		return fresh["id"], fresh.write(string(s))
	}
	return string(id), err
}

// replace points the link at new files for use to load. If that fails, it
// points the link back.
func (s rulesCache) replace(files bundle, use func() error) error {
	old, _ := os.Readlink(s.link()) // there is none at first
	name := copyPrefix + rand.Text()
	err := files.write(filepath.Join(string(s), name))
	if err == nil {
		err = s.point(name)
	}
	if err == nil {
		err = use()
	}
	if err != nil && old != "" {
		name, err = old, errors.Join(err, s.point(old))
	}
	entries, _ := os.ReadDir(string(s)) // what stays is swept the next time
	for _, e := range entries {
		if strings.HasPrefix(e.Name(), copyPrefix) && e.Name() != name {
			_ = os.RemoveAll(filepath.Join(string(s), e.Name()))
		}
	}
	return err
}

func (s rulesCache) point(name string) error {
	next := s.link() + ".new"
	_ = os.Remove(next)
	if err := os.Symlink(name, next); err != nil {
		return err
	}
	if err := os.Rename(next, s.link()); err != nil {
		return err
	}
	dir, err := os.Open(string(s))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
