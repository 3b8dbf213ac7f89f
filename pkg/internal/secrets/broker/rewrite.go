package broker

import (
	"context"
	"crypto/sha256"
	"slices"

	"github.com/weirproject/weir/pkg/internal/wire/request"
)

// ReplaceBody has Apply send another body: after the guest's signature has been
// verified over its own, and before credentials are put in and it is signed.
func (u *Use) ReplaceBody(body []byte, adjust func(*request.Request)) {
	u.swaps = slices.Insert(u.swaps, 0, func(_ context.Context, r *request.Request) error {
		setBody(r, body)
		adjust(r)
		u.bodyEdited = true
		return nil
	})
}

// DeriveKey returns a key for another purpose, which lasts as long as the broker's own.
func (b *Broker) DeriveKey(purpose string) []byte {
	nonce := sha256.Sum256([]byte(purpose))
	return b.aead.Seal(nil, nonce[:b.aead.NonceSize()], make([]byte, sha256.Size), nil)
}
