package sign

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"strings"
)

// maxJWT is the length of the longest token that is read.
const maxJWT = 16 << 10

// JWT is a signed JSON Web Token.
type JWT struct {
	// Header and Claims hold numbers as json.Number.
	Header, Claims map[string]any

	text      string
	signature []byte
	algorithm algorithm
}

// ParseJWT returns nil if text is not a token with a known algorithm.
func ParseJWT(text string) *JWT {
	if !strings.HasPrefix(text, "ey") || len(text) > maxJWT || strings.Count(text, ".") != 2 {
		return nil
	}
	var parts [3][]byte
	for i, part := range strings.Split(text, ".") {
		var err error
		if parts[i], err = base64.RawURLEncoding.DecodeString(strings.TrimRight(part, "=")); err != nil {
			return nil
		}
	}
	t := &JWT{text: text[:strings.LastIndexByte(text, '.')], signature: parts[2]}
	for i, into := range []*map[string]any{&t.Header, &t.Claims} {
		decoder := json.NewDecoder(bytes.NewReader(parts[i]))
		if decoder.UseNumber(); decoder.Decode(into) != nil || *into == nil {
			return nil
		}
	}
	for _, t.algorithm = range algorithms {
		if t.Header["alg"] == t.algorithm.jose {
			return t
		}
	}
	return nil
}

// Verify reports whether key signed the token.
func (t *JWT) Verify(key *Key) bool { return key.verify(t.algorithm, t.text, t.signature) }

// Sign returns a token of Header and Claims as they are now. It encodes them
// anew, so that a key given twice cannot mean one thing here and another there.
func (t *JWT) Sign(key *Key) (string, error) {
	var parts []string
	for _, object := range []map[string]any{t.Header, t.Claims} {
		encoded, err := json.Marshal(object)
		if err != nil {
			return "", err
		}
		parts = append(parts, base64.RawURLEncoding.EncodeToString(encoded))
	}
	text := strings.Join(parts, ".")
	signature, err := key.sign(t.algorithm, text)
	return text + "." + base64.RawURLEncoding.EncodeToString(signature), err
}
