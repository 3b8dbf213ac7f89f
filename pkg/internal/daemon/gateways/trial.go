package gateways

import (
	"context"
	"errors"

	"github.com/hashicorp/go-hclog"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/policy"
)

// Try starts a gateway with some rules and no state, and ends it again.
func Try(ctx context.Context, log hclog.Logger, rules *policy.Rules, resolvers []string) error {
	c, err := Spawn(log)
	if err != nil {
		return err
	}
	s := New(Config{Log: log, Rules: rules, Resolvers: resolvers, State: nothing{}, Flows: nothing{}})
	if err := s.Start(ctx, c); err != nil {
		return err
	}
	return s.Close()
}

// nothing is an empty state, and a log that keeps no record.
type nothing struct{}

func (nothing) Get(_, _ string) ([]byte, error) { return nil, nil }
func (nothing) Put(_, _ string, _ []byte) error { return errors.ErrUnsupported }
func (nothing) Keys(string) ([]string, error)   { return nil, nil }
func (nothing) Record(*api.Event)               {}
func (nothing) Sync() error                     { return nil }
func (nothing) Flush() error                    { return nil }
func (nothing) Busy() bool                      { return false }
func (nothing) Seq() uint64                     { return 0 }
func (nothing) Path() string                    { return "" }
func (nothing) Err() error                      { return nil }
