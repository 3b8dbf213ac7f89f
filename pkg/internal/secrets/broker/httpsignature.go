package broker

import (
	"context"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"errors"
	"hash"
	"maps"
	"slices"
	"strings"

	"github.com/weirproject/weir/pkg/internal/base/hclfile"
	"github.com/weirproject/weir/pkg/internal/wire/request"
	"github.com/weirproject/weir/pkg/internal/wire/sign"
)

// httpSignature is a key for HTTP message signatures (RFC 9421).
type httpSignature struct {
	*common
	keyID, algorithm  string
	components        []string // that every signature has to cover
	keyEncoding       string
	variable, fileEnv string
	real              keyCache
}

func decodeHTTPSignature(c *common, r *hclfile.Reader) Credential {
	r.Require("key_id")
	c.decodeHTTP(r)
	if c.decodeSecret(r, privateKey) == c.decodeSecret(r, "secret") {
		r.Errorf("", "give either private_key, or secret for hmac-sha256")
	}
	if !r.Has("env") && !r.Has("file_env") {
		r.Errorf("", "give env or file_env, to say where the guest finds its key")
	}
	s := &httpSignature{
		common: c, keyID: r.String("key_id"), algorithm: r.OneOf("algorithm", "", sign.MessageAlgorithms()...),
		keyEncoding: decodeKeyEncoding(r), variable: c.decodeVariable(r, "env", ""), fileEnv: c.decodeVariable(r, "file_env", ""),
	}
	r.Each("components", func(name string) error {
		s.components = append(s.components, strings.ToLower(name))
		return nil
	})
	return s
}

func (s *httpSignature) provide(ctx context.Context, h *Holding) (err error) {
	var text string
	if s.secrets[privateKey] != nil {
		text, err = h.throwaway(s.key(ctx, h))
	} else if text, err = h.imitateEncoded(ctx, "secret", s.keyEncoding); err == nil {
		var shared []byte
		shared, err = decodeKey(text, s.keyEncoding)
		h.guestKey = sign.SharedKey(shared)
	}
	h.setenv(s.variable, text)
	if s.fileEnv != "" {
		h.setenv(s.fileEnv, h.addFile(".key", text))
	}
	return err
}

func (s *httpSignature) key(ctx context.Context, h *Holding) (*sign.Key, error) {
	if s.secrets[privateKey] == nil {
		text, err := h.read(ctx, "secret")
		if err != nil {
			return nil, err
		}
		shared, err := decodeKey(text, s.keyEncoding)
		return sign.SharedKey(shared), err
	}
	text, err := h.read(ctx, privateKey)
	if err != nil {
		return nil, err
	}
	return s.real.parse(text)
}

func (s *httpSignature) claim(u *Use, h *Holding, r *request.Request) error {
	here := s.hosts.Match(r.Host)
	messages, err := sign.ParseMessages(r)
	if err != nil && here {
		return badSignature(h, err)
	}
	for _, m := range messages {
		switch {
		case m.KeyID == s.keyID && (here || m.Verify(r, h.guestKey, s.algorithm) == nil && !u.hasKey(m.KeyID)):
			err = s.claimMessage(u, h, r, m)
		case here && !u.hasKey(m.KeyID):
			err = foreign("header:Signature", []*Holding{h})
		default:
			continue
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// hasKey reports whether a credential for this host signs under the key id.
func (u *Use) hasKey(id string) bool {
	return slices.ContainsFunc(u.here, func(h *Holding) bool {
		s, ok := h.Credential.(*httpSignature)
		return ok && s.keyID == id
	})
}

var contentDigests = map[string]func() hash.Hash{"sha-256": sha256.New, "sha-512": sha512.New}

func (s *httpSignature) claimMessage(u *Use, h *Holding, r *request.Request, m *sign.Message) error {
	if err := u.admit(h, forHosts); err != nil {
		return err
	}
	if err := m.Verify(r, h.guestKey, s.algorithm); err != nil {
		return badSignature(h, err)
	}
	for _, name := range s.components {
		if !slices.Contains(m.Components, name) && (name != "content-digest" || r.Body.Len() != 0) {
			return outOfScope("a signature by credential %q has to cover %s", s.name, strings.Join(s.components, " "))
		}
	}
	var digests map[string][]byte
	if slices.Contains(m.Components, "content-digest") {
		var err error
		if digests, err = sign.ContentDigests(r); err != nil {
			return badSignature(h, err)
		}
	}
	for name, want := range digests {
		mismatch := badSignature(h, errors.New("the body does not have the Content-Digest that was signed"))
		if err := checkDigest(r, contentDigests[name](), want, mismatch); err != nil {
			return err
		}
	}
	u.signers = append(u.signers, func(ctx context.Context, r *request.Request) error {
		key, err := s.key(ctx, h)
		if err != nil {
			return h.unavailable(err)
		}
		if body, whole := r.Body.Buffered(); whole && u.bodyEdited && digests != nil {
			r.Header.Set("Content-Digest", contentDigest(slices.Sorted(maps.Keys(digests)), body))
		}
		return h.unavailable(m.Sign(r, key))
	})
	return nil
}

func contentDigest(names []string, body []byte) string {
	for i, name := range names {
		h := contentDigests[name]()
		h.Write(body)
		names[i] += "=:" + base64.StdEncoding.EncodeToString(h.Sum(nil)) + ":"
	}
	return strings.Join(names, ", ")
}
