package lab

import (
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/weirproject/weir/pkg/client"
)

// WaitSpares waits until the daemon's pool holds so many sandboxes.
func (l *Lab) WaitSpares(n int) {
	l.T.Helper()
	c, err := client.New(client.Options{Address: l.Socket()})
	l.check(err)
	defer c.Close()
	l.Eventually(fmt.Sprint(n, " spare sandboxes"), func() bool {
		metrics, _ := c.Metrics(l.T.Context())
		return strings.Contains(string(metrics), fmt.Sprintf("\nweir_spare_sandboxes %d\n", n))
	})
}

// Phase is one step of a sandbox's start.
type Phase struct {
	Name string
	Took time.Duration
}

var startLine = regexp.MustCompile(`a sandbox has started: sandbox=\S+ phases="(.*)"`)

// Starts returns the phases of each start so far. The daemon's log_level must be debug.
func (d *Daemon) Starts() (starts [][]Phase) {
	for _, match := range startLine.FindAllStringSubmatch(d.Stderr.String(), -1) {
		var phases []Phase
		for field := range strings.FieldsSeq(match[1]) {
			name, text, _ := strings.Cut(field, ":")
			took, err := time.ParseDuration(text)
			d.lab.check(err)
			phases = append(phases, Phase{name, took})
		}
		starts = append(starts, phases)
	}
	return starts
}
