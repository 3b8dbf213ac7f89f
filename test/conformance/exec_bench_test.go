package conformance

import (
	"io"
	"os"
	"testing"
	"time"

	"github.com/weirproject/weir/test/internal/lab"
)

// BenchmarkExec gives the time of commands as a ratio to the last release's, taking turns with it.
func BenchmarkExec(b *testing.B) {
	var labs [2]*lab.Lab
	var sandboxes [2]*lab.Sandbox
	for i, serve := range []func(*lab.Lab, ...string) *lab.Daemon{(*lab.Lab).Serve, (*lab.Lab).ServeRelease} {
		labs[i] = lab.New(b)
		labs[i].Rules(`policy "open" {}`)
		sandboxes[i] = serve(labs[i]).Create()
	}
	zeros, err := os.Open("/dev/zero")
	if err != nil {
		b.Fatal(err)
	}
	defer zeros.Close()
	const size = 256 << 20
	for _, c := range []struct {
		name, script string
		input        int64
	}{{"start", "true", 0}, {"output", "head -c 256M /dev/zero", 0}, {"input", "cat >/dev/null", size}} {
		b.Run(c.name, func(b *testing.B) {
			var spent [2]time.Duration
			for b.Loop() {
				for i, sb := range sandboxes {
					cmd := sb.Command("sh", "-c", c.script)
					if cmd.Stdin, cmd.Stdout = io.LimitReader(zeros, c.input), io.Discard; i == 1 {
						cmd = released(b, cmd)
					}
					began := time.Now()
					labs[i].Do(cmd).OK()
					spent[i] += time.Since(began)
				}
			}
			b.ReportMetric(spent[0].Seconds()*1000/float64(b.N), "ms")
			b.ReportMetric(float64(spent[0])/float64(spent[1]), "x-release")
		})
	}
}
