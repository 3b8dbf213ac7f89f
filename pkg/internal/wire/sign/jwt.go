package sign

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/go-jose/go-jose/v4"
)

// maxJWT is the length of the longest token that is read.
const maxJWT = 16 << 10

var jwtAlgorithms = []jose.SignatureAlgorithm{
	jose.RS256, jose.RS384, jose.RS512, jose.PS256, jose.PS384, jose.PS512, jose.ES256, jose.ES384, jose.ES512, jose.EdDSA, jose.HS256,
}

// JWT is a signed JSON Web Token.
type JWT struct {
	// Header and Claims hold numbers as json.Number.
	Header, Claims map[string]any

	signed *jose.JSONWebSignature
}

// ParseJWT returns nil if text is not a token with a known algorithm.
func ParseJWT(text string) *JWT {
	if !strings.HasPrefix(text, "ey") || len(text) > maxJWT {
		return nil
	}
	signed, err := jose.ParseSignedCompact(text, jwtAlgorithms)
	if err != nil {
		return nil
	}
	// The library's view of the header leaves out some fields, and rules must see all.
	header, _ := base64.RawURLEncoding.DecodeString(text[:strings.IndexByte(text, '.')])
	t := &JWT{Header: object(header), Claims: object(signed.UnsafePayloadWithoutVerification()), signed: signed}
	if t.Header == nil || t.Claims == nil {
		return nil
	}
	return t
}

func object(text []byte) (fields map[string]any) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	if decoder.UseNumber(); decoder.Decode(&fields) != nil {
		return nil
	}
	return fields
}

// Verify reports whether key signed the token.
func (t *JWT) Verify(key *Key) bool {
	var public any = key.shared
	if key.private != nil {
		public = key.private.Public()
	}
	_, err := t.signed.Verify(public)
	return err == nil
}

// Sign returns a token of Header and Claims as they are now. It encodes them
// anew, so that a key given twice cannot mean one thing here and another there.
func (t *JWT) Sign(key *Key) (string, error) {
	claims, err := json.Marshal(t.Claims)
	if err != nil {
		return "", err
	}
	signing := jose.SigningKey{Algorithm: jose.SignatureAlgorithm(t.signed.Signatures[0].Protected.Algorithm), Key: key.shared}
	if key.private != nil {
		signing.Key = key.private
	}
	var options jose.SignerOptions
	for name, value := range t.Header {
		options.WithHeader(jose.HeaderKey(name), value)
	}
	signer, err := jose.NewSigner(signing, &options)
	if err != nil {
		return "", fmt.Errorf("its key is now %s, which cannot sign with %s", key.family(), signing.Algorithm)
	}
	signed, err := signer.Sign(claims)
	if err != nil {
		return "", err
	}
	return signed.CompactSerialize()
}
