package memory

import "slices"

// FairShare returns the most that one holder may keep, so that none has more than
// each and together they have no more than all. The largest give way first.
func FairShare(held []int64, each, all int64) int64 {
	sorted := slices.Sorted(slices.Values(held))
	for i, n := range sorted {
		share := all / int64(len(sorted)-i)
		if min(n, each) > share {
			return share
		}
		all -= min(n, each)
	}
	return each
}
