// Package durable writes files that hold keys: whole or not at all, for their
// owner alone, and on disk when the call returns.
package durable

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
)

// Replace writes the file at path, in place of any that is there.
func Replace(path string, data []byte) error {
	return write(path, data, (*renameio.PendingFile).CloseAtomicallyReplace)
}

// Create fails with fs.ErrExist if there is a file at path, so that of two
// processes that race, neither overwrites the other's.
func Create(path string, data []byte) error {
	return write(path, data, func(f *renameio.PendingFile) error {
		if err := f.Sync(); err != nil {
			return err
		}
		return os.Link(f.Name(), path)
	})
}

func write(path string, data []byte, place func(*renameio.PendingFile) error) error {
	f, err := renameio.TempFile(filepath.Dir(path), path)
	if err != nil {
		return err
	}
	defer func() { _ = f.Cleanup() }()
	if _, err := f.Write(data); err != nil {
		return err
	}
	if err := place(f); err != nil {
		return err
	}
	// The library does not sync the folder, and a crash could then lose a key that is in use.
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
