//go:build soak

package soak

import (
	"flag"
	"time"
)

var (
	sandboxes = flag.Int("sandboxes", 200, "how many sandboxes send mixed traffic")
	duration  = flag.Duration("duration", 10*time.Minute, "for how long")
)

func init() { killRounds, outlastSecret = 50, true }
