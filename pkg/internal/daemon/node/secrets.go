package node

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/audit/export"
	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/daemon/config"
	"github.com/weirproject/weir/pkg/internal/policy"
	"github.com/weirproject/weir/pkg/internal/secrets/broker"
	"github.com/weirproject/weir/pkg/internal/secrets/source"
)

const (
	// A secret that was missing at a restart is read again after a pause that grows from
	// minSecretPause to maxSecretPause. One that takes longer than secretPatience is missing.
	minSecretPause, maxSecretPause = 500 * time.Millisecond, 15 * time.Second
	secretPatience                 = 10 * time.Second
)

// CheckSecrets reads every secret that a policy's credentials need, and
// reports each that is missing.
func CheckSecrets(ctx context.Context, rules *policy.Rules) error {
	return checkCredentials(ctx, rules.UsedCredentials())
}

func checkCredentials(ctx context.Context, credentials []broker.Credential) (err error) {
	trial := broker.NewBroker(nil)
	for _, c := range credentials {
		_, missing := trial.Wallet(ctx, "trial", []broker.Credential{c})
		err = errors.Join(err, missing)
	}
	if hint.Of(err) == "" {
		return hint.With(err, "secrets are read on the host, by Weir itself; sudo drops variables unless they are named in --preserve-env")
	}
	return err
}

// checkAllSecrets is for a first start, at which a missing secret is most likely a mistake.
func checkAllSecrets(ctx context.Context, o Options, rules *policy.Rules) error {
	for _, hook := range o.Config.Webhooks {
		if err := hook.Check(ctx); err != nil {
			return err
		}
	}
	if err := export.CheckSecrets(ctx, o.Config.Sinks); err != nil || o.Ephemeral {
		return err // a private node has one sandbox, and needs only that policy's secrets
	}
	return CheckSecrets(ctx, rules)
}

// secretWatch is for a restart, which must not depend on any source. It says which
// secrets are missing, and when they are back.
type secretWatch struct {
	*tasks
	log     hclog.Logger
	record  func(*api.Event)
	missing atomic.Int64
}

// watch starts on the secrets of some settings, and of the rules in force.
func (w *secretWatch) watch(cfg *config.Config, inForce func() *policy.Rules) {
	rules := inForce()
	watch := func(what string, check func(context.Context) error) {
		w.background(func() { w.await(what, check) })
	}
	for _, c := range rules.UsedCredentials() {
		watch(fmt.Sprintf("credential %q", c.Name()), func(ctx context.Context) error {
			if inForce() != rules {
				return nil // a reload has read every secret
			}
			return checkCredentials(ctx, []broker.Credential{c})
		})
	}
	for _, hook := range cfg.Webhooks {
		watch("a webhook", hook.Check)
	}
	for _, sink := range cfg.Sinks {
		watch(fmt.Sprintf("sink %q", sink.Name), func(ctx context.Context) error { return export.CheckSecrets(ctx, []*export.Config{sink}) })
	}
}

func (w *secretWatch) await(what string, check func(context.Context) error) {
	ctx := source.WithPatience(w.ctx, secretPatience)
	err := check(ctx)
	if err == nil || ctx.Err() != nil {
		return
	}
	w.missing.Add(1)
	defer w.missing.Add(-1)
	w.log.Error("a secret cannot be read; what needs it fails until it can", "error", err)
	ev := failure(nil, selfActor, "credential.unavailable", err)
	ev.Severity = api.SeverityHigh
	w.record(ev)
	for pause := minSecretPause; err != nil; pause = min(2*pause, maxSecretPause) {
		select {
		case <-time.After(pause):
			err = check(ctx)
		case <-ctx.Done():
			return
		}
	}
	w.log.Info("a secret can be read again", "for", what)
	w.record(controlEvent(nil, selfActor, "credential.available", what))
}
