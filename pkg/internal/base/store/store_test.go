package store

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
)

func mustOpen(t *testing.T, dir string) *DB {
	t.Helper()
	db, err := Open(dir)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = db.Close() })
	return db
}

func TestRacingWritesSurviveReopening(t *testing.T) {
	dir := t.TempDir()
	db := mustOpen(t, dir)
	var wg sync.WaitGroup
	for i := range 100 {
		wg.Go(func() {
			b, key := db.Bucket("b"), fmt.Sprint(i)
			if err := b.PutJSON(key, i); err != nil {
				t.Error(err)
			}
			var got int
			if ok, err := b.GetJSON(key, &got); !ok || err != nil || got != i {
				t.Errorf("after Put(%d): %d, %v, %v", i, got, ok, err)
			}
			if b.Put("", nil) == nil {
				t.Error("an empty key was accepted")
			}
		})
	}
	wg.Wait()
	_ = db.Close()

	b, seen := mustOpen(t, dir).Bucket("b"), 0
	err := b.Each(func(key string, _ []byte) error { seen++; return b.Delete(key) })
	if err != nil || seen != 100 {
		t.Fatalf("saw %d entries, %v", seen, err)
	}
	if v, err := b.Get("7"); v != nil || err != nil {
		t.Errorf("a deleted key gives %q, %v", v, err)
	}
}

func TestOneProcessAtATime(t *testing.T) {
	dir := t.TempDir()
	mustOpen(t, dir)
	if _, err := Open(dir); !errors.Is(err, ErrLocked) {
		t.Errorf("second Open: %v", err)
	}
}

func TestOtherVersionIsRefused(t *testing.T) {
	dir := t.TempDir()
	db := mustOpen(t, dir)
	if err := db.Bucket(metaBucket).Put(versionKey, []byte("99")); err != nil {
		t.Fatal(err)
	}
	_ = db.Close()
	if _, err := Open(dir); err == nil || !strings.Contains(err.Error(), `version "99"`) {
		t.Errorf("Open: %v", err)
	}
}
