// Package disk stores workspaces and volumes: each a sparse file with a file
// system, and a record. The daemon and every `weir run` without one share a
// store, so it keeps nothing in memory, and changes records under a file lock.
// It must not know how a sandbox is run, and never reads a file system.
package disk

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/durable"
	"github.com/weirproject/weir/pkg/internal/host/diskcache"
)

// Kind is what a disk is for. It is also the prefix of its id.
type Kind string

// The kinds.
const (
	Workspace Kind = "ws"
	Volume    Kind = "vol"
)

// Noun is the kind's name for users.
func (k Kind) Noun() string {
	if k == Volume {
		return "volume"
	}
	return "workspace"
}

const (
	recordVersion = 1
	recordFile    = "record.json"
	diskFile      = "disk"
)

// Record describes a disk.
type Record struct {
	Version int    `json:"version"`
	ID      string `json:"id"`
	// Owner is empty for the operator.
	Owner string `json:"owner,omitempty"`
	// Name is a volume's.
	Name   string              `json:"name,omitempty"`
	Origin api.WorkspaceOrigin `json:"origin,omitzero"`
	Size   int64               `json:"size"`
	// Complete is false until the disk holds something worth keeping.
	Complete bool     `json:"complete,omitempty"`
	Labels   []string `json:"labels,omitempty"`
	// Driver and Image are those of the last sandbox.
	Driver string `json:"driver"`
	Image  string `json:"image,omitempty"`
	// Untrusted is set before a guest is given the disk as a device. From then on
	// it may hold any bytes, and the host's kernel must not mount it.
	Untrusted bool `json:"untrusted,omitempty"`
	// Writer is the zero value if no sandbox has the disk.
	Writer Writer `json:"writer,omitzero"`
	// History lists the sandboxes that have had a workspace, oldest first.
	History  []Use     `json:"history,omitempty"`
	Created  time.Time `json:"created"`
	LastUsed time.Time `json:"last_used"`

	// Unreadable is set, and only ID with it, if the record cannot be read.
	Unreadable error `json:"-"`
}

// Writer is the one sandbox that has a disk.
type Writer struct {
	// Node is the folder of the sandbox's node, relative to the state folder.
	Node    string `json:"node"`
	Sandbox string `json:"sandbox"`
	// Helper marks a sandbox that lasts only as long as a request.
	Helper bool `json:"helper,omitempty"`
}

// Use is one sandbox's time with a workspace.
type Use struct {
	Sandbox string    `json:"sandbox"`
	Name    string    `json:"name,omitempty"`
	Since   time.Time `json:"since"`
}

// Kind says what the disk is for.
func (r Record) Kind() Kind {
	prefix, _, _ := strings.Cut(r.ID, "-")
	return Kind(prefix)
}

// InUse says whether a sandbox has the disk.
func (r Record) InUse() bool { return r.Writer != Writer{} }

// String names the disk for users.
func (r Record) String() string { return r.Kind().Noun() + " " + cmp.Or(r.Name, r.ID) }

// Store is a folder with one folder for each disk.
type Store struct{ dir string }

// In returns the store of a state folder.
func In(stateDir string) Store { return Store{filepath.Join(stateDir, "disks")} }

// Path returns a disk's file.
func (s Store) Path(id string) string { return filepath.Join(s.dir, id, diskFile) }

// Lock is held from reading records until what follows from them is stored.
func (s Store) Lock() (unlock func(), err error) { return diskcache.Lock(context.Background(), s.dir) }

// Get reads one record.
func (s Store) Get(id string) Record { return read(filepath.Join(s.dir, id), id) }

func read(dir, id string) (r Record) {
	data, err := os.ReadFile(filepath.Join(dir, recordFile))
	if err == nil {
		err = json.Unmarshal(data, &r)
	}
	if err == nil && r.Version != recordVersion {
		err = fmt.Errorf("it has version %d, and this Weir reads version %d", r.Version, recordVersion)
	}
	if err != nil {
		r = Record{ID: id}
		r.Unreadable = fmt.Errorf("the record of %s cannot be read: %w", r, err)
	}
	r.ID = id
	return r
}

// List reads every record, oldest first.
func (s Store) List() (list []Record, err error) {
	entries, err := os.ReadDir(s.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, e := range entries {
		r := s.Get(e.Name())
		if r.Unreadable != nil {
			// A record is written before its file and removed after it.
			if _, err := os.Stat(s.Path(r.ID)); err != nil {
				continue
			}
		}
		list = append(list, r)
	}
	slices.SortStableFunc(list, func(a, b Record) int { return a.Created.Compare(b.Created) })
	return list, nil
}

// Put returns when a record is on disk. The caller holds the lock.
func (s Store) Put(r Record) error {
	dir := filepath.Join(s.dir, r.ID)
	err := os.Mkdir(dir, 0o700)
	if err == nil {
		err = errors.Join(syncPath(s.dir), syncPath(filepath.Dir(s.dir)))
	}
	if err == nil || errors.Is(err, fs.ErrExist) {
		err = write(dir, r)
	}
	if err != nil {
		return fmt.Errorf("cannot store the record of %s: %w", r, err)
	}
	return nil
}

func write(dir string, r Record) error {
	r.Version = recordVersion
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return durable.Replace(filepath.Join(dir, recordFile), data)
}

// Update takes the lock, and changes a record unless change returns an error.
func (s Store) Update(id string, change func(*Record) error) error {
	unlock, err := s.Lock()
	if err != nil {
		return err
	}
	defer unlock()
	r := s.Get(id)
	if r.Unreadable != nil {
		return r.Unreadable
	}
	if err := change(&r); err != nil {
		return err
	}
	return s.Put(r)
}

// Remove deletes a disk. The caller holds the lock, or is the disk's writer.
func (s Store) Remove(id string) error {
	if err := os.Remove(s.Path(id)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.RemoveAll(filepath.Join(s.dir, id))
}

// Export copies a disk that nothing is writing to, and its record, into a new folder.
func (s Store) Export(id, dir string) error {
	r := s.Get(id)
	if err := cmp.Or(r.Unreadable, os.Mkdir(dir, 0o700)); err != nil {
		return err
	}
	if err := copySparse(s.Path(id), filepath.Join(dir, diskFile)); err != nil {
		return fmt.Errorf("cannot copy %s: %w", r, err)
	}
	return errors.Join(write(dir, r), syncPath(filepath.Dir(dir)))
}

// Exported reads the record in a folder that Export made, for a disk with a new id.
func Exported(dir, id string) Record { return read(dir, id) }

// Import gives a stored record the file from a folder that Export made.
func (s Store) Import(dir, id string) error {
	return copySparse(filepath.Join(dir, diskFile), s.Path(id))
}
