package sign

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/golang-jwt/jwt/v5"
)

// maxJWT is the length of the longest token that is read.
const maxJWT = 16 << 10

var (
	jwtAlgorithms = []string{"RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA", "HS256"}
	// Some older clients pad their base64, and servers take it.
	jwtParser = jwt.NewParser(jwt.WithPaddingAllowed(), jwt.WithJSONNumber(), jwt.WithoutClaimsValidation())
)

// JWT is a signed JSON Web Token.
type JWT struct {
	// Header and Claims hold numbers as json.Number.
	Header, Claims map[string]any

	text   string
	method jwt.SigningMethod
}

// ParseJWT returns nil if text is not a token with a known algorithm.
func ParseJWT(text string) *JWT {
	if !strings.HasPrefix(text, "ey") || len(text) > maxJWT {
		return nil
	}
	var claims jwt.MapClaims
	token, _, err := jwtParser.ParseUnverified(text, &claims)
	if err != nil || claims == nil || !slices.Contains(jwtAlgorithms, token.Method.Alg()) {
		return nil
	}
	return &JWT{Header: token.Header, Claims: claims, text: text, method: token.Method}
}

// Verify reports whether key signed the token.
func (t *JWT) Verify(key *Key) bool {
	var public any = key.shared
	if key.private != nil {
		public = key.private.Public()
	}
	_, err := jwtParser.Parse(t.text, func(*jwt.Token) (any, error) { return public, nil })
	return err == nil
}

// Sign returns a token of Header and Claims as they are now. It encodes them
// anew, so that a key given twice cannot mean one thing here and another there.
func (t *JWT) Sign(key *Key) (string, error) {
	var private any = key.shared
	if key.private != nil {
		private = key.private
	}
	token := jwt.Token{Method: t.method, Header: map[string]any{}, Claims: jwt.MapClaims(t.Claims)}
	maps.Copy(token.Header, t.Header)
	token.Header["alg"] = t.method.Alg()
	text, err := token.SignedString(private)
	if err != nil {
		return "", fmt.Errorf("its key is now %s, which cannot sign with %s", key.family(), t.method.Alg())
	}
	return text, nil
}
