package source

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weirproject/weir/pkg/internal/base/nomad"
)

// nomadTTL is how long a changed variable can go unnoticed.
const nomadTTL = 5 * time.Second

var (
	fleetNomad   atomic.Pointer[nomad.Client]
	defaultNomad = sync.OnceValues(func() (*nomad.Client, error) { return nomad.New(nomad.Settings{}) })
)

// UseNomad has references read the fleet's Nomad, in place of the one that the
// process's environment names.
func UseNomad(c *nomad.Client) { fleetNomad.Store(c) }

func fromNomad(_ string, args []string) (*Ref, error) {
	return fromText(nomadTTL, func(ctx context.Context) (_ []byte, err error) {
		c := fleetNomad.Load()
		if c == nil {
			if c, err = defaultNomad(); err != nil {
				return nil, err
			}
		}
		v, err := c.Read(ctx, args[0], nil)
		value, ok := v.Items[args[1]]
		switch {
		case err != nil:
			return nil, err
		case v.Index == 0:
			return nil, errors.New("there is no such variable")
		case !ok:
			return nil, errors.New("the variable has no such item")
		}
		return []byte(value), nil
	}), nil
}
