package broker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
)

// refreshToken is the one field whose value a service can replace.
const refreshToken = "refresh_token"

// rotation is a refresh token that a service issued in place of another.
type rotation struct {
	Version int `json:"version"`
	// Origin is a digest of the configured token that it descends from. Once
	// the operator configures another, that one counts.
	Origin []byte `json:"origin"`
	Sealed []byte `json:"sealed"`
}

func (h *Holding) rotationKey() string { return "rotation/" + h.common.id() }

// refreshToken returns the latest refresh token.
func (h *Holding) refreshToken(ctx context.Context) (string, error) {
	configured, err := h.Secret(ctx, refreshToken)
	if err != nil {
		return "", err
	}
	b, origin := h.wallet.broker, digestOf(h.rotationKey(), configured)
	stored, err := b.store.Get(h.rotationKey())
	if err != nil || stored == nil {
		return configured, h.unavailable(err)
	}
	var r rotation
	if json.Unmarshal(stored, &r) != nil || r.Version != stateVersion {
		return "", h.unavailable(errors.New("its stored refresh token is damaged, or from a newer Weir"))
	}
	if string(r.Origin) != string(origin[:]) {
		return configured, nil
	}
	latest, ok := b.unseal(h.rotationKey(), r.Sealed)
	if !ok {
		// To present a spent token would make many services revoke the grant.
		return "", h.unavailable(errors.New("its stored refresh token was encrypted with another key: restore the key, or configure a new token"))
	}
	h.hold(refreshToken, string(latest))
	return string(latest), nil
}

// rotate stores the token that replaces the configured one's latest descendant.
func (h *Holding) rotate(configured, latest string) error {
	h.hold(refreshToken, latest)
	b, origin := h.wallet.broker, digestOf(h.rotationKey(), configured)
	stored, err := json.Marshal(rotation{stateVersion, origin[:], b.seal(h.rotationKey(), []byte(latest))})
	if err == nil {
		err = b.store.Put(h.rotationKey(), stored)
	}
	if err != nil {
		return h.unavailable(fmt.Errorf("its new refresh token cannot be stored: %w", err))
	}
	return nil
}
