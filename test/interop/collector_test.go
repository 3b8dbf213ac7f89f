//go:build interop

package interop

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

func TestARealCollectorGetsEveryRecordOnceItTakesThem(t *testing.T) {
	t.Parallel()
	program, _ := filepath.Abs("../../.cache/collector")
	l := lab.New(t)
	ip := l.Address("siem.example.com").String()
	collector := l.Start(l.Internet.Command(lab.Need(t, program), ip+":8088", ip+":4318"))
	collector.WaitPort(l.Internet, ip+":4318")
	l.Write("token", "0f0e0d0c-made-up")
	l.Rules(`policy "p" {}`)
	config := l.Settings(fmt.Sprintf(`
		metrics { listen = "127.0.0.1:9477" }
		sink "hec" "splunk_hec" {
		  url   = "http://%s:8088"
		  token = file("token")
		}
		sink "otlp" "otlp" { url = "http://%[1]s:4318" }`, ip))
	metrics := func() string { return l.Do(l.Host.Command("curl", "-s", "http://127.0.0.1:9477/metrics")).Stdout }
	failing := func(n int) func() bool {
		series := regexp.MustCompile(fmt.Sprintf(`(?m)^weir_sink_failing\{.*\} %d$`, n))
		return func() bool { return len(series.FindAllString(metrics(), -1)) == 2 }
	}

	const words = "no such index here"
	refusal := l.Write("refuse", words)
	s := l.Serve().Create()
	s.Exec(`curl -s "https://api.example.com/$1"`, `a"b\c`)
	l.Eventually("both sinks to fail", failing(1))
	l.Weir("doctor", "--config", config, "--rules", l.Path("rules.hcl")).Fails().Has(words, `sink "splunk_hec"`)
	if !slices.ContainsFunc(l.Flows(api.Event{Action: "sink.failing"}), func(ev api.Event) bool { return strings.Contains(ev.Detail, words) }) || !strings.Contains(metrics(), words) {
		t.Error("the log or the metric lacks the collector's words")
	}

	if err := os.Remove(refusal); err != nil {
		t.Fatal(err)
	}
	l.Weir("rm", s.ID).OK()
	for _, line := range linesOf(l, "flows.jsonl") {
		for _, receiver := range []string{"splunk_hec", "otlp"} {
			seq := fmt.Sprintf(`"seq":%d`, weirSeq(line))
			l.Eventually(seq+" at "+receiver, func() bool {
				return slices.ContainsFunc(strings.Split(collector.Stdout.String(), "\n"), func(got string) bool {
					return strings.HasPrefix(got, receiver+" ") && (strings.Contains(got, seq+",") || strings.Contains(got, seq+"}"))
				})
			})
		}
	}
	l.Eventually("both sinks to recover", failing(0))
	if lost := l.Flows(api.Event{Action: "sink.rejected"}); lost != nil {
		t.Errorf("records were given up: %+v", lost)
	}
}
