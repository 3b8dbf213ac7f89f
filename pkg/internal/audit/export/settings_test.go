package export

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/weirproject/weir/pkg/api"
)

func TestAWrongSettingKeepsTheEvents(t *testing.T) {
	for _, c := range []struct {
		typ, reply, words string
		status            int
	}{
		{"hec", `{"text":"Incorrect index","code":7,"invalid-event-number":1}`, "Incorrect index", 400},
		{"hec", `{"text":"Invalid token t0ken-value","code":4}`, "Invalid token [token]", 403},
		{"hec", "<h1>Bad\n\x1bRequest</h1>", "<h1>Bad ", 400},
		{"otlp", "only protobuf", "only protobuf", 415},
		{"otlp", `{"code":3,"message":"no tenant"}`, "no tenant", 400},
		{"otlp", `{"partialSuccess":{"rejectedLogRecords":"99","errorMessage":"over quota"}}`, "over quota", 200},
	} {
		t.Run(c.typ+" "+c.words, func(t *testing.T) {
			r := newRig(t)
			var mended atomic.Bool
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
				body, _ := io.ReadAll(req.Body)
				if c.typ == "hec" && req.Header.Get("X-Splunk-Request-Channel") == "" {
					t.Error("a token that needs a channel would be refused")
				}
				if !mended.Load() {
					w.WriteHeader(c.status)
					_, _ = io.WriteString(w, c.reply)
					return
				}
				for line := range bytes.Lines(body) {
					r.takeEnvelope(line)
				}
			}))
			defer server.Close()
			r.start(c.typ, fmt.Sprintf("url = %q", server.URL), `token = file("token")`)
			r.record(30, "a", "/")
			r.until("the failure", func() bool { return strings.Contains(r.set.Failures()["s"], c.words) })
			if err := must(decode(r.dir, r.settings))[0].Probe(t.Context()); err == nil || !strings.Contains(err.Error(), c.words) {
				t.Errorf("the probe says %v", err)
			}
			mended.Store(true)
			r.awaitAll(30)
			if report := r.await(func(ev api.Event) bool { return ev.Action == "sink.failing" }); !strings.Contains(report.Detail, c.words) {
				t.Errorf("the report is %q", report.Detail)
			}
			r.until("the recovery", func() bool { return r.set.Failures()["s"] == "" })
		})
	}
}

// takeEnvelope takes the records out of a line of HEC or a request of OTLP.
func (r *rig) takeEnvelope(text []byte) {
	var in struct {
		Event        json.RawMessage
		ResourceLogs []struct {
			ScopeLogs []struct {
				LogRecords []struct{ Body struct{ StringValue string } }
			}
		}
	}
	if err := json.Unmarshal(text, &in); err != nil {
		r.Errorf("%v: %s", err, text)
	} else if in.Event != nil {
		r.take(in.Event)
	}
	for _, resource := range in.ResourceLogs {
		for _, record := range resource.ScopeLogs[0].LogRecords {
			r.take([]byte(record.Body.StringValue))
		}
	}
}

func TestOTLPGivesUpOnlyTheRecordThatBreaksTheCollector(t *testing.T) {
	r := newRig(t)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if body, _ := io.ReadAll(req.Body); bytes.Contains(body, []byte("/poison")) {
			w.WriteHeader(http.StatusInternalServerError)
		} else {
			r.takeEnvelope(body)
		}
	}))
	defer server.Close()
	r.start("otlp", fmt.Sprintf("url = %q", server.URL))
	r.record(1, "a", "/poison")
	r.record(9, "a", "/")
	r.await(func(ev api.Event) bool { return ev.Seq == 10 })
	if report := r.await(func(ev api.Event) bool { return ev.Action == "sink.rejected" }); report.Count != 1 {
		t.Errorf("the report is %+v", report)
	}
}
