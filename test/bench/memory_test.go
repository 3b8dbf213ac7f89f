//go:build bench

package bench

import (
	"fmt"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/weirproject/weir/test/internal/lab"
)

// idleMemory opens connections that have each made one request.
func idleMemory(t *testing.T) result {
	const idle, sandboxes = 2000, 4
	// The peers inherit this only if it is set on purpose.
	var files syscall.Rlimit
	check(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files))
	check(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &files))

	all, _ := startAll(t, setup{sandboxes: sandboxes})
	r := result{figures: map[string]float64{}, against: "× nginx"}
	for _, p := range all {
		before, w := p.memory(t, "VmRSS"), keptAlive(smallGet)
		w.clients = idle
		load := w.start(t, p)
		time.Sleep(2 * time.Second)
		r.figures[p.name] = p.memory(t, "VmRSS")
		t.Logf("%-13s from %.1f to %.1f MiB", p.name, before, r.figures[p.name])
		if p == all[0] {
			p.profile(t, nil)
		}
		load(time.Second) // fails if the proxy has saved memory by hanging up
	}
	r.scores = []float64{r.figures["weir"] / r.figures["nginx"]}
	r.builds = map[string][]float64{}
	for _, name := range buildNames() {
		r.builds[name] = []float64{r.figures["weir"] / r.figures[name]}
	}
	return r
}

// uploadMemory sends source text in one request.
func uploadMemory(t *testing.T) result {
	l := lab.New(t)
	serveOrigin(l)
	p := startWeir(t, l, 1, "")
	c, err := p.routes[0].connect()
	check(t, err)
	defer c.Close()
	const resetPeak = "5"
	for _, pid := range p.pids {
		check(t, os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", pid), []byte(resetPeak), 0))
	}
	before, cpu, piece := p.memory(t, "VmRSS"), p.cpu(t), prompt()
	pieces := either(10<<30, 1<<30)/len(piece) + 1
	_, err = c.Write(p.routes[0].head("PUT", "/v1/files/1", pieces*len(piece)))
	for i := 1; i < pieces && err == nil; i++ {
		_, err = c.Write(piece)
	}
	check(t, err)
	check(t, c.exchange(piece, smallSize))
	peak, mib := p.memory(t, "VmHWM"), pieces*len(piece)>>20
	t.Logf("%d MiB, at %.0f CPU µs each; memory went from %.1f to %.1f MiB", mib, (p.cpu(t)-cpu)/float64(mib), before, peak)
	p.profile(t, nil)
	return result{figures: map[string]float64{"weir": peak}, scores: []float64{peak - before}, against: "MiB more"}
}
