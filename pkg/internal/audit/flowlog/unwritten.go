package flowlog

import (
	"fmt"
	"os"
)

// Unwritten returns how many records the tally at path says that its log has lost.
// The log has no gap for them until it is next opened.
func Unwritten(path string) (lost int) {
	text, _ := os.ReadFile(path) // with none, nothing is known to be lost
	var version, open int
	_, _ = fmt.Sscanf(string(text), tallyFormat, &version, &open, &lost)
	return lost
}
