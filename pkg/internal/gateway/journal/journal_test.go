package journal

import (
	"bytes"
	"errors"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func create(t testing.TB) (Dir, *os.File, string) {
	d := Dir(filepath.Join(t.TempDir(), "journal"))
	f, name, err := d.Create(7)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = f.Close() })
	return d, f, name
}

func TestWhatIsReadIsWhatWasNotReleased(t *testing.T) {
	_, f, _ := create(t)
	w, random, live := must(Map(f)), rand.New(rand.NewPCG(1, 2)), map[Intent][]byte{}
	free := w.Free()
	for i := range 2000 {
		text := bytes.Repeat([]byte{byte(i), byte(i >> 8), 1}, 1+random.IntN(700))
		live[must(w.Put(text))] = text
		if all := slices.Sorted(maps.Keys(live)); random.IntN(10) > 0 {
			gone := all[random.IntN(len(all))]
			w.Release(gone)
			delete(live, gone)
		}
	}
	w.Closing(slices.Min(slices.Collect(maps.Keys(live))), 40)
	w.SetLoose(3)
	got := must(Read(f, 50))
	slices.SortFunc(got.Intents, bytes.Compare)
	if !slices.EqualFunc(got.Intents, slices.SortedFunc(maps.Values(live), bytes.Compare), bytes.Equal) || got.After != 40 || got.Loose != 3 || got.Damaged != 0 || got.Resumed {
		t.Errorf("read %d of %d intents, after %d, %d loose, %d damaged", len(got.Intents), len(live), got.After, got.Loose, got.Damaged)
	}
	for intent := range live {
		w.Release(intent)
	}
	if again := must(Read(f, 90)); !again.Resumed || again.After != 50 || w.Free() != free {
		t.Errorf("a second recovery gets %+v, and %d of %d cells are free", again, w.Free(), free)
	}
}

func TestAFileSystemWithoutRoomIsAnError(t *testing.T) {
	_, f, _ := create(t)
	w := must(Map(f))
	must(w.Put(make([]byte, MaxIntent)))
	must(0, f.Truncate(128<<10)) // past it a write faults, as it does on a full tmpfs
	if _, err := w.Put(make([]byte, MaxIntent)); !errors.Is(err, ErrFull) {
		t.Errorf("got %v", err)
	}
}

func TestAJournalIsClaimedOnlyOnceNobodyHasIt(t *testing.T) {
	d, f, name := create(t)
	must(0, os.Symlink(name, string(d)+".8.link"))
	if _, err := Claim(name); !errors.Is(err, ErrInUse) || !maps.Equal(d.List(), map[string]int{name: 7}) {
		t.Errorf("got %v, and the list %v", err, d.List())
	}
	_ = f.Close()
	_ = must(Claim(name)).Close()
}

func FuzzRead(f *testing.F) {
	_, file, _ := create(f)
	must(must(Map(file)).Put(make([]byte, cellSize)))
	sound := make([]byte, 3*cellSize)
	must(file.ReadAt(sound, 0))
	f.Add(sound[len(magic):])
	loop := bytes.Clone(sound)
	order.PutUint64(loop[cellSize+atNext:], 1)
	f.Add(loop[len(magic):])
	f.Fuzz(func(t *testing.T, text []byte) {
		must(0, file.Truncate(0))
		must(file.WriteAt(append([]byte(magic), text...), 0))
		if got, _ := Read(file, 0); len(bytes.Join(got.Intents, nil)) > len(text)+cellSize*len(got.Intents) {
			t.Errorf("%d bytes give %d intents", len(text), len(got.Intents))
		}
	})
}
