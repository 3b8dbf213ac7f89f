package process

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/flowid"
	"github.com/weirproject/weir/pkg/internal/base/rpc"
	"github.com/weirproject/weir/pkg/internal/gateway/enforce"
	"github.com/weirproject/weir/pkg/internal/gateway/journal"
	"github.com/weirproject/weir/pkg/internal/gateway/link"
)

// fakeLog takes every batch, and writes none while it is failing.
type fakeLog struct{ failing atomic.Bool }

func (*fakeLog) offer([]byte) bool { return true }
func (*fakeLog) send([]byte)       {}

func (l *fakeLog) written() (uint64, error) {
	if l.failing.Load() {
		return 0, errors.New("the disk is full")
	}
	return 1, nil
}

// journaled returns a recorder, and what counts the intents in its journal.
func journaled(t testing.TB, log logLink) (*recorder, func() int) {
	f, name, err := journal.Dir(filepath.Join(t.TempDir(), "journal")).Create(1)
	r := newRecorder(log)
	if err == nil {
		err = errors.Join(f.Truncate(16<<20), r.open(link.Setup{Attached: rpc.Attached{Files: []*os.File{f}}}))
	}
	if err != nil {
		t.Fatal(err)
	}
	return r, func() int {
		f, _ := os.OpenFile(name, os.O_RDWR, 0)
		defer f.Close()
		remains, err := journal.Read(f, 0)
		if err != nil {
			t.Fatal(err)
		}
		return len(remains.Intents)
	}
}

func TestAnIntentStaysUntilItsRecordIsWritten(t *testing.T) {
	log := &fakeLog{}
	r, intents := journaled(t, log)
	ev := &api.Event{ID: "a", Sandbox: "sb"}
	if err := errors.Join(r.Intend(t.Context(), ev), r.Intend(t.Context(), ev)); err != nil {
		t.Fatal(err)
	}
	log.failing.Store(true)
	r.Conclude(ev)
	if r.settle(); intents() != 1 {
		t.Errorf("%d intents while the log fails", intents())
	}
	log.failing.Store(false)
	r.mu.Lock()
	for r.backlog > 0 {
		_ = r.await(t.Context())
	}
	r.mu.Unlock()
	if intents() != 0 || len(r.shares) != 0 {
		t.Errorf("%d intents and %d shares are left", intents(), len(r.shares))
	}
}

func TestNoSandboxTakesAnothersRoom(t *testing.T) {
	log := &fakeLog{}
	log.failing.Store(true)
	defer log.failing.Store(false)
	r, _ := journaled(t, log)
	long := strings.Repeat("x", 8000)
	for i := range 5 {
		var err error
		for err == nil {
			err = r.Intend(t.Context(), &api.Event{ID: flowid.New(), Sandbox: fmt.Sprint("open-", i), Path: long})
		}
		if !errors.Is(err, errJournalFull) {
			t.Fatal(err)
		}
	}
	for i := range 50 {
		for sandbox := fmt.Sprint("refused-", i); !r.Backlogged(sandbox); {
			r.Record(&api.Event{Sandbox: sandbox, Path: long})
		}
	}
	if r.settle(); r.backlog > nodeBacklog+50*(leastBacklog+len(long)) {
		t.Errorf("%d bytes wait", r.backlog)
	}
	if err := r.Intend(t.Context(), &api.Event{ID: "a", Sandbox: "refused-0"}); !errors.Is(err, enforce.ErrUnlogged) {
		t.Errorf("a backlogged sandbox gets %v", err)
	}
	if err := r.Intend(t.Context(), &api.Event{ID: "b", Sandbox: "quiet", Path: long}); err != nil || r.Backlogged("quiet") {
		t.Errorf("its neighbour gets %v", err)
	}
}

// orderedLog notes what it is given: b for a batch, and c for control records.
type orderedLog struct {
	fakeLog
	got string
}

func (l *orderedLog) offer([]byte) bool { l.got += "b"; return true }
func (l *orderedLog) send([]byte)       { l.got += "c" }

func TestAControlRecordOvertakesABacklog(t *testing.T) {
	log := &orderedLog{}
	r := newRecorder(log)
	r.timer = time.NewTimer(time.Hour) // as if a round were under way
	for len(r.batches) < 4 {
		r.Record(&api.Event{Sandbox: "sb", Path: strings.Repeat("x", 1000)})
	}
	r.Record(&api.Event{Kind: api.KindControl})
	if r.deliver(); log.got != "bc" {
		t.Errorf("for a control record, the log got %q", log.got)
	}
	if r.Flush(); log.got != "bcbbb" {
		t.Errorf("after a flush, the log has got %q", log.got)
	}
}

// BenchmarkIntent sets a flow's intent and closing record beside the record alone.
func BenchmarkIntent(b *testing.B) {
	ev := &api.Event{
		ID: flowid.New(), ConnID: flowid.New(), Sandbox: "sb-0123456789ab", Policy: "agent", Kind: api.KindHTTP, Verdict: api.VerdictAllow,
		Rule: "api", RuleAt: "rules.hcl:3", RulesHash: "0123456789abcdef", Protocol: "https", SrcIP: "198.19.0.2", SrcPort: 40000,
		DstHost: "api.example.com", DstPort: 443, Method: "GET", Path: "/v1/items", Credentials: []string{"api"},
	}
	for _, intend := range []bool{false, true} {
		b.Run(fmt.Sprint("intent=", intend), func(b *testing.B) {
			r, _ := journaled(b, &fakeLog{})
			b.ReportAllocs()
			for b.Loop() {
				if intend {
					_ = r.Intend(b.Context(), ev)
				}
				r.Conclude(ev)
			}
		})
	}
}
