package store

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
)

const soundEntries = 200

// soundFile returns a state file of many pages, all of them within its high-water mark.
func soundFile(t *testing.T) []byte {
	db, err := OpenEphemeral(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	for i := range soundEntries {
		if err := db.Bucket("b").Put(fmt.Sprint(i), bytes.Repeat([]byte("v"), 200)); err != nil {
			t.Fatal(err)
		}
	}
	file, err := db.Copy()
	if err != nil {
		t.Fatal(err)
	}
	return file
}

func checkFile(t *testing.T, dir string, file []byte) (entries int, err error) {
	if err := os.WriteFile(Path(dir), file, 0o600); err != nil {
		t.Fatal(err)
	}
	err = Check(dir, func(string, string, []byte) { entries++ })
	if err != nil && (!errors.Is(err, ErrDamaged) || !strings.Contains(err.Error(), Path(dir))) {
		t.Errorf("the error does not name the damage: %v", err)
	}
	return entries, err
}

func TestAFileCutAnywhereIsNamed(t *testing.T) {
	file, dir := soundFile(t), t.TempDir()
	if n, err := checkFile(t, dir, file); n != soundEntries || err != nil {
		t.Fatalf("the control has %d entries: %v", n, err)
	}
	for size := 0; size < len(file); size += 1021 {
		if _, err := checkFile(t, dir, file[:size]); err == nil {
			t.Errorf("%d bytes of %d pass", size, len(file))
		}
	}
}

// A page that is free may be anything. Any other must be noticed, and neither may crash the process.
func TestARuinedPageIsNamedOrUnused(t *testing.T) {
	file, dir, size := soundFile(t), t.TempDir(), os.Getpagesize()
	noise := rand.NewChaCha8([32]byte{})
	for page := range len(file) / size {
		for _, ruin := range []func([]byte){func(b []byte) { clear(b) }, func(b []byte) { _, _ = noise.Read(b) }, func(b []byte) { _, _ = noise.Read(b[10:]) }} {
			ruined := bytes.Clone(file)
			ruin(ruined[page*size:][:size])
			if n, err := checkFile(t, dir, ruined); err == nil && (n != soundEntries || page < 2) {
				t.Errorf("without page %d, it passes with %d entries", page, n)
			}
		}
	}
}

func TestAFileThatIsCutWhileOpenGivesAnError(t *testing.T) {
	dir := t.TempDir()
	if _, err := checkFile(t, dir, soundFile(t)); err != nil {
		t.Fatal(err)
	}
	db := mustOpen(t, dir)
	if err := Check(dir, nil); !errors.Is(err, ErrLocked) {
		t.Errorf("a file in use: %v", err)
	}
	if err := os.Truncate(Path(dir), 2*int64(os.Getpagesize())); err != nil {
		t.Fatal(err)
	}
	written := db.Bucket("b").Put("7", nil)
	if _, read := db.Bucket("b").Get("7"); !errors.Is(written, ErrDamaged) || !errors.Is(read, ErrDamaged) {
		t.Errorf("a write gives %v, and a read %v", written, read)
	}
}
