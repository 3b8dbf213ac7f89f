package export

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/weirproject/weir/pkg/api"
)

func rewriting(edit func([]byte) []byte) func(string) error {
	return func(path string) error { return os.WriteFile(path, edit(must(os.ReadFile(path))), 0o600) }
}

var damages = map[string]func(path string) error{
	"halved":  rewriting(func(b []byte) []byte { return b[:len(b)/2] }),
	"emptied": rewriting(func([]byte) []byte { return nil }),
	"garbage": rewriting(func(b []byte) []byte { return bytes.Repeat([]byte("x 1\n"), len(b)/4) }),
	"missing": os.Remove,
}

var lineDamages = map[string]func(path string) error{
	"a letter changed": rewriting(func(b []byte) []byte { return bytes.Replace(b, []byte("/waits"), []byte("/waitz"), 1) }),
	"a line taken out": rewriting(func(b []byte) []byte {
		return bytes.Join(slices.Delete(bytes.SplitAfter(b, []byte("\n")), 30, 31), nil)
	}),
	"cut at a line's end": rewriting(func(b []byte) []byte { return b[:bytes.LastIndexByte(b[:len(b)/2], '\n')+1] }),
}

// backlog has delivered 10 events, and has 58 more in the first file of its spool.
func backlog(t *testing.T) (r *rig, status *atomic.Int32) {
	r, status = newRig(t), new(atomic.Int32)
	r.hec(status)
	r.record(10, "a", "/")
	r.until("delivery", func() bool { return r.set.sinks[0].sent.Load() == 10 })
	status.Store(hangUp)
	r.record(58, "a", "/waits")
	r.until("the spool", func() bool { fed, _ := r.set.sinks[0].spool.Load().progress(); return fed == 68 })
	_ = must(r.set.sinks[0].spool.Load().next(position{}))
	return r, status
}

func (r *rig) spoolFile(name string) string { return filepath.Join(r.dir, "spool", "s", name) }

func (r *rig) awaitRepair() {
	r.Helper()
	r.until("the repair", func() bool { return bytes.Contains(must(os.ReadFile(r.log.Path())), []byte("sink.repair")) })
}

// wantRepair waits for all of a backlog, unchanged, and for the record that names the file.
func (r *rig) wantRepair(path string) {
	r.Helper()
	r.record(1, "a", "/last")
	r.awaitAll(r.await(func(ev api.Event) bool { return ev.Path == "/last" }).Seq)
	if report := r.await(func(ev api.Event) bool { return ev.Action == "sink.repair" }); !strings.Contains(report.Detail, path) {
		r.Errorf("the report is %q", report.Detail)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, ev := range r.got {
		if ev.Action == "sink.gap" || ev.Seq > 10 && ev.Seq <= 68 && ev.Path != "/waits" {
			r.Errorf("the collector got %+v", ev)
		}
	}
}

func TestADamagedSpoolIsFilledFromTheFlowLog(t *testing.T) {
	for _, table := range []map[string]func(string) error{damages, lineDamages} {
		for name, damage := range table {
			for _, when := range []string{"stopped", "running"} {
				t.Run(name+" while "+when, func(t *testing.T) {
					r, status := backlog(t)
					if when == "stopped" {
						r.stop()
					}
					path := r.spoolFile("0000000000")
					must(0, damage(path))
					if when == "stopped" {
						if err := CheckSpool(filepath.Dir(path)); err == nil || !strings.Contains(err.Error(), path) {
							t.Errorf("the check says %v", err)
						}
						r.restart()
					}
					r.awaitRepair()
					status.Store(0)
					r.wantRepair(path)
				})
			}
		}
	}
}

func TestASpoolThatIsRemovedWholeIsFilledAgain(t *testing.T) {
	r, status := backlog(t)
	r.until("the removal", func() bool { return os.RemoveAll(filepath.Join(r.dir, "spool")) == nil })
	r.awaitRepair()
	status.Store(0)
	r.wantRepair(r.spoolFile("0000000000"))
}

func TestDamagedProgressIsRebuilt(t *testing.T) {
	for name, damage := range damages {
		t.Run(name, func(t *testing.T) {
			r, status := backlog(t)
			r.stop()
			path := r.spoolFile("progress.json")
			must(0, damage(path))
			r.restart()
			status.Store(0)
			r.wantRepair(path)
		})
	}
}

func TestWhatTheFlowLogHasLostTooIsReportedAsAGap(t *testing.T) {
	r, status := backlog(t)
	r.restart()
	r.record(5, "a", "/later")
	r.until("the spool", func() bool { fed, _ := r.set.sinks[0].spool.Load().progress(); return fed == 73 })
	r.stop()
	must(0, os.Remove(r.spoolFile("0000000000")))
	// As after a rotation, the log has only its end. The second file of the spool alone has 69 to 72.
	must(0, rewriting(func(b []byte) []byte { return bytes.SplitAfter(b, []byte("\n"))[72] })(filepath.Join(r.dir, "log")))
	r.restart()
	status.Store(0)
	if gap := r.await(func(ev api.Event) bool { return ev.Action == "sink.gap" }); gap.Count != 58 || !strings.Contains(gap.Detail, "from 11 to 68") {
		t.Errorf("the gap is %+v", gap)
	}
	r.await(func(ev api.Event) bool { return ev.Seq == 69 })
}

func TestASoundSpoolIsNotRepaired(t *testing.T) {
	r, status := backlog(t)
	r.stop()
	// A kill may tear the line after the last that was saved.
	must(0, rewriting(func(b []byte) []byte { return append(b, "69:0000"...) })(r.spoolFile("0000000000")))
	must(0, CheckSpool(r.spoolFile("")))
	r.restart()
	r.restart()
	status.Store(0)
	r.record(1, "a", "/last")
	if last := r.await(func(ev api.Event) bool { return ev.Path == "/last" }); last.Seq != 69 || len(r.got) != 69 {
		t.Errorf("%d events, of which the last is %d", len(r.got), last.Seq)
	}
}

func TestASpoolOfTheLastReleaseIsDelivered(t *testing.T) {
	r, status := backlog(t)
	r.stop()
	must(0, os.WriteFile(r.spoolFile("0000000000"), []byte(`68 a {"path":"/old","seq":68}`+"\n"), 0o600))
	must(0, os.WriteFile(r.spoolFile("progress.json"), []byte(`{"version":1,"fed":68,"delivered":{"segment":0,"offset":0},"dropped":{}}`), 0o600))
	must(0, CheckSpool(r.spoolFile("")))
	r.restart()
	status.Store(0)
	r.await(func(ev api.Event) bool { return ev.Path == "/old" })
}
