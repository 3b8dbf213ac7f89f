//go:build bench

package bench

import (
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"testing"

	"github.com/weirproject/weir/test/internal/lab"
)

// These rows are about one package each, and are measured by that package's own
// test binary, which make puts beside Weir's.

// pairs runs a test binary, and returns the two numbers of each match in its output.
func pairs(t *testing.T, pattern, binary string, args ...string) (first, second []float64) {
	out, err := exec.Command(lab.Binary(t, binary), args...).CombinedOutput()
	for _, match := range regexp.MustCompile(pattern).FindAllSubmatch(out, -1) {
		a, _ := strconv.ParseFloat(string(match[1]), 64)
		b, _ := strconv.ParseFloat(string(match[2]), 64)
		first, second = append(first, a), append(second, b)
	}
	if t.Logf("%s", out); err != nil || len(first) == 0 {
		t.Fatalf("%s gave no figures: %v", binary, err)
	}
	return first, second
}

func scannerSpeed(t *testing.T) result {
	weir, gitleaks := pairs(t, `Weir ([\d.]+) MB/s, gitleaks ([\d.]+) MB/s`, "scan.test", "-test.v", "-test.run=TestCompareSpeed")
	return result{figures: map[string]float64{"weir": median(weir)}, scores: ratios(weir, gitleaks), against: "× gitleaks"}
}

// decisionTime reports the worst of several shapes of rule, in each round.
func decisionTime(t *testing.T) result {
	r := result{against: "× with 10"}
	var times []float64
	for range either(3, 1) {
		each, scores := pairs(t, `([\d.]+) ns/op\s+([\d.]+) x-of-10`, "policy.test", "-test.run=^$", "-test.bench=BenchmarkDecide", "-test.benchtime=500ms")
		times, r.scores = append(times, slices.Max(each)), append(r.scores, slices.Max(scores))
	}
	r.figures = map[string]float64{"weir": median(times)}
	return r
}
