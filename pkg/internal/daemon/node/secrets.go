package node

import (
	"context"
	"errors"

	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/policy"
	"github.com/weirproject/weir/pkg/internal/secrets/broker"
)

// CheckSecrets reads every secret that a policy's credentials need, and
// reports each that is missing.
func CheckSecrets(ctx context.Context, rules *policy.Rules) error {
	var used []broker.Credential
	for _, name := range rules.Names() {
		p, err := rules.Policy(name)
		if err != nil {
			return err
		}
		used = append(used, p.Credentials...)
	}
	return checkCredentials(ctx, used)
}

func checkCredentials(ctx context.Context, credentials []broker.Credential) (err error) {
	trial, seen := broker.NewBroker(nil), map[string]bool{}
	for _, c := range credentials {
		if !seen[c.Name()] {
			seen[c.Name()] = true
			_, missing := trial.Wallet(ctx, "trial", []broker.Credential{c})
			err = errors.Join(err, missing)
		}
	}
	if hint.Of(err) == "" {
		return hint.With(err, "secrets are read on the host, by Weir itself; sudo drops variables unless they are named in --preserve-env")
	}
	return err
}
