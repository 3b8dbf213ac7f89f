package broker

import (
	"crypto/hmac"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"hash"
	"io"
	"strings"
	"testing"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/wire/request"
)

var b64 = base64.StdEncoding

func mac(h func() hash.Hash, key []byte, message string) []byte {
	m := hmac.New(h, key)
	m.Write([]byte(message))
	return m.Sum(nil)
}

func hexMAC(key, message string) string {
	return hex.EncodeToString(mac(sha256.New, []byte(key), message))
}

// wantSame compares what left with what the client makes when it has the real key.
func wantSame(t *testing.T, got sent, want *request.Request) {
	t.Helper()
	got.Header.Del("Accept-Encoding") // a minting call gains it
	same(t, "the request", fmt.Sprint(got.Query, got.Header, got.body), fmt.Sprint(want.Query, want.Header, string(must(io.ReadAll(want.Body.Reader())))))
}

func TestHMACSchemes(t *testing.T) {
	const (
		url  = "POST https://hooks.test/0/private/AddOrder"
		body = "e\u0301 is not normalised, nor \xff replaced"
		form = "nonce=1616492376594&pair=XBT%2fUSD"
	)
	text, encoded := "whsec_"+"r3alR3alr3alR3alr3alR3al", b64.EncodeToString([]byte(strings.Repeat("\xfe\x01k", 21)+"!"))
	for name, c := range map[string]struct {
		rules, secret string
		client        func(g *guest, key string) *request.Request
	}{
		"the default": {`message = "${request.headers["x-timestamp"]}.${request.body}"
			signature = "header:X-Signature"`, text, func(g *guest, key string) *request.Request {
			return g.request(url, body, "X-Timestamp: 17", "X-Signature: "+hexMAC(key, "17."+body))
		}},
		"Stripe": {`message = "${field(request.headers["stripe-signature"], "t")}.${request.body}"
			signature = "header:Stripe-Signature"
			prefix = "v1="`, text, func(g *guest, key string) *request.Request {
			return g.request(url, body, "Stripe-Signature: t=17,v1="+hexMAC(key, "17."+body)+",v0=old")
		}},
		"Slack": {`message = "v0:${request.headers["x-slack-request-timestamp"]}:${request.body}"
			signature = "header:X-Slack-Signature"
			prefix = "v0="`, codeKey, func(g *guest, key string) *request.Request {
			return g.request(url, body, "X-Slack-Request-Timestamp: 17", "X-Slack-Signature: v0="+hexMAC(key, "v0:17:"+body))
		}},
		"GitHub": {`message = request.body
			signature = "header:X-Hub-Signature-256"
			prefix = "sha256="`, "short", func(g *guest, key string) *request.Request {
			return g.request(url, body, "X-Hub-Signature-256: sha256="+hexMAC(key, body))
		}},
		"Coinbase": {`message = "${request.headers["cb-access-timestamp"]}${request.method}${request.target}${request.body}"
			signature = "header:CB-ACCESS-SIGN"
			key_encoding = "base64"
			encoding = "base64"`, encoded, func(g *guest, key string) *request.Request {
			sum := mac(sha256.New, must(b64.DecodeString(key)), "17POST/0/private/AddOrder?a=b"+body)
			return g.request(url+"?a=b", body, "CB-ACCESS-TIMESTAMP: 17", "CB-ACCESS-SIGN: "+b64.EncodeToString(sum))
		}},
		"Binance in the query": {`message = "${request.query_string}${request.body}"
			signature = "query:signature"`, text, func(g *guest, key string) *request.Request {
			return g.request(url+"?a=%2f&signature="+hexMAC(key, "a=%2f"+form), form, asForm)
		}},
		"Binance in the form, in upper case": {`message = "${request.query_string}${request.body}"
			signature = "form:signature"`, text, func(g *guest, key string) *request.Request {
			return g.request(url+"?a=b", form+"&signature="+strings.ToUpper(hexMAC(key, "a=b"+form)), asForm)
		}},
		"Kraken": {`message = "${request.path}${sha256("${request.form.nonce}${request.body}")}"
			signature = "header:API-Sign"
			algorithm = "sha512"
			key_encoding = "base64"
			encoding = "base64"`, encoded, func(g *guest, key string) *request.Request {
			inner := sha256.Sum256([]byte("1616492376594" + form))
			sum := mac(sha512.New, must(b64.DecodeString(key)), "/0/private/AddOrder"+string(inner[:]))
			return g.request(url, form, asForm, "API-Sign: "+b64.EncodeToString(sum))
		}},
		"a hex key and a JSON field": {`message = "${request.json.order.id}${hex(sha512(request.url))}"
			signature = "header:Authorization"
			key_encoding = "hex"`, codeKey, func(g *guest, key string) *request.Request {
			message := fmt.Sprintf("7%x", sha512.Sum512([]byte(url[len("POST "):])))
			return g.request(url, `{"order":{"id":7}}`, asJSON, "Authorization: HMAC me:"+hexMAC(string(must(hex.DecodeString(key))), message))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			g := newGuest(t, "credential \"hmac\" \"h\" {\nenv = \"KEY\"\nhosts = [\"hooks.test\"]\nsecret = file(\"key\")\n"+c.rules+"\n}", "key", c.secret)
			wantSame(t, g.send(c.client(g, g.env("KEY"))), c.client(g, c.secret))
			g.refused(c.client(g, g.on(g.broker, "second").env("KEY")), api.ReasonBadSignature, "does not match")

			elsewhere := c.client(g, g.env("KEY"))
			elsewhere.Host = "else.test"
			wantSame(t, g.send(elsewhere), c.client(g, g.env("KEY")))
		})
	}
}

func TestAnHMACCoversTheRequestAsItLeaves(t *testing.T) {
	const block = `credential "hmac" %q {
		env       = %[1]q
		hosts     = ["hooks.test"]
		secret    = file(%[1]q)
		message   = "${request.headers["x-api-key"]}${request.body}"
		signature = "header:X-Signature"
	}
	`
	g := newGuest(t, fmt.Sprintf(block, "ONE")+fmt.Sprintf(block, "TWO")+`credential "token" "id" {
		env    = "ID"
		hosts  = ["hooks.test"]
		secret = file("id")
	}`, "ONE", "the first real secret", "TWO", "the second real secret", "id", payKey)
	client := func(id, key, body string) *request.Request {
		return g.request("POST https://hooks.test/", body, "X-Api-Key: "+id, "X-Signature: "+hexMAC(key, id+body))
	}
	wantSame(t, g.send(client(g.env("ID"), g.env("ONE"), "x")), client(payKey, "the first real secret", "x"))
	wantSame(t, g.send(client(g.env("ID"), g.env("TWO"), "x")), client(payKey, "the second real secret", "x"))
	g.refused(client(g.env("ID"), g.env("ONE"), strings.Repeat("x", request.PeekLimit+1)), api.ReasonTooLarge, "sign it")
	g.refused(g.request("POST https://hooks.test/", "", "X-Signature: 00"), api.ReasonBadSignature, `request.headers["x-api-key"] exactly once`)
}

func TestAzureSharedKey(t *testing.T) {
	real := b64.EncodeToString([]byte(strings.Repeat("\xfe\x01kz", 16)))
	g := newGuest(t, `credential "azure" "blobs" {
		hosts   = ["acct.blob.test"]
		account = "acct"
		key     = file("key")
	}`, "key", real)
	client := func(host, account, key string) *request.Request {
		text := "PUT\n\n\n4\n\ntext/plain\nthe date\n\n\n\n\n\nx-ms-meta-a_:1\nx-ms-meta-a1:2\n/" + account + "/box/a%20b\nblockid:YQ==\ncomp:block"
		return g.request("PUT https://"+host+"/box/a%20b?comp=block&blockid=YQ%3D%3D", "data", "Content-Type: text/plain", "Date: the date",
			"X-Ms-Meta-A1: 2", "X-Ms-Meta-A_: 1", "Authorization: SharedKey "+account+":"+b64.EncodeToString(mac(sha256.New, must(b64.DecodeString(key)), text)))
	}
	p := g.env("AZURE_STORAGE_KEY")
	same(t, "the connection string has the placeholder", strings.Contains(g.env("AZURE_STORAGE_CONNECTION_STRING"), p), true)
	wantSame(t, g.send(client("acct.blob.test", "acct", p)), client("acct.blob.test", "acct", real))
	g.refused(client("acct.blob.test", "acct", real), api.ReasonBadSignature, "does not match")
	g.refused(client("acct.blob.test", "theirs", real), api.ReasonForeignCredential, "")
	g.refused(client("else.test", "acct", p), api.ReasonCredentialScope, "goes only to")
}
