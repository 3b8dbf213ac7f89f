package gateways

import "context"

// HeldIDs lists the ids of the held requests of all gateways.
func (s *Set) HeldIDs(ctx context.Context) (all []string) {
	for _, ids := range s.held(ctx) {
		all = append(all, ids...)
	}
	return all
}
