package broker

import (
	"context"
	"crypto/hmac"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"encoding/hex"
	"hash"
	"maps"
	"slices"
	"strings"

	"github.com/weirproject/weir/pkg/internal/base/hclfile"
	"github.com/weirproject/weir/pkg/internal/wire/request"
	"github.com/weirproject/weir/pkg/internal/wire/sign"
)

var (
	hmacAlgorithms = map[string]func() hash.Hash{
		"sha1": sha1.New, "sha256": sha256.New, "sha384": sha512.New384, "sha512": sha512.New,
	}
	hmacEncodings = map[string]func([]byte) string{
		"hex": hex.EncodeToString, "base64": base64.StdEncoding.EncodeToString, "base64url": base64.RawURLEncoding.EncodeToString,
	}
)

// hmacKey is a shared secret that signs a message made from the request.
type hmacKey struct {
	*common
	variable              string
	message               template
	usesBody              bool
	place                 slot
	prefix                string
	hash                  func() hash.Hash
	encoding, keyEncoding string
}

func decodeHMAC(c *common, r *hclfile.Reader) Credential {
	r.Require("env", "secret", "message", "signature")
	c.decodeHTTP(r)
	c.decodeSecret(r, "secret")
	k := &hmacKey{
		common: c, variable: c.decodeVariable(r, "env", ""), prefix: r.String("prefix"), keyEncoding: decodeKeyEncoding(r),
		hash:     hmacAlgorithms[r.OneOf("algorithm", "sha256", slices.Sorted(maps.Keys(hmacAlgorithms))...)],
		encoding: r.OneOf("encoding", "hex", slices.Sorted(maps.Keys(hmacEncodings))...),
	}
	if expr := r.Expr("message"); expr != nil {
		compiler := templateCompiler{r: r}
		k.message = compiler.compile(expr)
		k.usesBody = compiler.usesBody
	}
	if r.Has("signature") {
		var err error
		if k.place, err = parseSlot(r.String("signature")); err != nil {
			r.Errorf("signature", "%v", err)
		} else if !slices.Contains([]string{inHeader, inQuery, inForm}, k.place.kind) {
			r.Errorf("signature", "a signature goes in \"header:NAME\", \"query:NAME\" or \"form:NAME\"")
		}
	}
	return k
}

func (k *hmacKey) provide(ctx context.Context, h *Holding) error {
	placeholder, err := h.imitateEncoded(ctx, "secret", k.keyEncoding)
	h.setenv(k.variable, placeholder)
	return err
}

func (k *hmacKey) claim(u *Use, h *Holding, r *request.Request) error {
	// At another host the signature is only text, made with a worthless key.
	if !k.hosts.Match(r.Host) || slices.Contains(u.settled, k.place) {
		return nil
	}
	if k.place.fitsBody(r) {
		if _, err := wholeBody(r, "find its signature"); err != nil {
			return err
		}
	}
	values := k.place.values(r)
	if len(values) == 0 || k.place.isDefault() && slices.ContainsFunc(values, u.wallet.broker.recognises) {
		return nil
	}
	guest, err := k.verify(h, r, values)
	if err != nil {
		if k.hasSuccessor(u, h) {
			return nil
		}
		return badSignature(h, err)
	}
	if err := u.admit(h, forHosts); err != nil {
		return err
	}
	u.settle(k.place)
	u.expected = append(u.expected, guest)
	u.signers = append(u.signers, func(ctx context.Context, r *request.Request) error {
		key, err := h.decodedSecret(ctx, "secret", k.keyEncoding)
		if err != nil {
			return err
		}
		real, err := k.compute(r, key)
		if err != nil {
			return badSignature(h, err)
		}
		if k.encoding == "hex" && guest != strings.ToLower(guest) {
			real = strings.ToUpper(real)
		}
		u.hide(real)
		return u.edit(r, k.place, func(value string) string { return strings.Replace(value, k.prefix+guest, k.prefix+real, 1) })
	})
	return nil
}

// hasSuccessor reports whether a later credential signs in the same place at
// this host, so that the signature may be that one's.
func (k *hmacKey) hasSuccessor(u *Use, h *Holding) bool {
	return slices.ContainsFunc(u.here[slices.Index(u.here, h)+1:], func(other *Holding) bool {
		next, ok := other.Credential.(*hmacKey)
		return ok && next.place == k.place
	})
}

// verify returns the guest's signature. It may stand among other things, as in
// Stripe's header, so it is found by being right.
func (k *hmacKey) verify(h *Holding, r *request.Request, values []string) (string, error) {
	key, err := decodeKey(h.Placeholder("secret"), k.keyEncoding)
	if err != nil {
		return "", err
	}
	want, err := k.compute(r, key)
	if err != nil {
		return "", err
	}
	if k.encoding == "hex" && !strings.Contains(values[0], k.prefix+want) {
		want = strings.ToUpper(want)
	}
	if len(values) > 1 || !strings.Contains(values[0], k.prefix+want) {
		return "", sign.ErrMismatch
	}
	return want, nil
}

func (k *hmacKey) compute(r *request.Request, key []byte) (string, error) {
	// A signature cannot cover itself.
	covered := *r
	if k.usesBody || k.place.kind == inForm {
		body, err := wholeBody(r, "sign it")
		if err != nil {
			return "", err
		}
		if k.place.kind == inForm {
			covered.Body = request.Bytes([]byte(sign.ParseParams(string(body)).Without(k.place.name).String()))
		}
	}
	if k.place.kind == inQuery {
		covered.Query = sign.ParseParams(r.Query).Without(k.place.name).String()
	}
	message, err := k.message(&covered)
	mac := hmac.New(k.hash, key)
	mac.Write([]byte(message))
	return hmacEncodings[k.encoding](mac.Sum(nil)), err
}
