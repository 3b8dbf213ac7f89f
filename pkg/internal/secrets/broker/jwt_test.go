package broker

import (
	"crypto"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/wire/request"
)

func pemOf(key any) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(key))}))
}

func newEd25519() string {
	return pemOf(ed25519.NewKeyFromSeed([]byte((rand.Text() + rand.Text())[:32])))
}

// signWith uses RS256 or Ed25519, whose signatures can be compared.
func signWith(pemText, message string) []byte {
	b, _ := pem.Decode([]byte(pemText))
	key := must(x509.ParsePKCS8PrivateKey(b.Bytes)).(crypto.Signer)
	if _, ok := key.(*rsa.PrivateKey); ok {
		sum := sha256.Sum256([]byte(message))
		return must(key.Sign(nil, sum[:], crypto.SHA256))
	}
	return must(key.Sign(nil, []byte(message), crypto.Hash(0)))
}

func makeJWT(key, header, claims string) string {
	encode := base64.RawURLEncoding.EncodeToString
	text := encode([]byte(header)) + "." + encode([]byte(claims))
	return text + "." + encode(signWith(key, text))
}

func TestAGitHubApp(t *testing.T) {
	real := newEd25519()
	g := newGuest(t, `credential "jwt" "app" {
		hosts        = ["api.code.test", "code.test"]
		issuer       = 1234
		private_key  = file("key")
		env          = "KEY"
		max_lifetime = "10m"
	}`, "key", real)
	const header = `{"alg":"EdDSA","typ":"JWT"}`
	exp := time.Now().Add(9 * time.Minute).Unix()
	claims := fmt.Sprintf(`{"exp":%d,"iat":1,"iss":1234}`, exp)
	call := func(host, token string) *request.Request {
		return g.request("POST https://"+host+"/app/installations/7/access_tokens", "", "Authorization: Bearer "+token)
	}
	token := makeJWT(g.env("KEY"), header, claims)
	s := g.send(call("api.code.test", token))
	wantSame(t, s, call("api.code.test", makeJWT(real, header, claims)))
	p := jsonField(must(s.answer(201, `{"token":"ghs_`+mintedToken+`"}`)), "token")
	same(t, "the placeholder's start", p[:15], "ghs_PLACEHOLDER")
	same(t, "the token sent", g.bearer("code.test", p), "ghs_"+mintedToken)

	g.refused(call("else.test", token), api.ReasonCredentialScope, "goes only to")
	g.refused(call("api.code.test", makeJWT(newEd25519(), header, claims)), api.ReasonBadSignature, "sandbox's key")
	g.refused(call("api.code.test", makeJWT(newEd25519(), header, `{"iss":99}`)), api.ReasonForeignCredential, "")
	g.refused(call("api.code.test", makeJWT(g.env("KEY"), `{"alg":"EdDSA","jku":"https://else.test"}`, claims)), api.ReasonCredentialScope, "jku")
	for more, detail := range map[string]string{
		`"sub":"admin"`: "sub", `"aud":["a"]`: "aud", `"scope":"all"`: "scope", `"role":"admin"`: "role",
		fmt.Sprintf(`"exp":%d`, exp+3600): "expire within 10m", `"exp":"never"`: "expire within",
	} {
		g.refused(call("api.code.test", makeJWT(g.env("KEY"), header, claims[:len(claims)-1]+","+more+"}")), api.ReasonCredentialScope, detail)
	}
	twice := makeJWT(g.env("KEY"), header, `{"iat":2,`+claims[1:])
	wantSame(t, g.send(call("api.code.test", twice)), call("api.code.test", makeJWT(real, header, claims)))
}

func TestAServiceAccount(t *testing.T) {
	real := pemOf(must(rsa.GenerateKey(rand.Reader, 1024)))
	g := newGuest(t, `credential "jwt" "mail" {
		hosts           = ["mail.test"]
		service_account = file("account")
		subjects        = ["me@corp.test"]
		scopes          = ["read"]
	}`, "account", string(must(json.Marshal(map[string]string{
		"type": "service_account", "client_email": "robot@corp.test", "private_key": real, "private_key_id": "real-id",
	}))))
	file := string(g.Files()[0].Content)
	if g.Files()[0].Path != g.env("GOOGLE_APPLICATION_CREDENTIALS") || strings.Contains(file, "real-id") || jsonField(file, privateKey) == real {
		t.Fatalf("the guest has %s", file)
	}
	call := func(key, id, scope, sub string) *request.Request {
		claims := fmt.Sprintf(`{"aud":%q,"exp":%d,"iss":"robot@corp.test","scope":%q,"sub":%q}`, googleTokenURL, 1, scope, sub)
		return g.request("POST "+jsonField(file, "token_uri"), "grant_type=jwt&assertion="+makeJWT(key, `{"alg":"RS256","kid":"`+id+`"}`, claims), asForm)
	}
	key, id := jsonField(file, privateKey), jsonField(file, "private_key_id")
	s := g.send(call(key, id, "read", "me@corp.test"))
	wantSame(t, s, call(real, "real-id", "read", "me@corp.test"))
	p := jsonField(must(s.answer(200, `{"access_token":"ya29.`+mintedToken+`"}`)), "access_token")
	same(t, "the token sent", g.bearer("mail.test", p), "ya29."+mintedToken)
	wantSame(t, g.send(call(key, id, "write read", "me@corp.test")), call(real, "real-id", "read", "me@corp.test"))
	g.refused(call(key, id, "write", "me@corp.test"), api.ReasonCredentialScope, "scope has to be among [read]")
	g.refused(call(key, id, "read", "boss@corp.test"), api.ReasonCredentialScope, "sub has to be among")
}

func TestMessageSignatures(t *testing.T) {
	real := newEd25519()
	g := newGuest(t, `credential "http_signature" "bank" {
		hosts       = ["bank.test"]
		key_id      = "k1"
		private_key = file("key")
		env         = "KEY"
		components  = ["@authority", "content-digest"]
	}`, "key", real)
	client := func(key, host, id, signed, body string) *request.Request {
		sum := sha256.Sum256([]byte(signed))
		digest := "sha-256=:" + b64.EncodeToString(sum[:]) + ":"
		input, base := `("@authority");keyid="`+id+`"`, `"@authority": `+host+"\n"
		if signed != "" {
			input, base = `("@authority" "content-digest");keyid="`+id+`"`, base+`"content-digest": `+digest+"\n"
		}
		signature := b64.EncodeToString(signWith(key, base+`"@signature-params": `+input))
		return g.request("POST https://"+host+"/", body, "Content-Digest: "+digest, "Signature-Input: s="+input, "Signature: s=:"+signature+":")
	}
	key := g.env("KEY")
	for _, body := range []string{"", "pay 5", large} {
		got, want := g.send(client(key, "bank.test", "k1", body, body)), client(real, "bank.test", "k1", body, body)
		same(t, "the signature", got.Header.Get("Signature"), want.Header.Get("Signature"))
		same(t, "the body's length", len(got.body), len(body))
	}
	g.refused(client(key, "bank.test", "k1", "pay 5", "pay 9"), api.ReasonBadSignature, "Content-Digest")
	g.refused(client(key, "bank.test", "k1", "pay 5", large), api.ReasonBadSignature, "Content-Digest")
	g.refused(client(key, "bank.test", "k1", "", "pay 9"), api.ReasonCredentialScope, "has to cover")
	g.refused(client(newEd25519(), "bank.test", "k1", "", ""), api.ReasonBadSignature, "does not match")
	g.refused(client(newEd25519(), "bank.test", "k2", "", ""), api.ReasonForeignCredential, "")
	g.refused(client(key, "else.test", "k1", "", ""), api.ReasonCredentialScope, "goes only to")
}
