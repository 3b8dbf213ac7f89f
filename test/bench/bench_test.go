//go:build bench

// Package bench measures Weir beside other proxies, on the fake internet of
// package lab. A missed target is reported and fails nothing: only a wrong
// answer does. docs/performance.md has the method.
package bench

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"text/tabwriter"

	"github.com/weirproject/weir/test/internal/lab"
)

var (
	chosenRows  = flag.String("rows", "", "the rows to measure, with commas (default: all)")
	chosenPeers = flag.String("peers", "", "the peers beside nginx, with commas (default: all, or none with -short)")
	builds      = flag.String("builds", "", "folders with other builds of Weir to compare with, with spaces")
	rounds      = flag.Int("rounds", 0, "how often each is measured (default: 7, or 3 with -short)")
	profiles    = flag.String("profiles", "", "a folder for profiles of Weir")
)

func TestMain(m *testing.M) { lab.Main(m) }

// row is one line of the report.
type row struct {
	name, unit string
	// target bounds the score from above, or from below if atLeast is set.
	target  float64
	atLeast bool
	measure func(*testing.T) result
}

// result has the figure of each proxy, and the score that the target is about.
type result struct {
	figures map[string]float64
	// scores has one for each round.
	scores []float64
	// against says what the score is.
	against string
	// builds has, by the name of another build, Weir's figure over its figure in each round.
	builds map[string][]float64
}

const perRequest = "CPU µs/request"

var rows = []row{
	{name: "get", unit: perRequest, target: 1.6, measure: cpuOf(keptAlive(smallGet))},
	{name: "get-h2", unit: perRequest, target: 2.3, measure: cpuOf(overHTTP2)},
	{name: "post", unit: perRequest, target: 2, measure: cpuOf(keptAlive(posted(prompt)))},
	{name: "prompt", unit: perRequest, target: 2.5, measure: cpuOf(toModel(smallConversation))},
	{name: "prompt-1m", unit: perRequest, target: 2.5, measure: cpuOf(toModel(largeConversation))},
	{name: "h2load-get", unit: perRequest, target: 1.6, measure: underH2load("", false, nil)},
	{name: "h2load-get-h2", unit: perRequest, target: 3, measure: underH2load("", true, nil)},
	{name: "h2load-post", unit: perRequest, target: 2, measure: underH2load("", false, prompt)},
	{name: "h2load-post-h2", unit: perRequest, target: 2, measure: underH2load("", true, prompt)},
	{name: "h2load-prompt-h2", unit: perRequest, target: 2.5, measure: underH2load(modelRules, true, smallConversation)},
	{name: "h2load-prompt-1m-h2", unit: perRequest, target: 2.5, measure: underH2load(modelRules, true, largeConversation)},
	{name: "stream", unit: "CPU µs/event", target: 2, measure: cpuOf(streams)},
	{name: "stream-delay", unit: "added µs", target: 2, measure: eventDelay},
	{name: "connect", unit: "CPU µs/connection", target: 1.1, measure: cpuOf(newConnections)},
	{name: "download", unit: "CPU µs/MiB", target: 1.3, measure: cpuOf(downloads)},
	{name: "latency", unit: "added µs", target: 2, measure: addedLatency},
	{name: "scanner", unit: "MB/s", target: 200, atLeast: true, measure: scannerSpeed},
	{name: "decision", unit: "ns", target: 2, measure: decisionTime},
	{name: "idle", unit: "MiB", target: 2, measure: idleMemory},
	{name: "upload", unit: "MiB at the peak", target: 32, measure: uploadMemory},
	{name: "sandboxes", unit: perRequest, target: 1.2, measure: manySandboxes},
}

// chosen returns the names in a flag's list, or all of them if it is empty.
func chosen(t *testing.T, list string, all []string) []string {
	if list == "" {
		return all
	}
	names := strings.Split(list, ",")
	for _, name := range names {
		if !slices.Contains(all, name) {
			t.Fatalf("%q is none of %s", name, strings.Join(all, ", "))
		}
	}
	return names
}

func TestBench(t *testing.T) {
	var names []string
	for _, r := range rows {
		names = append(names, r.name)
	}
	names = chosen(t, *chosenRows, names)
	columns := slices.Concat([]string{"weir"}, peerNames(t), buildNames())
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	defer table.Flush()
	_, _ = fmt.Fprintf(table, "\nrow\tunit\t%s\tscore\tspread\ttarget\t\n", strings.Join(columns, "\t"))
	for _, r := range rows {
		if slices.Contains(names, r.name) {
			t.Run(r.name, func(t *testing.T) { _, _ = fmt.Fprintln(table, r.describe(r.measure(t), columns)) })
		}
	}
}

func (r row) describe(got result, columns []string) string {
	cells := []string{r.name, r.unit}
	for _, name := range columns {
		cell := "-"
		if figure, ok := got.figures[name]; ok {
			cell = fmt.Sprintf("%.0f", figure)
		}
		cells = append(cells, cell)
	}
	score, bound, verdict := median(got.scores), "at most", "met"
	if r.atLeast {
		bound = "at least"
	}
	if r.atLeast && score < r.target || !r.atLeast && score > r.target {
		verdict = "MISSED"
	}
	cells = append(cells, fmt.Sprintf("%.2f %s", score, got.against),
		fmt.Sprintf("%.2f to %.2f", slices.Min(got.scores), slices.Max(got.scores)), fmt.Sprint(bound, " ", r.target), verdict)
	for _, name := range buildNames() {
		if each := got.builds[name]; each != nil {
			cells = append(cells, fmt.Sprintf("%.3f × %s (%.2f to %.2f)", median(each), name, slices.Min(each), slices.Max(each)))
		}
	}
	return strings.Join(cells, "\t")
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

func ratios(these, those []float64) (out []float64) {
	for i := range these {
		out = append(out, these[i]/those[i])
	}
	return out
}

// either returns the setting for a whole run, or for a short one.
func either[T any](whole, short T) T {
	if testing.Short() {
		return short
	}
	return whole
}

func check(t *testing.T, err error) {
	if err != nil {
		t.Helper()
		t.Fatal(err)
	}
}
