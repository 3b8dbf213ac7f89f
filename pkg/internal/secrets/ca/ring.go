package ca

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/weirproject/weir/pkg/internal/base/durable"
)

const currentFile = "authority.pem"

func retiredFile(id string) string { return "retired-" + id + ".pem" }

// Open reads the current authority kept in dir, and makes one if there is none.
func Open(dir string) (*CA, error) {
	path := filepath.Join(dir, currentFile)
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		ca, err := New()
		if err == nil {
			// Of two processes that race here, both go on with the winner's.
			err = store(path, ca, durable.Create)
		}
		if err != nil && !errors.Is(err, fs.ErrExist) {
			return nil, fmt.Errorf("certificate authority: %w", err)
		}
	}
	return read(path)
}

func read(path string) (*CA, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("certificate authority: %w", err)
	}
	ca, err := parse(text)
	if err != nil {
		return nil, fmt.Errorf("the certificate authority %s cannot be used: %w", path, err)
	}
	return ca, nil
}

func store(path string, ca *CA, write func(string, []byte) error) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return write(path, ca.text)
}

// Ring holds the current authority, and the retired ones that somebody still
// trusts. It is safe for concurrent use.
type Ring struct {
	dir string
	// all has the current one first. A change, made under mu, replaces it.
	all atomic.Pointer[[]*CA]
	mu  sync.Mutex
}

// OpenRing reads the ring kept in dir or, with no dir, makes one in memory. Its
// current authority is own, or one of Weir's making if own is nil.
func OpenRing(dir string, own *CA) (*Ring, error) {
	current, err := own, error(nil)
	if dir != "" {
		current, err = Open(dir)
	} else if own == nil {
		current, err = New()
	}
	if err != nil {
		return nil, err
	}
	all := []*CA{current}
	entries, _ := os.ReadDir(dir) // Open has read from it, or there is none
	for _, e := range entries {
		// A crash within Rotate may have left the current one under both names.
		if retired, _ := filepath.Match(retiredFile("*"), e.Name()); retired && e.Name() != retiredFile(current.id) {
			ca, err := read(filepath.Join(dir, e.Name()))
			if err != nil {
				return nil, err
			}
			all = append(all, ca)
		}
	}
	r := &Ring{dir: dir}
	r.all.Store(&all)
	if own == nil && current.brought() || own != nil && !bytes.Equal(own.text, current.text) {
		err = r.Rotate(own)
	}
	return r, err
}

// All lists the authorities, the current one first.
func (r *Ring) All() []*CA { return *r.all.Load() }

// Current is the authority for new guests.
func (r *Ring) Current() *CA { return r.All()[0] }

// Find returns the authority with that id, or else the current one.
func (r *Ring) Find(id string) *CA {
	all := r.All()
	return all[max(0, slices.IndexFunc(all, func(ca *CA) bool { return ca.id == id }))]
}

// Rotate makes next the current authority, or a new one if next is nil. The one
// before is retired, unless next has the same root and so serves its guests too.
func (r *Ring) Rotate(next *CA) (err error) {
	if next == nil {
		if next, err = New(); err != nil {
			return err
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if old := r.Current(); r.dir != "" {
		if old.id != next.id {
			err = store(filepath.Join(r.dir, retiredFile(old.id)), old, durable.Replace)
		}
		if err == nil {
			err = store(filepath.Join(r.dir, currentFile), next, durable.Replace)
		}
		if err != nil {
			return fmt.Errorf("cannot store the certificate authority: %w", err)
		}
		_ = os.Remove(filepath.Join(r.dir, retiredFile(next.id))) // there only if its root has come back
	}
	others := slices.DeleteFunc(slices.Clone(r.All()), func(ca *CA) bool { return ca.id == next.id })
	r.all.Store(new(slices.Insert(others, 0, next)))
	return nil
}

// Prune deletes the keys of the retired authorities that nobody trusts.
func (r *Ring) Prune(trusted func(id string) bool) (err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	kept := []*CA{r.Current()}
	for _, ca := range r.All()[1:] {
		if trusted(ca.id) {
			kept = append(kept, ca)
		} else if r.dir != "" {
			err = errors.Join(err, os.RemoveAll(filepath.Join(r.dir, retiredFile(ca.id))))
		}
	}
	r.all.Store(&kept)
	return err
}
