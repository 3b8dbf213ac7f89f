package node

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/hashicorp/go-hclog"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/base/lookup"
	"github.com/weirproject/weir/pkg/internal/base/store"
)

const (
	snapshotBucket = "snapshots"
	// MaxSnapshots bounds how many snapshots a node keeps.
	MaxSnapshots = 1000
)

// snapshot is a stored snapshot. It has a policy record of its own, which keeps the
// lineage's placeholders and budgets when every sandbox of it is gone.
type snapshot struct {
	About api.Snapshot `json:"about"`
	Shape shape        `json:"shape"`

	// inUse is held for reading while a sandbox starts from the snapshot.
	inUse      sync.RWMutex
	removed    bool
	unreadable error
}

// snapshotStore keeps the records and the folders of a node's snapshots.
type snapshotStore struct {
	bucket *store.Bucket
	root   string

	mu   sync.Mutex
	byID map[string]*snapshot
}

func loadSnapshots(bucket *store.Bucket, nodeDir string, log hclog.Logger) (*snapshotStore, error) {
	st := &snapshotStore{bucket: bucket, root: filepath.Join(nodeDir, "snapshots"), byID: map[string]*snapshot{}}
	return st, bucket.Each(func(id string, value []byte) error {
		s := &snapshot{}
		if err := json.Unmarshal(value, s); err != nil {
			// It keeps its files, and can be listed and removed.
			s = &snapshot{About: api.Snapshot{ID: id}, unreadable: fmt.Errorf("the record of snapshot %s: %w", id, err)}
			log.Error("a snapshot cannot be used", "error", s.unreadable)
		}
		st.byID[id] = s
		return nil
	})
}

func (st *snapshotStore) dir(id string) string { return filepath.Join(st.root, id) }

// check says why a snapshot of that name could not be added.
func (st *snapshotStore) check(who Caller, name string) error {
	st.mu.Lock()
	defer st.mu.Unlock()
	return st.checkLocked(who, name)
}

func (st *snapshotStore) checkLocked(who Caller, name string) error {
	if len(st.byID) >= MaxSnapshots {
		return errorf(ErrConflict, "there are %d snapshots already, which is the limit", MaxSnapshots)
	}
	own := 0
	for _, s := range st.byID {
		if s.About.Owner != who.Owner {
			continue
		}
		if own++; name != "" && s.About.Name == name {
			return errorf(ErrConflict, "there is a snapshot %q already", name)
		}
	}
	if limit := who.Allowance.MaxSnapshots; who.Developer() && own >= limit {
		return hint.With(errorf(ErrQuota, "you have %d snapshots already, and your limit is %d", own, limit), "delete one with `weir snapshot rm`")
	}
	return nil
}

func (st *snapshotStore) add(who Caller, s *snapshot) error {
	st.mu.Lock()
	defer st.mu.Unlock()
	if err := st.checkLocked(who, s.About.Name); err != nil {
		return err
	}
	if err := st.bucket.PutJSON(s.About.ID, s); err != nil {
		return err
	}
	st.byID[s.About.ID] = s
	return nil
}

// remove is called with s.inUse locked.
func (st *snapshotStore) remove(s *snapshot) error {
	// The files go first, so that this works on a full disk.
	if err := os.RemoveAll(st.dir(s.About.ID)); err != nil {
		return err
	}
	if err := st.bucket.Delete(s.About.ID); err != nil {
		return err
	}
	s.removed = true
	st.mu.Lock()
	defer st.mu.Unlock()
	delete(st.byID, s.About.ID)
	return nil
}

// find takes a name, an id or the start of one.
func (st *snapshotStore) find(owner, name string) (*snapshot, error) {
	st.mu.Lock()
	defer st.mu.Unlock()
	search := lookup.Search{Kind: "snapshot", Text: name}
	for id, s := range st.byID {
		if Sees(owner, s.About.Owner) {
			search.Add(id, nameFor(owner, s.About.Owner, s.About.Name))
		}
	}
	id, err := search.ID()
	if id == "" {
		return nil, cmp.Or(as(ErrInvalid, err), noSnapshot(name))
	}
	return st.byID[id], nil
}

func noSnapshot(name string) error {
	return hint.With(errorf(ErrNotFound, "there is no snapshot %q", name), "`weir snapshot ls` lists them")
}

func (st *snapshotStore) all() map[string]*snapshot {
	st.mu.Lock()
	defer st.mu.Unlock()
	return maps.Clone(st.byID)
}

func (st *snapshotStore) list(owner string) []api.Snapshot {
	list := []api.Snapshot{}
	for _, s := range st.all() {
		if Sees(owner, s.About.Owner) {
			list = append(list, s.About)
		}
	}
	slices.SortFunc(list, func(a, b api.Snapshot) int { return a.Created.Compare(b.Created) })
	return list
}
