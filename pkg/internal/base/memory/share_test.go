package memory

import "testing"

func TestFairShare(t *testing.T) {
	for _, c := range []struct {
		held []int64
		want int64
	}{
		{nil, 50},
		{[]int64{900}, 50},
		{[]int64{40, 40, 10}, 50},
		{[]int64{900, 900, 10}, 45},
		{[]int64{30, 30, 30, 30}, 25},
	} {
		if got := FairShare(c.held, 50, 100); got != c.want {
			t.Errorf("%v: got %d, want %d", c.held, got, c.want)
		}
	}
}
