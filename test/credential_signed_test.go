package test

import (
	"crypto/ed25519"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

func sharedKeyMAC(key []byte, message string) []byte {
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(message))
	return mac.Sum(nil)
}

func newSigningKey() string {
	_, key, _ := ed25519.GenerateKey(nil)
	der, _ := x509.MarshalPKCS8PrivateKey(key)
	return string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}))
}

func signWithPEM(text, message string) []byte {
	block, _ := pem.Decode([]byte(text))
	key, _ := x509.ParsePKCS8PrivateKey(block.Bytes)
	return ed25519.Sign(key.(ed25519.PrivateKey), []byte(message))
}

// Each type must turn what a client signs with the guest's key into what it
// would have signed with the real one, and refuse any other key.
func TestSigningKeysStayInWeir(t *testing.T) {
	t.Parallel()
	std, expiry := base64.StdEncoding, time.Now().Add(30*time.Minute).Unix()
	for typ, c := range map[string]struct {
		attributes, variable, real, wrong string
		headers                           func(key string) []string
	}{
		"hmac": {`env = "KEY"
			secret    = file("real")
			message   = "${request.headers["x-timestamp"]}.${request.body}"
			signature = "header:X-Signature"`, "KEY", "whsec_" + "Zq4Tn8Wc2Lx6Vb0Hs5Jd9Rk3", "wrong", func(key string) []string {
			return []string{"X-Timestamp: 17", fmt.Sprintf("X-Signature: %x", sharedKeyMAC([]byte(key), "17.data"))}
		}},
		"azure": {`account = "acct"
			key = file("real")`, "AZURE_STORAGE_KEY", strings.Repeat("Zq4/Tn8+Wc2Lx6Vb0Hs5J", 4) + "dA==", "d3Jvbmc=", func(key string) []string {
			raw, _ := std.DecodeString(key)
			return []string{"Authorization: SharedKey acct:" + std.EncodeToString(sharedKeyMAC(raw, "PUT\n\n\n4\n\n\n\n\n\n\n\n\n/acct/thing"))}
		}},
		"http_signature": {`env = "KEY"
			key_id      = "k1"
			private_key = file("real")`, "KEY", newSigningKey(), newSigningKey(), func(key string) []string {
			const input = `("@method" "@target-uri");keyid="k1"`
			base := "\"@method\": PUT\n\"@target-uri\": https://api.example.com/thing\n\"@signature-params\": " + input
			return []string{"Signature-Input: s=" + input, "Signature: s=:" + std.EncodeToString(signWithPEM(key, base)) + ":"}
		}},
		"jwt": {`env = "KEY"
			issuer      = "app"
			private_key = file("real")`, "KEY", newSigningKey(), newSigningKey(), func(key string) []string {
			encode := base64.RawURLEncoding.EncodeToString
			text := encode([]byte(`{"alg":"EdDSA"}`)) + "." + encode(fmt.Appendf(nil, `{"exp":%d,"iss":"app"}`, expiry))
			return []string{"Authorization: Bearer " + text + "." + encode(signWithPEM(key, text))}
		}},
	} {
		t.Run(typ, func(t *testing.T) {
			t.Parallel()
			l := lab.New(t)
			l.Write("real", c.real)
			origin := l.Origin("api.example.com", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				repeatRequest(w, r)
				fmt.Fprint(w, c.real)
			}))
			s := credentialLab(l, fmt.Sprintf("credential %q \"c\" {\nhosts = [\"api.example.com\"]\n%s\n}", typ, c.attributes), "c").Create()
			put := func(key string) lab.Reply {
				return s.Fetch("PUT", "https://api.example.com/thing", "data", c.headers(key)...)
			}

			wantCredentialRefusal(l, put(c.wrong), api.ReasonBadSignature)
			received := wantPassed(t, put(s.Exec(`printenv "$1"`, c.variable).OK()))
			for _, header := range c.headers(c.real) {
				name, want, _ := strings.Cut(header, ": ")
				if got := origin.Last().Header.Get(name); got != want || len(origin.Requests()) != 1 {
					t.Errorf("the origin got %s: %s, want %s", name, got, want)
				}
			}
			l.WaitFlow(api.Event{Verdict: api.VerdictAllow, Credentials: []string{"c"}})
			lines := strings.Split(c.real, "\n")
			wantNothingReal(l, s, received, lines[min(1, len(lines)-1)])
		})
	}
}

func TestOAuthTokensStayInWeirAcrossARestart(t *testing.T) {
	t.Parallel()
	const secret, refresh, access = "GOCSPX-" + "Zq4Tn8Wc2Lx6Vb0Hs5Jd9Rk3Mf7Y", "1//" + "Ga5Ue9Ci3Ko8Bw2Dt6Nz0Xh4Qs7Lr", "ya29." + "Hs5Jd9Rk3Mf7Yp1Ga5Ue9Ci3Ko8Bw2"
	l := lab.New(t)
	var generation atomic.Int64
	l.Origin("login.example.com", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.FormValue("client_secret") != secret || r.FormValue("refresh_token") != fmt.Sprint(refresh, generation.Load()) {
			http.Error(w, "invalid_grant "+r.Form.Encode(), http.StatusBadRequest)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"access_token":"%s%d","refresh_token":"%s%[2]d"}`, access, generation.Add(1), refresh)
	}))
	mail := l.Origin("mail.example.com", http.HandlerFunc(repeatRequest))
	l.Setenv("REAL_SECRET", secret)
	l.Setenv("REAL_REFRESH", refresh+"0")
	d := credentialLab(l, `credential "oauth2" "mail" {
		hosts         = ["mail.example.com"]
		token_url     = "https://login.example.com/token"
		client_id     = "app"
		client_secret = env("REAL_SECRET")
		refresh_token = env("REAL_REFRESH")
	}`, "mail")
	const trade = `curl -sS --fail-with-body "$OAUTH_TOKEN_URL" -d grant_type=refresh_token -d "client_secret=$OAUTH_CLIENT_SECRET" -d "refresh_token=$OAUTH_REFRESH_TOKEN"`
	s := d.Create()
	received := s.Exec(trade).OK()
	var tokens map[string]string
	if err := json.Unmarshal([]byte(received), &tokens); err != nil {
		t.Fatal(err)
	}
	d.Kill()
	d.Start()
	received += wantPassed(t, s.Fetch("GET", "https://mail.example.com/", "", "Authorization: Bearer "+tokens["access_token"]))
	if got := mail.Last().Header.Get("Authorization"); got != "Bearer "+access+"1" {
		t.Errorf("the origin got %s", got)
	}
	// The service accepts each refresh token once, so these pass only in turn.
	received += d.Create().Exec(`for i in 1 2 3 4; do ` + trade + ` & done; wait`).OK()
	if generation.Load() != 5 {
		t.Errorf("%d refreshes of 5 passed: %s", generation.Load(), received)
	}
	wantNothingReal(l, s, received, secret, refresh, access)
}
