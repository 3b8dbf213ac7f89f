package flowlog

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func wantGaps(t *testing.T, path string, details ...string) {
	t.Helper()
	p := must(Verify(Files(path), "", nil))
	if p.GapCount != len(details) {
		t.Fatalf("the gaps are %+v, want %q", p.Gaps, details)
	}
	for i, gap := range p.Gaps {
		if !strings.Contains(gap.Detail, details[i]) {
			t.Errorf("got %+v, want %q", gap, details[i])
		}
	}
}

func TestTheNextOpenRecordsWhatWasNeverWritten(t *testing.T) {
	dir := t.TempDir()
	path, o := filepath.Join(dir, "log"), Options{Tally: filepath.Join(dir, "tally"), Unaccounted: true}
	write(t, path, 1, o)
	write(t, path, 1, o)
	wantGaps(t, path)
	full := must(Open("/dev/full", o))
	full.Record(&sample)
	full.Record(&sample)
	_ = full.Close()
	write(t, path, 0, o)
	write(t, path, 0, o)
	if wantGaps(t, path, "could not be written"); must(Verify(Files(path), "", nil)).Gaps[0].Count != 2 {
		t.Error("the gap is not of two records")
	}

	crashed := must(Open(path, o))
	defer crashed.Close()
	write(t, path, 0, o)
	wantGaps(t, path, "could not be written", "the host went down")
}

func TestAFailedSyncIsReportedAndRecorded(t *testing.T) {
	path := filepath.Join(t.TempDir(), "log")
	l := &Log{writer: writer{file: file{path: path, syncErr: os.ErrInvalid}}}
	l.Record(&sample)
	if first, second := l.flush(true), l.flush(true); first.vital == nil || second.vital == nil || l.Err() == nil {
		t.Error("a caller was told that its record is on disk")
	}
	_ = l.file.f.Close()
	wantGaps(t, path, "a sync failed, so records 1 to 1")
}

func TestReadFindsAnyRecordInALongFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "log")
	const records = 2000
	write(t, path, records, Options{})
	for after := uint64(0); after <= records; after += 125 {
		next := after + 1
		must(0, Read(t.Context(), path, after, false, func(seq uint64, _ []byte) error {
			if seq == next {
				next++
			}
			return nil
		}))
		if next != records+1 {
			t.Errorf("after %d, record %d is left out", after, next)
		}
	}
}
