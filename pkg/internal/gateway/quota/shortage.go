package quota

import (
	"sync"
	"time"
)

const (
	// While sandboxes work side by side, a timer is set this often.
	probeEvery = 5 * time.Millisecond
	// Processors are short when such timers are on average this late. Go's are up to a millisecond late on an idle host.
	shortLateness = 3 * time.Millisecond
	// shortFor keeps the quotas in force after that, since they are what ends the lateness.
	shortFor = 2 * time.Second
)

// shortage tells whether work waits for a processor, in Go's queue or in the
// kernel's. It times what a quiet sandbox would feel: how late a goroutine wakes.
type shortage struct {
	mu      sync.Mutex
	probing bool
	// due is when the probe should wake, and lateness a moving average.
	due      time.Time
	lateness time.Duration
	until    time.Time
}

// now reports whether the processors are short, and sets the next probe.
func (s *shortage) now(now time.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.probing {
		s.probing, s.due = true, now.Add(probeEvery)
		time.AfterFunc(probeEvery, func() { s.woke(time.Now()) })
	}
	return now.Before(s.until)
}

func (s *shortage) woke(now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.probing = false
	if s.lateness += (now.Sub(s.due) - s.lateness) / 8; s.lateness > shortLateness {
		s.until = now.Add(shortFor)
	}
}
