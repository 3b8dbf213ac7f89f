package broker

import (
	"crypto/sha256"
	"slices"
	"sync"
)

// maxRemembered is how many cookies and tokens one jar holds. The oldest gives way.
const maxRemembered = 4096

type digest [16]byte

// A jar remembers which values came from where. It keeps only digests, since
// the values are live credentials.
type jar struct {
	mu    sync.RWMutex
	order []digest
	set   map[digest]bool
}

func digestOf(scope, value string) digest {
	sum := sha256.Sum256([]byte(scope + "\x00" + value))
	return digest(sum[:])
}

// add reports whether the value is new.
func (j *jar) add(scope, value string) bool { return j.insert(digestOf(scope, value)) }

func (j *jar) insert(d digest) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.set[d] {
		return false
	}
	if j.set == nil {
		j.set = map[digest]bool{}
	}
	if len(j.order) == maxRemembered {
		delete(j.set, j.order[0])
		j.order = j.order[1:]
	}
	j.set[d], j.order = true, append(j.order, d)
	return true
}

func (j *jar) has(scope, value string) bool {
	j.mu.RLock()
	defer j.mu.RUnlock()
	return len(j.set) > 0 && j.set[digestOf(scope, value)]
}

func (j *jar) dump() (out []byte) {
	j.mu.RLock()
	defer j.mu.RUnlock()
	for _, d := range j.order {
		out = append(out, d[:]...)
	}
	return out
}

func (j *jar) restore(dump []byte) {
	for d := range slices.Chunk(dump, len(digest{})) {
		if len(d) == len(digest{}) {
			j.insert(digest(d))
		}
	}
}
