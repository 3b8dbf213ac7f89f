package git

import (
	"slices"
	"strings"
)

// Rejection returns the report in which a server declines each ref of a push, so
// that git prints "[remote rejected]" and why, which must be one line. If no ref
// is known it declines the pack. ok is false if the client asked for no report.
func Rejection(refs, capabilities []string, why string) (report []byte, ok bool) {
	chose := func(prefix string) bool {
		return slices.ContainsFunc(capabilities, func(name string) bool { return strings.HasPrefix(name, prefix) })
	}
	if !chose("report-status") {
		return nil, false
	}
	unpack := "ok"
	if len(refs) == 0 {
		unpack = why
	}
	report = AppendPacket(nil, "unpack "+unpack+"\n")
	for i, ref := range refs {
		if i == maxExplained {
			why = "refused by Weir"
		}
		report = AppendPacket(report, "ng "+ref+" "+why+"\n")
	}
	if report = append(report, "0000"...); !chose("side-band") {
		return report, true
	}
	var banded []byte
	for piece := range slices.Chunk(report, 900) { // within the limit of the older side-band
		banded = AppendPacket(banded, "\x01"+string(piece))
	}
	return append(banded, "0000"...), true
}

// maxExplained is how many refs get the whole reason, which keeps a report smaller than its push.
const maxExplained = 100
