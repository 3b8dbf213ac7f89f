//go:build interop

package interop

import (
	"bytes"
	"compress/zlib"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"io"
	"strings"
	"testing"

	"github.com/weirproject/weir/test/internal/lab"
)

const (
	fixtureRepo = "acme/app"
	fixtureHome = "/home/agent/app/"
	fixtureKey  = "tests/fixtures/server.key"
	fixtureJWT  = "tests/fixtures/session.jwt"
	fixtureEnv  = ".env.example"
)

// fixture is an ordinary repository's files, of which some look like secrets.
type fixture map[string]string

func newFixture(t testing.TB) fixture {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		t.Fatal(err)
	}
	private, _ := x509.MarshalPKCS8PrivateKey(key)
	public, _ := x509.MarshalPKIXPublicKey(&key.PublicKey)
	encode := func(text string) string { return base64.RawURLEncoding.EncodeToString([]byte(text)) }
	return fixture{
		fixtureKey:                  string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})),
		"tests/fixtures/server.pub": string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: public})),
		fixtureJWT:                  encode(`{"alg":"HS256","typ":"JWT"}`) + "." + encode(`{"sub":"tester","exp":1700000000}`) + "." + encode(rand.Text()) + "\n",
		fixtureEnv: "DATABASE_URL=postgres://app:devOnly42x@localhost:5432/app\n" +
			"REDIS_URL=redis://:l0calCache7@localhost:6379/0\n" +
			"SESSION_SECRET=q7Zx2Lm9Vb4Nc8Kd1Rt6Yw3Hs5Jf0GpA\n" +
			"WEBHOOK_TOKEN=Ue5Tn1Bq8Mz3Xc7Wk2Ly9Dv4Ps6Ra0Hg\n",
		"tests/run.sh": "set -e\n" +
			"openssl pkey -in " + fixtureKey + " -check -noout\n" +
			"openssl pkey -in " + fixtureKey + " -pubout | cmp - tests/fixtures/server.pub\n" +
			"echo all tests passed\n",
	}
}

// keyLines returns the key's lines, without the first and the last, which only say what it is.
func (f fixture) keyLines() []string {
	lines := strings.Split(strings.TrimSpace(f[fixtureKey]), "\n")
	return lines[1 : len(lines)-1]
}

// keyLinesIn counts the key's lines of which text has any 16 characters in a row.
func (f fixture) keyLinesIn(text string) (n int) {
	for _, line := range f.keyLines() {
		width := min(16, len(line))
		for i := 0; i+width <= len(line); i++ {
			if strings.Contains(text, line[i:i+width]) {
				n++
				break
			}
		}
	}
	return n
}

// pushedTo returns all that inflates in the packs that an origin has got.
func pushedTo(origin *lab.Origin) string {
	var objects strings.Builder
	for _, r := range origin.Requests() {
		_, pack, _ := bytes.Cut(r.Body, []byte("PACK"))
		for i := range pack {
			if z, err := zlib.NewReader(bytes.NewReader(pack[i:])); err == nil {
				_, _ = io.Copy(&objects, z)
			}
		}
	}
	return objects.String()
}
