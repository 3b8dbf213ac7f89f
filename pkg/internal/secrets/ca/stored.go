package ca

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/weirproject/weir/pkg/internal/base/durable"
)

// Stored is the content of a ring's folder.
type Stored struct {
	// Current is nil if its file is missing or damaged.
	Current *CA
	Retired []*CA
}

// ReadStored returns the authorities in dir that are intact, and an error for the
// files that are not. It makes none.
func ReadStored(dir string) (s Stored, err error) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return s, nil
	}
	for _, e := range entries {
		if retired, _ := filepath.Match(retiredFile("*"), e.Name()); !retired && e.Name() != currentFile {
			continue
		}
		switch ca, failed := read(filepath.Join(dir, e.Name())); {
		case errors.Is(failed, fs.ErrNotExist): // pruned a moment ago
		case failed != nil:
			err = errors.Join(err, failed)
		case e.Name() == currentFile:
			s.Current = ca
		default:
			s.Retired = append(s.Retired, ca)
		}
	}
	return s, err
}

// Files returns the folder's files by name.
func (s Stored) Files() map[string][]byte {
	files := map[string][]byte{}
	for _, ca := range s.Retired {
		files[retiredFile(ca.id)] = ca.text
	}
	if s.Current != nil {
		files[currentFile] = s.Current.text
		delete(files, retiredFile(s.Current.id))
	}
	return files
}

// Write stores the authorities in dir.
func (s Stored) Write(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	for name, text := range s.Files() {
		if err := durable.Replace(filepath.Join(dir, name), text); err != nil {
			return err
		}
	}
	return nil
}

// CurrentPath returns the file of the current authority in dir.
func CurrentPath(dir string) string { return filepath.Join(dir, currentFile) }

// Has says why the ring lacks the authority with an id, or returns nil.
func (r *Ring) Has(id string) error {
	if r.Find(id).id == id {
		return nil
	}
	return fmt.Errorf("it trusts a certificate authority whose file, %s, is missing", filepath.Join(r.dir, retiredFile(id)))
}
