package gateways

import (
	"fmt"
	"testing"

	"github.com/weirproject/weir/pkg/internal/base/store"
)

func TestAGatewayCannotFillTheState(t *testing.T) {
	db, err := store.OpenEphemeral(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	if err := db.Put("b", "old", make([]byte, 600)); err != nil {
		t.Fatal(err)
	}
	s := newBoundedState(db)
	s.bytes, s.keys = 1000, 3
	for i, step := range []struct {
		bucket, key string
		size        int // or -1 to delete
		passes      bool
	}{
		{"b", "new", 600, false}, {"other", "new", 600, true}, {"b", "new", 300, true}, {"b", "new", 500, false},
		{"b", "old", -1, true}, {"b", "new", 900, true}, {"b", "x", 0, true}, {"b", "y", 0, true}, {"b", "z", 0, false},
		{"b", "new", 10, true}, {"other", fmt.Sprintf("%*d", maxKey+1, 0), 0, false},
	} {
		var value []byte
		if step.size >= 0 {
			value = make([]byte, step.size)
		}
		before, _ := db.Get(step.bucket, step.key)
		err := s.Put(step.bucket, step.key, value)
		if !step.passes {
			value = before
		}
		if stored, _ := db.Get(step.bucket, step.key); (err == nil) != step.passes || len(stored) != len(value) {
			t.Errorf("step %d left %d bytes: %v", i, len(stored), err)
		}
	}
}
