package diskcache

import (
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

func TestFillWritesOnce(t *testing.T) {
	path := t.TempDir() + "/entry"
	var writes atomic.Int32
	var callers sync.WaitGroup
	for range 8 {
		callers.Go(func() {
			err := Fill(t.Context(), path, func(draft string) error {
				writes.Add(1)
				return os.WriteFile(draft, []byte("whole"), 0o600)
			})
			if text, _ := os.ReadFile(path); err != nil || string(text) != "whole" {
				t.Errorf("got %q, %v", text, err)
			}
		})
	}
	if callers.Wait(); writes.Load() != 1 {
		t.Errorf("it was written %d times", writes.Load())
	}
}

func TestFillLeavesOnlyWhatIsWholeAndUsed(t *testing.T) {
	dir, broken := t.TempDir(), errors.New("broken")
	for name, age := range map[string]time.Duration{"recent": time.Hour, "old": Unused + time.Hour, "killed" + Draft: 0} {
		if err := errors.Join(os.WriteFile(dir+"/"+name, nil, 0o600), os.Chtimes(dir+"/"+name, time.Time{}, time.Now().Add(-age))); err != nil {
			t.Fatal(err)
		}
	}
	err := Fill(t.Context(), dir+"/new", func(draft string) error { return errors.Join(os.WriteFile(draft, nil, 0o600), broken) })
	if left, _ := os.ReadDir(dir); !errors.Is(err, broken) || len(left) != 1 || left[0].Name() != "recent" {
		t.Errorf("got %v, and %v are left", err, left)
	}
}
