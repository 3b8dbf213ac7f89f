package node

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/weirproject/weir/pkg/internal/credential"
	"github.com/weirproject/weir/pkg/internal/hint"
	"github.com/weirproject/weir/pkg/internal/policy"
)

const minStateKey = 16

// CheckSecrets reads every secret that a policy's credentials need, and
// reports each that is missing.
func CheckSecrets(ctx context.Context, rules *policy.Rules) error {
	var used []credential.Credential
	for _, name := range rules.Names() {
		p, err := rules.Policy(name)
		if err != nil {
			return err
		}
		used = append(used, p.Credentials...)
	}
	return checkCredentials(ctx, used)
}

func checkCredentials(ctx context.Context, credentials []credential.Credential) (err error) {
	trial, seen := credential.NewBroker(nil), map[string]bool{}
	for _, c := range credentials {
		if !seen[c.Name()] {
			seen[c.Name()] = true
			_, missing := trial.Wallet(ctx, "trial", []credential.Credential{c})
			err = errors.Join(err, missing)
		}
	}
	if hint.Of(err) == "" {
		return hint.With(err, "secrets are read on the host, by Weir itself; sudo drops variables unless they are named in --preserve-env")
	}
	return err
}

// stateKey returns the key under which the secrets that services mint are stored.
func (n *Node) stateKey(ctx context.Context) ([]byte, error) {
	if n.ephemeral {
		return []byte(rand.Text()), nil
	}
	if n.cfg.StateKey != nil {
		key, err := n.cfg.StateKey.Read(ctx)
		if err == nil && len(key) < minStateKey {
			err = hint.With(fmt.Errorf("it has fewer than %d bytes", minStateKey), "make one with `openssl rand -hex 32`")
		}
		if err != nil {
			return nil, fmt.Errorf("state_key: %w", err)
		}
		return key, nil
	}
	path := filepath.Join(n.dir, "state.key")
	key, err := os.ReadFile(path)
	// An empty file is what a crash leaves of one that was never used.
	if len(key) == 0 && (err == nil || errors.Is(err, fs.ErrNotExist)) {
		key = []byte(rand.Text() + rand.Text())
		err = errors.Join(os.WriteFile(path, key, 0o600), syncPath(path), syncPath(n.dir))
	}
	return key, err
}
