package flowlog

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"unicode"

	"github.com/weirproject/weir/pkg/api"
)

var sample = api.Event{
	Sandbox: "sb-1", Policy: "billing", Tags: map[string]string{"team": "a"}, Kind: api.KindHTTP, Verdict: api.VerdictAllow,
	Rule: "charges", RuleAt: "rules.hcl:3", DstHost: "api.example.com", DstPort: 443, Method: "GET", Path: "/v1/charges", Status: 200, DurationMS: 1.5,
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// write opens the log, records n events and closes it.
func write(t *testing.T, path string, n int, o Options) {
	t.Helper()
	l := must(Open(path, o))
	for i := range n {
		l.Record(&sample)
		if i%10 == 0 && o.MaxSize > 0 {
			_ = l.Sync()
		}
	}
	if err := l.Close(); err != nil {
		t.Error(err)
	}
}

func wantChain(t *testing.T, path string, first, last uint64) {
	t.Helper()
	p, err := Verify(Files(path), "", nil)
	if err != nil || p.First != first || p.Last != last || p.Torn {
		t.Fatalf("chain runs from %d to %d, torn %v, error %v; want %d to %d", p.First, p.Last, p.Torn, err, first, last)
	}
}

func TestSeqGoesOnAfterACrashAtAnyByte(t *testing.T) {
	path := filepath.Join(t.TempDir(), "log")
	write(t, path, 2, Options{})
	whole := must(os.ReadFile(path))
	end := bytes.IndexByte(whole, '\n')
	for _, cut := range []int{0, 1, 40, end - 1, end, end + 1, end + 30, len(whole) - 2, len(whole) - 1, len(whole)} {
		_ = os.WriteFile(path, whole[:cut], 0o600)
		write(t, path, 1, Options{})
		wantChain(t, path, 1, uint64(bytes.Count(whole[:min(cut+1, len(whole))], []byte("\n")))+1)
	}
}

func TestAnotherKindOfFileIsLeftAlone(t *testing.T) {
	for _, text := range []string{"notes", "notes\n", `{"a":1}`, "{\"a\":1}\n"} {
		path := filepath.Join(t.TempDir(), "log")
		_ = os.WriteFile(path, []byte(text), 0o600)
		if _, err := Open(path, Options{}); err == nil || string(must(os.ReadFile(path))) != text {
			t.Errorf("%q: error %v, file %q", text, err, must(os.ReadFile(path)))
		}
	}
}

func TestWritersShareAFileThroughRotations(t *testing.T) {
	path := filepath.Join(t.TempDir(), "log")
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var wg sync.WaitGroup
	for range 3 {
		wg.Go(func() { write(t, path, 100, Options{MaxSize: 10 << 10, Keep: 100}) })
	}
	var seen uint64
	err := Read(ctx, path, 0, true, func(seq uint64, _ []byte) error {
		if seen++; seq != seen || seq == 300 {
			return io.EOF
		}
		return nil
	})
	wg.Wait()
	if !errors.Is(err, io.EOF) || seen != 300 || len(Files(path)) < 3 {
		t.Errorf("followed %d records through %d files: %v", seen, len(Files(path)), err)
	}
	wantChain(t, path, 1, 300)
}

func TestOldFilesGoAndTheRestVerifies(t *testing.T) {
	path := filepath.Join(t.TempDir(), "log")
	write(t, path, 100, Options{MaxSize: 1, Keep: 2})
	if p, err := Verify(Files(path), "", nil); err != nil || len(Files(path)) != 3 || p.First == 1 || p.Last != 100 {
		t.Errorf("%v: %d to %d, %v", Files(path), p.First, p.Last, err)
	}
}

func TestVerifyFindsChanges(t *testing.T) {
	path := filepath.Join(t.TempDir(), "log")
	write(t, path, 4, Options{})
	l := slices.Collect(strings.Lines(string(must(os.ReadFile(path)))))
	for want, text := range map[string]string{
		":1: record 1 is missing":        l[1] + l[2],
		":2: records 2 to 3 are missing": l[0] + l[3],
		":3: record 2 comes after":       l[0] + l[1] + l[1],
		":2: record 2 does not match":    l[0] + strings.Replace(l[1], "allow", "deny", 1),
		":2: this line is not":           l[0] + "{}\n" + l[1],
	} {
		_ = os.WriteFile(path, []byte(text), 0o600)
		if _, err := Verify([]string{path}, "", nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestAnExpectedRecordShowsALogCutShort(t *testing.T) {
	path := filepath.Join(t.TempDir(), "log")
	write(t, path, 2, Options{})
	short := must(os.ReadFile(path))
	write(t, path, 1, Options{})
	expect := "3:" + must(Verify(Files(path), "", nil)).Hash
	must(Verify(Files(path), expect, nil))
	_ = os.WriteFile(path, short, 0o600)
	if _, err := Verify(Files(path), expect, nil); err == nil {
		t.Error("the missing end went unnoticed")
	}
}

func TestAFullDiskIsReported(t *testing.T) {
	told := make(chan error, 1)
	l := must(Open("/dev/full", Options{Failed: func(err error) { told <- err }}))
	l.Record(&sample)
	if l.Sync() == nil || <-told == nil || l.Err() == nil || l.Close() == nil {
		t.Error("a failed write went unreported")
	}
}

func TestEveryFieldSurvives(t *testing.T) {
	in := api.Event{Time: time.Date(2026, 1, 2, 3, 4, 5, 6000, time.UTC), Tags: map[string]string{"b": "1", "a": "2"}}
	for _, v := range reflect.ValueOf(&in).Elem().Fields() {
		switch {
		case v.Kind() == reflect.String:
			v.SetString("é\"\n\U000e0001")
		case v.Kind() == reflect.Bool:
			v.SetBool(true)
		case v.CanInt() || v.CanUint() || v.CanFloat():
			v.Set(reflect.ValueOf(7).Convert(v.Type()))
		case v.Type() == reflect.TypeFor[[]string]():
			v.Set(reflect.ValueOf([]string{"x", "y"}))
		}
	}
	var out api.Event
	if err := json.Unmarshal(AppendJSON(nil, &in), &out); err != nil || !reflect.DeepEqual(in, out) {
		t.Errorf("%v\n got %+v\nwant %+v", err, out, in)
	}
}

func FuzzGuestTextStaysText(f *testing.F) {
	f.Add("\x1b[2J\u009b\u202e\x7f\xff\",\"seq\":9,\"hash\":\"\n")
	f.Fuzz(func(t *testing.T, text string) {
		_, _ = unseal([]byte(text))
		var link Link
		line := link.seal(nil, appendOpen(nil, &api.Event{Path: text}), true)
		line = line[:len(line)-1]
		var ev api.Event
		if err := json.Unmarshal(line, &ev); err != nil || ev.Seq != 1 || len(text) <= MaxText && ev.Path != string([]rune(text)) {
			t.Fatalf("%v: %s", err, line)
		}
		if s, ok := unseal(line); !ok || s.Link != link || bytes.ContainsFunc(line, func(r rune) bool { return !unicode.IsPrint(r) }) {
			t.Fatalf("%q", line)
		}
	})
}

// A revocation returns only once it is logged, so a pause here would delay it.
func TestSyncDoesNotWaitForRecordsToGather(t *testing.T) {
	path := filepath.Join(t.TempDir(), "flows.jsonl")
	synctest.Test(t, func(t *testing.T) {
		l, began := must(Open(path, Options{})), time.Now()
		defer l.Close()
		for n := range uint64(3) {
			l.Record(&sample)
			synctest.Wait()
			if err := l.Sync(); err != nil || time.Since(began) > 0 {
				t.Fatalf("Sync returned %v after %v", err, time.Since(began))
			}
			wantChain(t, path, 1, n+1)
		}
	})
}

// BenchmarkRecord sets a whole record, hashed and written, beside encoding/json alone.
func BenchmarkRecord(b *testing.B) {
	b.Run("log", func(b *testing.B) {
		l := must(Open(os.DevNull, Options{}))
		defer l.Close()
		b.ReportAllocs()
		for b.Loop() {
			l.Record(&sample)
		}
	})
	b.Run("json.Marshal", func(b *testing.B) {
		for b.Loop() {
			_, _ = json.Marshal(&sample)
		}
	})
}
