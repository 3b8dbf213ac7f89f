package disk

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// claimed returns a store with one reserved disk, in which a guest has written a megabyte.
func claimed(t *testing.T) (Store, Record) {
	if os.Geteuid() != 0 {
		t.Skip("missing: root, who owns a released disk")
	}
	s := In(t.TempDir())
	r := Record{ID: "ws-1", Size: 64 << 20, Complete: true, Writer: Writer{Node: ".", Sandbox: "sb-1"}}
	unlock, err := s.Lock()
	must(t, err)
	defer unlock()
	must(t, s.Put(r), s.Format(t.Context(), r), s.Reserve(r.ID, 0))
	f, err := os.OpenFile(s.Path(r.ID), os.O_WRONLY, 0)
	must(t, err)
	_, err = f.WriteAt(bytes.Repeat([]byte("work"), 1<<18), 40<<20+100)
	must(t, err, f.Close())
	return s, r
}

func TestReleaseFreesOnlyWhatWasNeverWritten(t *testing.T) {
	s, r := claimed(t)
	before, err := os.ReadFile(s.Path(r.ID))
	must(t, err)
	if got := s.Allocated(r.ID); got < r.Size {
		t.Fatalf("%d of %d bytes are reserved", got, r.Size)
	}
	must(t, s.Label(r.ID, []string{"pii"}))
	_, err = s.Release(func(Writer) bool { return true }, []string{"late", "pii"})
	must(t, err)
	if got := s.Allocated(r.ID); got > 4<<20 {
		t.Errorf("it still takes %d bytes", got)
	}
	if after, _ := os.ReadFile(s.Path(r.ID)); !bytes.Equal(before, after) {
		t.Error("its content has changed")
	}
	if got := s.Get(r.ID); got.InUse() || got.Size != r.Size || !slices.Equal(got.Labels, []string{"late", "pii"}) {
		t.Errorf("its record is %+v", got)
	}
}

func TestALateReleaseLeavesTheNextWriterAlone(t *testing.T) {
	s, r := claimed(t)
	next := Writer{Node: "runs/1", Sandbox: "sb-2"}
	_, err := s.Release(func(Writer) bool {
		must(t, s.Update(r.ID, func(r *Record) error { r.Writer = next; return nil }))
		return true
	}, nil)
	must(t, err)
	if got := s.Get(r.ID).Writer; got != next || s.Allocated(r.ID) < r.Size {
		t.Errorf("its writer is %+v, with %d bytes reserved", got, s.Allocated(r.ID))
	}
}

func TestACopyIsSparseAndWhole(t *testing.T) {
	s, r := claimed(t)
	want, err := os.ReadFile(s.Path(r.ID))
	must(t, err)
	dir := filepath.Join(t.TempDir(), "saved")
	must(t, s.Export(r.ID, dir))
	twin := Exported(dir, "ws-2")
	must(t, twin.Unreadable, s.Put(twin), s.Import(dir, twin.ID))
	if got, _ := os.ReadFile(s.Path(twin.ID)); !bytes.Equal(got, want) || s.Allocated(twin.ID) > 4<<20 {
		t.Errorf("the copy has %d bytes, and takes %d", len(got), s.Allocated(twin.ID))
	}
}

func TestARecordOfAnotherVersionIsLeftAlone(t *testing.T) {
	s, r := claimed(t)
	must(t, os.WriteFile(filepath.Join(s.dir, r.ID, recordFile), []byte(`{"version": 2, "writer": {"sandbox": "sb-1"}}`), 0o600))
	_, err := s.Release(func(Writer) bool { return true }, nil)
	must(t, err)
	list, err := s.List()
	must(t, err)
	if len(list) != 1 || list[0].Unreadable == nil || !strings.Contains(list[0].Unreadable.Error(), "version 2") {
		t.Errorf("the list is %+v", list)
	}
	if s.Label(r.ID, []string{"pii"}) == nil {
		t.Error("a label that could not be stored was no error")
	}
}
