package dial

import (
	"fmt"
	"maps"
	"slices"
	"time"
)

// retryAfter is how long a name server or a proxy that has failed comes last.
const retryAfter = time.Minute

// liveFirst returns the choices in their order, but those that have failed of late after the rest.
func liveFirst[T fmt.Stringer](r *Resolver, choices []T) []T {
	r.mu.Lock()
	defer r.mu.Unlock()
	if maps.DeleteFunc(r.failed, func(_ string, at time.Time) bool { return time.Since(at) > retryAfter }); len(r.failed) == 0 {
		return choices
	}
	return slices.SortedStableFunc(slices.Values(choices), func(a, b T) int { return r.failed[a.String()].Compare(r.failed[b.String()]) })
}

func (r *Resolver) noteOutcome(choice fmt.Stringer, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err != nil {
		r.failed[choice.String()] = time.Now()
	} else if len(r.failed) > 0 {
		delete(r.failed, choice.String())
	}
}
