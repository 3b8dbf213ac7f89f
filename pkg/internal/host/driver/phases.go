package driver

import (
	"fmt"
	"strings"
	"time"
)

// Phases times the steps of one start, which follow one another. A nil one times nothing.
type Phases struct {
	last  time.Time
	ended []string
}

// NewPhases begins the first phase.
func NewPhases() *Phases { return &Phases{last: time.Now()} }

// End names the phase that has just ended, and begins the next.
func (p *Phases) End(name string) {
	if p != nil {
		now := time.Now()
		p.ended, p.last = append(p.ended, fmt.Sprint(name, ":", now.Sub(p.last).Round(10*time.Microsecond))), now
	}
}

// String has each phase as NAME:DURATION, with spaces between.
func (p *Phases) String() string { return strings.Join(p.ended, " ") }
