package broker

import (
	"context"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/weirproject/weir/pkg/internal/base/hclfile"
	"github.com/weirproject/weir/pkg/internal/wire/sign"
)

// privateKey is the attribute and the field of an asymmetric key.
const privateKey = "private_key"

func decodeKeyEncoding(r *hclfile.Reader) string {
	return r.OneOf("key_encoding", "text", "text", "base64", "hex")
}

// decodeKey returns the bytes of a shared key. Its errors quote nothing of it.
func decodeKey(text, encoding string) (key []byte, err error) {
	switch encoding {
	case "hex":
		key, err = hex.DecodeString(text)
	case "base64":
		text = strings.NewReplacer("-", "+", "_", "/", "=", "").Replace(text)
		key, err = base64.RawStdEncoding.DecodeString(text)
	default:
		key = []byte(text)
	}
	if err != nil {
		return nil, fmt.Errorf("its secret is not %s", encoding)
	}
	return key, nil
}

// imitateEncoded is imitate for a shared key, whose placeholder has to decode too.
func (h *Holding) imitateEncoded(ctx context.Context, field, encoding string) (string, error) {
	if encoding == "text" {
		return h.imitate(ctx, field)
	}
	value, err := h.read(ctx, field)
	if err == nil {
		_, err = decodeKey(value, encoding)
	}
	return h.issue(field, func() (string, error) {
		bare := strings.TrimRight(value, "=")
		switch {
		case encoding == "hex":
			return random(max(len(value), minPlaceholder), digits+"abcdef"), err
		case len(bare) < minPlaceholder:
			return random(minPlaceholder, base62), err
		}
		return fill(len(bare)-1, "", base62) + "A" + value[len(bare):], err
	})
}

func (h *Holding) decodedSecret(ctx context.Context, field, encoding string) ([]byte, error) {
	value, err := h.Secret(ctx, field)
	if err != nil {
		return nil, err
	}
	key, err := decodeKey(value, encoding)
	return key, h.unavailable(err)
}

// A keyCache spares each request the parsing of a real key that has not changed.
type keyCache struct{ last atomic.Pointer[parsedKey] }

type parsedKey struct {
	text string
	key  *sign.Key
}

func (c *keyCache) parse(text string) (*sign.Key, error) {
	if last := c.last.Load(); last != nil && last.text == text {
		return last.key, nil
	}
	key, err := sign.ParseKey(text)
	if err != nil {
		return nil, fmt.Errorf("its private key: %w", err)
	}
	c.last.Store(&parsedKey{text, key})
	return key, nil
}

// throwaway issues a private key of the real one's kind that nobody trusts.
// unread is why there is no real key, if there is none.
func (h *Holding) throwaway(real *sign.Key, unread error) (text string, err error) {
	text, err = h.issue(privateKey, func() (string, error) {
		if unread != nil {
			return "", unread
		}
		return real.Throwaway()
	})
	if err == nil {
		h.guestKey, err = sign.ParseKey(text)
	}
	return text, err
}
