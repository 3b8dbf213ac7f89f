package tree

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/rogpeppe/go-internal/diff"
)

// Limits on a file that is compared and merged line by line. Past them it counts as binary.
const (
	MaxText  = 16 << 20
	maxLines = 500_000
)

// IsText reports whether content can be compared line by line.
func IsText(content []byte) bool {
	return len(content) <= MaxText && bytes.IndexByte(content, 0) < 0 && bytes.Count(content, []byte("\n")) <= maxLines
}

// Hunks returns the unified diff of two texts, from its first "@@" on.
func Hunks(old, new []byte) []byte {
	parts := bytes.SplitN(diff.Diff("", old, "", new), []byte("\n"), 4)
	return parts[len(parts)-1]
}

// edit replaces the lines of the base from start up to end.
type edit struct {
	start, end int
	text       []byte
}

func editsOf(base, other []byte) (edits []edit) {
	at, open, added := 0, false, false
	for line := range bytes.Lines(Hunks(base, other)) {
		switch line[0] {
		case '@':
			var count int
			_, _ = fmt.Sscanf(string(line), "@@ -%d,%d", &at, &count)
			at, open = at-min(count, 1), false
		case ' ':
			at, open = at+1, false
		case '\\': // the line before has no line end
			if added {
				e := &edits[len(edits)-1]
				e.text = e.text[:len(e.text)-1]
			}
		default:
			if !open {
				edits, open = append(edits, edit{start: at, end: at}), true
			}
			if e := &edits[len(edits)-1]; line[0] == '+' {
				e.text = append(e.text, line[1:]...)
			} else {
				at++
				e.end = at
			}
		}
		added = line[0] == '+'
	}
	return edits
}

// Merge combines two texts that come from one base. As with git, it fails where
// their edits differ and overlap or touch.
func Merge(base, ours, theirs []byte) (merged []byte, ok bool) {
	lines := slices.Collect(bytes.Lines(base))
	// patched returns the lines from start up to end, with edits made.
	patched := func(start, end int, edits []edit) (text []byte) {
		for _, e := range edits {
			text, start = append(append(text, bytes.Join(lines[start:e.start], nil)...), e.text...), e.end
		}
		return append(text, bytes.Join(lines[start:end], nil)...)
	}
	sides := [2][]edit{editsOf(base, ours), editsOf(base, theirs)}
	var all []edit
	for len(sides[0])+len(sides[1]) > 0 {
		start := len(lines)
		for _, edits := range sides {
			if len(edits) > 0 {
				start = min(start, edits[0].start)
			}
		}
		// Take from both sides all the edits that are chained to the first.
		end, taken := start, [2]int{}
		for grew := true; grew; {
			grew = false
			for i, edits := range sides {
				for ; taken[i] < len(edits) && edits[taken[i]].start <= end; taken[i]++ {
					end, grew = max(end, edits[taken[i]].end), true
				}
			}
		}
		text, other := patched(start, end, sides[0][:taken[0]]), patched(start, end, sides[1][:taken[1]])
		if taken[0] == 0 {
			text = other
		} else if taken[1] > 0 && !bytes.Equal(text, other) {
			return nil, false
		}
		all = append(all, edit{start, end, text})
		sides = [2][]edit{sides[0][taken[0]:], sides[1][taken[1]:]}
	}
	return patched(0, len(lines), all), true
}
