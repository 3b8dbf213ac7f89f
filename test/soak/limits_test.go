package soak

import (
	"testing"

	"github.com/weirproject/weir/test/internal/lab"
)

func TestALimitStopsOnlyItsOwnSandbox(t *testing.T) {
	t.Parallel()
	for _, a := range abuses {
		if a.perSecond == 0 {
			continue
		}
		t.Run(a.name, func(t *testing.T) {
			s := newStreet(t)
			before := s.usage()
			s.misbehave(a.name, paced, func([]*lab.Process) {
				a.stopped.Sandbox = s.pests[0].ID
				s.WaitFlow(a.stopped)
				s.neighbour.Exec(`curl -fsS "$1"`, neighbourURL).OK()
			})
			s.recover(before)
		})
	}
}
