package gateways

import (
	"fmt"
	"hash/maphash"
	"sync"

	"github.com/weirproject/weir/pkg/internal/base/store"
)

// What a gateway may keep in each of its buckets. A node's most sandboxes and
// snapshots need a small part of it.
const maxBucketBytes, maxBucketKeys, maxKey = 512 << 20, 1 << 16, 1 << 10

// boundedState keeps a gateway that has been taken over from filling the disk.
// A write that takes no more space than before always passes.
type boundedState struct {
	store.Backend
	bytes, keys int

	// writing orders the writes to one key, and lets those to others share a flush.
	writing [64]sync.Mutex
	seed    maphash.Seed

	mu      sync.Mutex
	buckets map[string]*bucketUse
}

type bucketUse struct {
	sizes map[string]int
	total int
}

func newBoundedState(b store.Backend) *boundedState {
	return &boundedState{Backend: b, bytes: maxBucketBytes, keys: maxBucketKeys, seed: maphash.MakeSeed(), buckets: map[string]*bucketUse{}}
}

func (s *boundedState) Put(bucket, key string, value []byte) error {
	if len(key) > maxKey {
		return fmt.Errorf("a key of the state is longer than %d bytes", maxKey)
	}
	writing := &s.writing[maphash.String(s.seed, key)%uint64(len(s.writing))]
	writing.Lock()
	defer writing.Unlock()
	size := 0
	if value != nil {
		size = len(key) + len(value)
	}
	old, err := s.reserve(bucket, key, size)
	if err != nil {
		return err
	}
	if err = s.Backend.Put(bucket, key, value); err != nil {
		size = old
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.buckets[bucket].set(key, size)
	return err
}

// reserve counts what a write adds, and returns the size that the key had.
func (s *boundedState) reserve(bucket, key string, size int) (old int, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	use := s.buckets[bucket]
	if use == nil {
		use = &bucketUse{sizes: map[string]int{}}
		err := store.In(s.Backend, bucket).Each(func(key string, value []byte) error {
			use.set(key, len(key)+len(value))
			return nil
		})
		if err != nil {
			return 0, err
		}
		s.buckets[bucket] = use
	}
	if old = use.sizes[key]; size <= old {
		return old, nil
	}
	if use.total+size-old > s.bytes || old == 0 && len(use.sizes) >= s.keys {
		return 0, fmt.Errorf("the gateway may keep at most %d entries and %d MiB in the state's bucket %q", s.keys, s.bytes>>20, bucket)
	}
	use.set(key, size)
	return old, nil
}

func (u *bucketUse) set(key string, size int) {
	u.total += size - u.sizes[key]
	if u.sizes[key] = size; size == 0 {
		delete(u.sizes, key)
	}
}
