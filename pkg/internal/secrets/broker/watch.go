package broker

import (
	"context"
	"errors"
	"time"
)

const (
	// WatchInterval is how often Watch reads a secret. Its source is asked only
	// when the value that it gave last has run out.
	WatchInterval = 500 * time.Millisecond
	// maxWatchPause is the longest pause before a source that has failed is asked again.
	maxWatchPause = 15 * time.Second
)

// Watch holds each value that a credential's sources give, until ctx ends, so
// that a rotated secret is known before a request uses it.
func (b *Broker) Watch(ctx context.Context, c Credential) {
	h := &Holding{Credential: c, common: c.base(), wallet: &Wallet{broker: b}, watching: true}
	if h.common.secrets[refreshToken] != nil {
		_, _ = h.refreshToken(ctx) // the stored one; a later one is held as it is issued
	}
	for pause := WatchInterval; ; {
		if h.readAll(ctx) == nil {
			pause = WatchInterval
		} else {
			pause = min(2*pause, maxWatchPause)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

func (h *Holding) readAll(ctx context.Context) (err error) {
	switch c := h.Credential.(type) {
	case *aws:
		_, err = c.source.key(ctx, h)
	case *jwt:
		_, _, err = c.key(ctx, h)
	case *kubernetes:
		_, err = c.cluster(ctx, h)
	default:
		for field := range h.common.secrets {
			_, unread := h.read(ctx, field)
			err = errors.Join(err, unread)
		}
	}
	return err
}
