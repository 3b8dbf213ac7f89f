// Package learn works rules out from a flow log, and replays a flow log against
// rules. All that a log holds may have been chosen by a guest. It must not know
// where the log is kept, or talk to a daemon.
package learn

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/hclfile"
)

// MaxLine is the longest line of a log that is read.
const MaxLine = 1 << 20

// Read calls each for the events of a native flow log. It passes over a last
// line that is cut short, as that of a log in use may be.
func Read(r io.Reader, each func(*api.Event)) error {
	lines := bufio.NewScanner(hclfile.UTF8(r))
	lines.Buffer(nil, MaxLine)
	unfinished := false
	lines.Split(func(data []byte, atEOF bool) (int, []byte, error) {
		unfinished = atEOF && !bytes.Contains(data, []byte("\n"))
		return bufio.ScanLines(data, atEOF)
	})
	n := 0
	for lines.Scan() {
		n++
		line := bytes.TrimSpace(lines.Bytes())
		if len(line) == 0 {
			continue
		}
		var ev api.Event
		switch err := json.Unmarshal(line, &ev); {
		case err != nil && unfinished && line[0] == '{':
		case err != nil || ev.Kind == "":
			return fmt.Errorf("line %d is not an event of Weir's own flow log, which has one JSON object to a line", n)
		case ev.Schema > api.EventSchema:
			return fmt.Errorf("line %d has schema %d, and this Weir reads up to %d", n, ev.Schema, api.EventSchema)
		default:
			each(&ev)
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("line %d is longer than %d MiB", n+1, MaxLine>>20)
	}
	return lines.Err()
}
