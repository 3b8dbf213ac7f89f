package policy

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

func madeUpNames(n int) []string {
	random, names := rand.New(rand.NewPCG(7, 8)), make([]string, n)
	for i := range names {
		names[i] = fmt.Sprintf("%s%x.%s", []string{"", "", "www.", "cdn.static."}[i%4], random.Uint64()>>random.IntN(24), []string{"com", "net", "co.uk"}[i%3])
	}
	return names
}

func median(of func() float64) float64 {
	var all []float64
	for range 7 {
		all = append(all, of())
	}
	slices.Sort(all)
	return all[len(all)/2]
}

func seconds(work func()) float64 {
	began := time.Now()
	work()
	return time.Since(began).Seconds()
}

// BenchmarkLists gives its figures as ratios. Run it with -benchtime 1x.
func BenchmarkLists(b *testing.B) {
	team := inPolicy(`use = ["github-read", "npm", "pypi"]`)
	dir := folder(b, "l.txt", strings.Join(madeUpNames(1_000_000), "\n"), "r.hcl", `list "l" { file = "l.txt" }; baseline "b" {; deny "feed" { hosts = list.l }; }; `+team)
	weir := filepath.Join(b.TempDir(), "weir")
	if out, err := exec.Command("go", "build", "-o", weir, "../../../cmd/weir").CombinedOutput(); err != nil {
		b.Fatal(err, string(out))
	}
	var peak float64
	run := func(args ...string) float64 {
		// Through a shell that stays small, since a child starts with its parent's peak.
		cmd := exec.Command("sh", append([]string{"-c", `"$@" >/dev/null`, "sh"}, args...)...)
		cmd.Env = []string{"LC_ALL=C", "PATH=" + os.Getenv("PATH")}
		took := seconds(func() { must(0, cmd.Run()) })
		peak = float64(cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss) / 1024
		return took
	}
	b.ReportMetric(median(func() float64 {
		sorting := run("sort", dir+"/l.txt")
		return run(weir, "rules", "check", dir) / sorting
	}), "load/sort")
	b.ReportMetric(peak, "MiB")

	listed, plain := must(must(Load(dir)).Policy("")), only(team)
	queries := []*Query{query("https://api.github.com/repos/acme/app"), query("https://registry.npmjs.org/left-pad"), query("https://files.pythonhosted.org/packages/a/b.whl")}
	for _, name := range madeUpNames(1000) {
		queries = append(queries, queries[len(queries)%3], query("https://not-"+strings.ReplaceAll(name, ".c", "x.c")+"x/"))
	}
	deciding := func(p *Policy) float64 {
		return seconds(func() {
			for i := range 100_000 {
				p.Decide(nobody, queries[i%len(queries)])
			}
		})
	}
	b.ReportMetric(median(func() float64 { return deciding(listed) / deciding(plain) }), "decide/none")

	inline := func(n int) float64 {
		src := inPolicy(`deny "d" { hosts = ["` + strings.Join(madeUpNames(n), `", "`) + `"] }`)
		return seconds(func() { _ = must(parse(src)).Warnings() })
	}
	b.ReportMetric(median(func() float64 { return inline(50_000) / inline(10_000) }), "50k/10k-inline")
	b.ReportMetric(0, "ns/op")
}
