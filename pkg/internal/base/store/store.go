// Package store keeps what a node must remember across a restart, in one
// file of named buckets. A write that has returned is on disk. The package
// must not know what the values mean.
package store

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/weirproject/weir/pkg/internal/base/hint"
)

// FileName is the file's name in the state folder.
const FileName = "state.db"

// Version is the layout of the file. A newer file is refused, not guessed at.
const Version = 1

const (
	metaBucket = "meta"
	versionKey = "version"
	// lockWait covers the exit of a process that was killed a moment ago.
	lockWait = 2 * time.Second
)

// ErrLocked means that another process has the state open.
var ErrLocked = errors.New("another Weir is using it")

// DB is a node's state. It is safe for concurrent use.
type DB struct {
	bolt *bolt.DB
	path string
	// damage is set once a transaction has met some.
	damage atomic.Pointer[error]

	mu      sync.Mutex
	pending *batch // writes that wait for the commit in progress

	commit sync.Mutex
}

// batch is a group of writes that share one flush to disk.
type batch struct {
	writes []write
	done   chan struct{}
	err    error
}

// write stores a value, or deletes its key when the value is nil.
type write struct {
	bucket, key string
	value       []byte
}

// Exists reports whether a node has kept state in dir.
func Exists(dir string) bool {
	_, err := os.Stat(Path(dir))
	return err == nil
}

// Open opens the state in dir, and makes both if need be. It takes an empty file
// for a new one: Check tells them apart.
func Open(dir string) (*DB, error) { return open(dir, false) }

// OpenEphemeral is Open for state that nothing will read after a crash of the
// host. It does not wait for the disk.
func OpenEphemeral(dir string) (*DB, error) { return open(dir, true) }

func open(dir string, ephemeral bool) (*DB, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("state directory: %w", err)
	}
	path := Path(dir)
	b, err := openBolt(path, bolt.Options{Timeout: lockWait, NoSync: ephemeral, NoGrowSync: ephemeral})
	if err != nil {
		return nil, err
	}
	db := &DB{bolt: b, path: path}
	err = db.run(b.Update, func(tx *bolt.Tx) error {
		meta, err := tx.CreateBucketIfNotExists([]byte(metaBucket))
		if err != nil {
			return err
		}
		if got := meta.Get([]byte(versionKey)); got != nil {
			return knownVersion(path, got)
		}
		return meta.Put([]byte(versionKey), []byte(strconv.Itoa(Version)))
	})
	if err != nil {
		return nil, errors.Join(fmt.Errorf("cannot use the state: %w", err), db.Close())
	}
	return db, nil
}

func knownVersion(path string, got []byte) error {
	if string(got) == strconv.Itoa(Version) {
		return nil
	}
	return hint.With(fmt.Errorf("%s has version %.20q, and this Weir reads version %d", path, got, Version), "run the Weir that wrote it")
}

// Close releases the file. One that has turned out damaged is held until the process ends.
func (db *DB) Close() error {
	if db.damage.Load() != nil {
		return nil
	}
	return db.bolt.Close()
}

// apply returns when the writes are on disk. Writers that arrive during a
// commit share the next one, so a lone writer never waits, and many
// pay for one flush.
func (db *DB) apply(writes ...write) error {
	for _, w := range writes {
		// Checked here, since one bad write would fail its whole batch.
		if w.key == "" || len(w.key) > bolt.MaxKeySize {
			return fmt.Errorf("state: a key in %s has %d bytes", w.bucket, len(w.key))
		}
	}
	db.mu.Lock()
	b, first := db.pending, db.pending == nil
	if first {
		b = &batch{done: make(chan struct{})}
		db.pending = b
	}
	b.writes = append(b.writes, writes...)
	db.mu.Unlock()

	if first {
		db.commit.Lock()
		db.mu.Lock()
		db.pending = nil
		db.mu.Unlock()
		b.err = db.run(db.bolt.Update, b.store)
		db.commit.Unlock()
		close(b.done)
	}
	<-b.done
	if b.err != nil {
		return fmt.Errorf("cannot write the state: %w", b.err)
	}
	return nil
}

func (b *batch) store(tx *bolt.Tx) error {
	for _, w := range b.writes {
		bucket, err := tx.CreateBucketIfNotExists([]byte(w.bucket))
		if err != nil {
			return err
		}
		if w.value == nil {
			err = bucket.Delete([]byte(w.key))
		} else {
			err = bucket.Put([]byte(w.key), w.value)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Backend holds buckets: a DB, or another process that has one. Its methods are
// those of a Bucket, and Put with a nil value deletes.
type Backend interface {
	Get(bucket, key string) ([]byte, error)
	Put(bucket, key string, value []byte) error
	Keys(bucket string) ([]string, error)
}

// Get implements Backend.
func (db *DB) Get(bucket, key string) (value []byte, err error) {
	err = db.run(db.bolt.View, func(tx *bolt.Tx) error {
		if b := tx.Bucket([]byte(bucket)); b != nil {
			value = bytes.Clone(b.Get([]byte(key)))
		}
		return nil
	})
	return value, err
}

// Put implements Backend.
func (db *DB) Put(bucket, key string, value []byte) error { return db.apply(write{bucket, key, value}) }

// Keys implements Backend.
func (db *DB) Keys(bucket string) (keys []string, err error) {
	err = db.run(db.bolt.View, func(tx *bolt.Tx) error {
		b := tx.Bucket([]byte(bucket))
		if b == nil {
			return nil
		}
		return b.ForEach(func(key, _ []byte) error {
			keys = append(keys, string(key))
			return nil
		})
	})
	return keys, err
}

// Bucket is one named set of keys and values.
type Bucket struct {
	from Backend
	name string
}

// In returns one of a backend's buckets.
func In(from Backend, name string) *Bucket { return &Bucket{from, name} }

// Bucket returns the named bucket, which exists from its first write.
func (db *DB) Bucket(name string) *Bucket { return &Bucket{db, name} }

// Get returns a copy of key's value, or nil if there is none.
func (b *Bucket) Get(key string) ([]byte, error) { return b.from.Get(b.name, key) }

// Put returns when the value is on disk. Concurrent writes share one flush.
func (b *Bucket) Put(key string, value []byte) error {
	if value == nil {
		value = []byte{}
	}
	return b.from.Put(b.name, key, value)
}

// Delete removes the key. A missing key is no error.
func (b *Bucket) Delete(key string) error { return b.from.Put(b.name, key, nil) }

// Each calls fn for every entry in key order, until fn returns an error. Fn may write.
func (b *Bucket) Each(fn func(key string, value []byte) error) error {
	keys, err := b.from.Keys(b.name)
	if err != nil {
		return err
	}
	for _, key := range keys {
		value, err := b.Get(key)
		if err == nil && value != nil {
			err = fn(key, value)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// GetJSON decodes key's value into v, and reports whether there was one.
func (b *Bucket) GetJSON(key string, v any) (bool, error) {
	value, err := b.Get(key)
	if value == nil || err != nil {
		return false, err
	}
	if err := json.Unmarshal(value, v); err != nil {
		return false, fmt.Errorf("state: %s/%s: %w", b.name, key, err)
	}
	return true, nil
}

// PutJSON is Put for v's JSON form.
func (b *Bucket) PutJSON(key string, v any) error {
	value, err := json.Marshal(v)
	if err != nil {
		return err
	}
	return b.Put(key, value)
}
