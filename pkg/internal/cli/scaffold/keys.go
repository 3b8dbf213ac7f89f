package scaffold

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/weirproject/weir/pkg/internal/host/workspace/checkout"
	"github.com/weirproject/weir/pkg/internal/secrets/scan"
)

// Limits on the search for committed keys.
const (
	maxKeys      = 200
	maxScanFile  = 4 << 20
	maxScanTotal = 1 << 30
	maxScanTime  = time.Minute
)

var testPath = regexp.MustCompile(`(?i)(?:^|[^a-z])(?:test(?:s|ing|data)?|specs?|fixtures?|mocks?|examples?|samples?|e2e|fake|dummy)(?:[^a-z]|$)`)

// Key is a secret in the last commit. It holds nothing of the secret but its fingerprint.
type Key struct {
	Fingerprint, Detector string
	// File is the first that holds it, or the first that is not a test's.
	File string
	// Test says that only tests and examples hold it, going by their paths.
	Test bool
}

// findKeys lists what inspection would refuse. What has not been committed may be a real key, and is not offered.
func (p *Project) findKeys(ctx context.Context, c *checkout.Checkout) {
	ctx, cancel := context.WithTimeoutCause(ctx, maxScanTime, errors.New("it takes more than a minute"))
	defer cancel()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	skipped, err := c.Committed(ctx, maxScanFile, maxScanTotal, func(name string, content []byte) {
		for _, m := range p.scanner.Locate(content, scan.Watch{}) {
			if !m.Precise {
				continue
			}
			switch i := slices.IndexFunc(p.Keys, func(k Key) bool { return k.Fingerprint == m.Fingerprint }); {
			case i < 0 && len(p.Keys) == maxKeys:
				stop(fmt.Errorf("there are more than %d", maxKeys))
				return
			case i < 0:
				p.Keys = append(p.Keys, Key{m.Fingerprint, m.Detector, p.show(name), testPath.MatchString(name)})
			case p.Keys[i].Test && !testPath.MatchString(name):
				p.Keys[i].File, p.Keys[i].Test = p.show(name), false
			}
		}
	})
	if err == nil {
		err = context.Cause(ctx)
	}
	if err != nil {
		p.notef("the search for committed keys ended early: %s", p.show(err.Error()))
	} else if skipped > 0 {
		p.notef("files past %d MiB, or %d MiB in all, were not searched for keys: %d", maxScanFile>>20, maxScanTotal>>20, skipped)
	}
}
