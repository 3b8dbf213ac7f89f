package node

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"strings"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/hint"
)

// ErrKeyReused means that an idempotency key came with another request than the first time.
var ErrKeyReused = errors.New("the idempotency key was used for another request")

// CreateOnce is Create, unless the caller has a sandbox that was made with that key. The key is
// in the sandbox's record, so it is stored in the same write and lasts as long.
func (n *Node) CreateOnce(ctx context.Context, who Caller, key string, spec api.SandboxSpec) (api.Sandbox, error) {
	if key == "" || len(key) > api.MaxIdempotencyKey || strings.ContainsFunc(key, func(r rune) bool { return r < ' ' || r > '~' }) {
		return api.Sandbox{}, errorf(ErrInvalid, "an idempotency key is 1 to %d characters of ASCII, such as a UUID", api.MaxIdempotencyKey)
	}
	made := lease{CreateKey: digestJSON([]any{who.Developer(), cmp.Or(who.Owner, who.Actor), key}), CreateSpec: digestJSON(spec)}
	unlock, err := n.lockKey(ctx, made.CreateKey)
	if err != nil {
		return api.Sandbox{}, err
	}
	defer unlock()
	for _, sb := range n.allSandboxes() {
		switch rec := sb.record(); {
		case rec.CreateKey != made.CreateKey || !sb.visible():
		case rec.CreateSpec != made.CreateSpec:
			return api.Sandbox{}, hint.With(ErrKeyReused, "it made sandbox %s; take a new key for a new sandbox", sb.id)
		default:
			return n.describe(sb), nil
		}
	}
	sb, err := n.createFromSpec(ctx, who, spec, made)
	if err != nil {
		return api.Sandbox{}, err
	}
	return n.describe(sb), nil
}

// lockKey waits for the requests with the same key that came before.
func (n *Node) lockKey(ctx context.Context, key string) (unlock func(), _ error) {
	for mine := make(chan struct{}); ; {
		theirs, taken := n.creating.LoadOrStore(key, mine)
		if !taken {
			return func() { n.creating.Delete(key); close(mine) }, nil
		}
		select {
		case <-theirs.(chan struct{}):
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

func digestJSON(v any) string {
	text, _ := json.Marshal(v) // the API's types always encode
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:])
}
