package export

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	gosyslog "github.com/leodido/go-syslog/v4"
	"github.com/leodido/go-syslog/v4/nontransparent"
	"github.com/leodido/go-syslog/v4/octetcounting"
	"github.com/leodido/go-syslog/v4/rfc5424"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/audit/flowlog"
	"github.com/weirproject/weir/pkg/internal/base/hclfile"
	"github.com/weirproject/weir/pkg/internal/dev/isolate"
)

func TestMain(m *testing.M) { isolate.Main(m) }

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func decode(dir, text string) ([]*Config, error) {
	var source hclfile.Source
	r := source.Parse(filepath.Join(dir, "weir.hcl"), []byte(text))
	configs := Decode(r)
	r.Close()
	return configs, source.Err()
}

// rig is a log with one sink, and what its collector has got.
type rig struct {
	*testing.T
	dir, settings string
	log           *flowlog.Log
	set           *Set

	mu  sync.Mutex
	got []api.Event
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	r := &rig{T: t, dir: t.TempDir()}
	_ = os.WriteFile(filepath.Join(r.dir, "token"), []byte("t0ken-value"), 0o600)
	t.Cleanup(r.stop)
	return r
}

func (r *rig) start(typ string, lines ...string) {
	r.settings = fmt.Sprintf("sink %q \"s\" {\n%s\n}", typ, strings.Join(lines, "\n"))
	r.restart()
}

func (r *rig) restart() {
	r.stop()
	r.log = must(flowlog.Open(filepath.Join(r.dir, "log"), flowlog.Options{Node: "n"}))
	r.set = must(Start(r.Context(), must(decode(r.dir, r.settings)), r.log, filepath.Join(r.dir, "spool"), hclog.NewNullLogger()))
}

func (r *rig) stop() {
	r.set.Close()
	_ = r.log.Close()
	r.set, r.log = nil, nil
}

func (r *rig) record(n int, sandbox, path string) {
	for range n {
		r.log.Record(&api.Event{Kind: api.KindHTTP, Verdict: api.VerdictAllow, Sandbox: sandbox, Path: path})
	}
}

func (r *rig) take(record []byte) {
	var ev api.Event
	if err := json.Unmarshal(record, &ev); err != nil {
		r.Errorf("%v: %s", err, record)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.got = append(r.got, ev)
}

func (r *rig) until(what string, done func() bool) {
	r.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.Fatal("waited in vain for " + what)
		}
	}
}

func (r *rig) await(like func(api.Event) bool) (found api.Event) {
	r.Helper()
	r.until("an event", func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		i := slices.IndexFunc(r.got, like)
		if i >= 0 {
			found = r.got[i]
		}
		return i >= 0
	})
	return found
}

// awaitAll waits for a seq, and checks that none before it was skipped.
func (r *rig) awaitAll(last uint64) {
	r.Helper()
	r.await(func(ev api.Event) bool { return ev.Seq == last })
	r.mu.Lock()
	defer r.mu.Unlock()
	var high uint64
	for _, ev := range r.got {
		if ev.Seq > high+1 {
			r.Fatalf("seq %d came after %d", ev.Seq, high)
		}
		high = max(high, ev.Seq)
	}
}

// hangUp stands for a collector that is down. A refusal would add a record of its own to the log.
const hangUp = -1

// hec starts a sink to a collector that answers with status while that is not 0.
func (r *rig) hec(status *atomic.Int32, lines ...string) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		body, _ := io.ReadAll(req.Body)
		switch {
		case status.Load() == hangUp:
			panic(http.ErrAbortHandler)
		case status.Load() != 0:
			w.WriteHeader(int(status.Load()))
		case req.URL.Path != "/services/collector/event" || req.Header.Get("Authorization") != "Splunk t0ken-value":
			w.WriteHeader(http.StatusForbidden)
		case bytes.Contains(body, []byte("/poison")):
			w.WriteHeader(http.StatusBadRequest)
		default:
			for line := range bytes.Lines(body) {
				r.takeEnvelope(line)
			}
		}
	}))
	r.Cleanup(server.Close)
	r.start("hec", append(lines, fmt.Sprintf("url = %q", server.URL), `token = file("token")`)...)
}

func TestNothingIsLostThroughAnOutageAndARestart(t *testing.T) {
	r := newRig(t)
	var status atomic.Int32
	r.hec(&status)
	r.record(1000, "a", "/")
	r.awaitAll(1000)
	status.Store(http.StatusServiceUnavailable)
	r.record(1000, "a", "/")
	r.restart()
	r.record(1000, "a", "/")
	status.Store(0)
	r.awaitAll(3000)
}

func TestARejectionIsReportedAndJamsNothing(t *testing.T) {
	r := newRig(t)
	r.hec(new(atomic.Int32))
	r.record(20, "a", "/")
	r.record(1, "a", "/poison")
	r.record(20, "a", "/")
	report := r.await(func(ev api.Event) bool { return ev.Action == "sink.rejected" })
	r.await(func(ev api.Event) bool { return ev.Seq == 42 })
	if report.Count != 1 || !strings.Contains(report.Detail, "up to 21: the collector answered 400") || len(r.got) != 41+1 { // with the probe
		t.Errorf("%d events, and %+v", len(r.got), report)
	}
}

func TestAFloodLosesOnlyItsOwnEvents(t *testing.T) {
	r := newRig(t)
	var status atomic.Int32
	status.Store(hangUp)
	r.hec(&status, `spool = "64KiB"`)
	r.record(2000, "loud", "/")
	r.record(20, "quiet", "/")
	r.until("the spool", func() bool { fed, _ := r.set.sinks[0].spool.Load().progress(); return fed == 2020 })
	if r.set.Admit("loud") != nil {
		t.Error("traffic is refused, although the sink may drop")
	}
	r.restart()
	status.Store(0)
	report := r.await(func(ev api.Event) bool { return ev.Action == "sink.gap" })
	counts := map[string]int{}
	for _, ev := range r.got[:len(r.got)-1] {
		counts[ev.Sandbox]++
	}
	if counts["quiet"] != 20 || report.Sandbox != "loud" || counts["loud"]+report.Count != 2000 {
		t.Errorf("%v, and %+v", counts, report)
	}
}

func TestAFullSpoolCanRefuseTraffic(t *testing.T) {
	r := newRig(t)
	var status atomic.Int32
	status.Store(http.StatusUnauthorized)
	r.hec(&status, `spool = "64KiB"`, `when_full = "refuse"`)
	if r.set.Admit("loud") != nil {
		t.Error("refused with an empty spool")
	}
	r.record(90, "loud", "/")
	r.until("a refusal", func() bool { return r.set.Admit("loud") != nil })
	if r.set.Admit("quiet") != nil {
		t.Error("another sandbox is refused too")
	}
	status.Store(0)
	r.awaitAll(90)
	r.until("admission", func() bool { return r.set.Admit("loud") == nil })
}

func TestSyslogSendsAgainWhatADyingCollectorMayHaveLost(t *testing.T) {
	for framing, parser := range map[string]func(...gosyslog.ParserOption) gosyslog.Parser{"octet": octetcounting.NewParser, "newline": nontransparent.NewParser} {
		t.Run(framing, func(t *testing.T) {
			r := newRig(t)
			listener := must(net.Listen("tcp", "127.0.0.1:0"))
			defer listener.Close()
			r.start("syslog", fmt.Sprintf(`address = "tcp://%s"`, listener.Addr()), fmt.Sprintf("framing = %q", framing))
			r.record(200, "a", "/\n<13>1 forged")
			first := must(listener.Accept())
			_, _ = io.CopyN(io.Discard, first, 5000)
			_ = first.Close()

			second := must(listener.Accept())
			go parser(gosyslog.WithListener(func(result *gosyslog.Result) {
				if m, ok := result.Message.(*rfc5424.SyslogMessage); ok && result.Error == nil && *m.Priority == 166 && *m.Hostname == "n" {
					r.take([]byte(*m.Message))
				}
			})).Parse(second)
			r.record(1, "a", "/")
			r.awaitAll(200)
		})
	}
}

func TestOTLP(t *testing.T) {
	r := newRig(t)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) {
		if req.URL.Path != "/v1/logs" || req.Header.Get("Api-Key") != "t0ken-value" {
			t.Errorf("the request is %v", req)
		}
		r.takeEnvelope(must(io.ReadAll(req.Body)))
	}))
	defer server.Close()
	r.start("otlp", fmt.Sprintf("url = %q", server.URL), `token = file("token")`, `token_header = "Api-Key"`)
	r.record(3, "a", "/\"\\")
	r.awaitAll(3)
}

func TestFileRotatesMendsAndFilters(t *testing.T) {
	r := newRig(t)
	path := filepath.Join(r.dir, "out")
	_ = os.WriteFile(path, []byte(`{"torn`), 0o600)
	r.start("file", `path = "out"`, `max_size = "4KiB"`, `keep = 100`, `kinds = ["http"]`)
	r.record(100, "a", "/")
	r.log.Record(&api.Event{Kind: api.KindDNS})
	r.until("delivery", func() bool { return r.set.sinks[0].sent.Load() == 101 })
	for n := 100; n >= 0; n-- {
		text, err := os.ReadFile(strings.TrimSuffix(fmt.Sprintf("%s.%d", path, n), ".0"))
		if len(text) > 4<<10 || err != nil && !errors.Is(err, os.ErrNotExist) {
			t.Errorf("file %d: %d bytes, %v", n, len(text), err)
		}
		for line := range bytes.Lines(text) {
			r.take(line)
		}
	}
	if r.awaitAll(100); len(r.got) != 100 {
		t.Errorf("got %d events", len(r.got))
	}
}

func TestMistakesNameTheirLine(t *testing.T) {
	for text, want := range map[string]string{
		`sink "sylog" "a" {}`:                                   `did you mean "syslog"`,
		`sink "file" "../a" { path = "x" }`:                     "a sink's name",
		`sink "syslog" "a" { address = "192.0.2.7" }`:           "an address is",
		`sink "hec" "a" { url = "https://h" }`:                  "token",
		"sink \"file\" \"a\" {\npath=\"x\"\nkinds=[\"htp\"]\n}": `did you mean "http"`,
		"sink \"file\" \"a\" {\npath=\"x\"\nformat=\"oscf\"\n}": "weir.hcl:3",
	} {
		if _, err := decode(t.TempDir(), text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", text, err)
		}
	}
}

func FuzzSpoolOpensAfterDamage(f *testing.F) {
	f.Add([]byte("1 a {}\n2 a {"), []byte(`{"version":1,"fed":1,"delivered":{"segment":0,"offset":3},"dropped":{}}`))
	f.Fuzz(func(t *testing.T, segment, state []byte) {
		s := &spool{dir: t.TempDir()}
		_ = os.WriteFile(s.segmentPath(0), segment, 0o600)
		_ = os.WriteFile(s.statePath(), state, 0o600)
		if s, err := openSpool(s.dir, MinSpool, 5, func(*spool, survey, uint64) error { return errDamaged }); err == nil {
			if s.total > int64(len(segment)) {
				t.Errorf("holds %d of %d bytes", s.total, len(segment))
			}
			_ = s.close()
		}
	})
}
