package test

import (
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"
	"testing"

	"github.com/coder/websocket"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

const (
	realPayKey  = "sk_live_" + "Zq4Tn8Wc2Lx6Vb0Hs5Jd9Rk3"
	realCodeKey = "ghp_" + "Mf7Yp1Ga5Ue9Ci3Ko8Bw2Dt6Nz0Xh4Qs7Lr1"
)

// credentialLab serves rules whose policy allows every host under example.com.
func credentialLab(l *lab.Lab, credentials string, names ...string) *lab.Daemon {
	l.T.Helper()
	list, _ := json.Marshal(append([]string{}, names...))
	l.Rules(fmt.Sprintf("%s\npolicy \"p\" {\ncredentials = %s\nallow \"all\" { hosts = [\"*.example.com\"] }\n}", credentials, list))
	return l.Serve()
}

// twoKeys gives a key each to pay.example.com and code.example.com.
func twoKeys(l *lab.Lab, forPay string) *lab.Daemon {
	l.T.Helper()
	l.Write("pay.key", realPayKey+"\n")
	l.Setenv("CODE_KEY", realCodeKey)
	return credentialLab(l, `
		credential "token" "pay" {
		  env    = "PAY_KEY"
		  hosts  = ["pay.example.com"]
		  secret = file("pay.key")
		  `+forPay+`
		}
		credential "token" "code" {
		  env    = "CODE_KEY"
		  hosts  = ["code.example.com"]
		  secret = env("CODE_KEY")
		}`, "pay", "code")
}

// wantCredentialRefusal checks that the guest and the log both have the reason.
func wantCredentialRefusal(l *lab.Lab, reply lab.Reply, reason api.Reason) api.Problem {
	l.T.Helper()
	var problem api.Problem
	if err := json.Unmarshal([]byte(reply.Text), &problem); err != nil || reply.StatusCode < 400 || problem.Reason != reason {
		l.T.Fatalf("got %d %.400s, want %s", reply.StatusCode, reply.Text, reason)
	}
	l.WaitFlow(api.Event{ID: problem.ID, Reason: reason})
	return problem
}

func wantPassed(t testing.TB, reply lab.Reply) string {
	t.Helper()
	if reply.StatusCode != http.StatusOK {
		t.Fatalf("got %d %.400s", reply.StatusCode, reply.Text)
	}
	return reply.Text
}

// wantNothingReal searches all that a guest has and was sent, the log and the state.
func wantNothingReal(l *lab.Lab, s *lab.Sandbox, received string, secrets ...string) {
	l.T.Helper()
	s.Exec(`env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline /etc/weir/credentials/* 2>/dev/null; true`).OK()
	l.Weir("show", s.ID, "--json").OK()
	for _, secret := range secrets {
		encoded := base64.RawStdEncoding.EncodeToString([]byte(secret))
		forms := []string{secret, url.QueryEscape(secret), encoded[:len(encoded)-1]}
		l.NoLeak(forms...)
		for _, form := range forms {
			if strings.Contains(received, form) {
				l.T.Errorf("the guest was sent %q", form)
			}
		}
	}
}

// repeatRequest is a careless service, which answers with all that it got.
func repeatRequest(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	w.Header().Set("X-Got", r.Header.Get("Authorization"))
	fmt.Fprintln(w, r.RequestURI, r.Header, string(body))
}

func TestTheOriginGetsTheKeyAndTheGuestNever(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	pay := l.Origin("pay.example.com", http.HandlerFunc(repeatRequest))
	s := twoKeys(l, "").Create()
	got := s.Exec(`curl -sSi -u "$PAY_KEY:" https://pay.example.com/basic && curl -sSi -H "Authorization: Bearer $PAY_KEY" https://pay.example.com/bearer`).OK()
	all := pay.Requests()
	if user, _, _ := (&http.Request{Header: all[0].Header}).BasicAuth(); user != realPayKey || all[1].Header.Get("Authorization") != "Bearer "+realPayKey {
		t.Errorf("the origin got %v", all)
	}
	if p := s.Env("PAY_KEY"); !strings.HasPrefix(p, "sk_live_PLACEHOLDER_") || len(p) != len(realPayKey) || strings.Count(got, "Bearer "+p) != 2 {
		t.Errorf("the guest holds %s, and got %s", p, got)
	}
	l.WaitFlow(api.Event{Path: "/bearer", Verdict: api.VerdictAllow, Credentials: []string{"pay"}})
	wantNothingReal(l, s, got, realPayKey, realCodeKey)
}

func TestAPlaceholderWorksOnlyWhereItBelongs(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	pay, code, plain := l.Origin("pay.example.com", nil), l.Origin("code.example.com", nil), l.Origin("plain.example.com", nil)
	d := twoKeys(l, "")
	s, neighbour := d.Create(), d.Create()
	own, theirs := "Authorization: Bearer "+s.Env("PAY_KEY"), "Authorization: Bearer somebody-elses-key"
	for _, c := range []struct {
		url, header string
		reason      api.Reason
	}{
		{"https://code.example.com/", own, api.ReasonCredentialScope},
		{"https://plain.example.com/", own, api.ReasonCredentialScope},
		{"http://pay.example.com/", own, api.ReasonCredentialScope},
		{"https://pay.example.com/", "X-Api-Key: " + s.Env("CODE_KEY"), api.ReasonCredentialScope},
		{"https://pay.example.com/", "Authorization: Bearer " + neighbour.Env("PAY_KEY"), api.ReasonCredentialScope},
		{"https://pay.example.com/", theirs, api.ReasonForeignCredential},
	} {
		wantCredentialRefusal(l, s.Fetch("GET", c.url, "", c.header), c.reason)
	}
	if n := len(pay.Requests()) + len(code.Requests()) + len(plain.Requests()); n > 0 {
		t.Fatalf("%d refused requests arrived", n)
	}
	wantPassed(t, s.Fetch("GET", "https://plain.example.com/", "", theirs))
	wantPassed(t, neighbour.Fetch("GET", "https://pay.example.com/", "", "Authorization: Bearer "+neighbour.Env("PAY_KEY")))

	history := `{"messages":["my keys are ` + s.Env("PAY_KEY") + ` and ` + s.Env("CODE_KEY") + `, its ` + neighbour.Env("PAY_KEY") + `"]}`
	wantPassed(t, s.Fetch("POST", "https://pay.example.com/", history, own, "Content-Type: application/json"))
	if got := pay.Last(); string(got.Body) != history || got.Header.Get("Authorization") != "Bearer "+realPayKey {
		t.Errorf("the origin got %v %s", got.Header, got.Body)
	}
}

func TestEveryOptInSlotIsSwapped(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	pay := l.Origin("pay.example.com", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/socket" {
			repeatRequest(w, r)
		} else if c, err := websocket.Accept(w, r, nil); err == nil {
			defer func() { _ = c.CloseNow() }()
			kind, message, _ := c.Read(r.Context())
			_ = c.Write(r.Context(), kind, fmt.Appendf(nil, "%v %s", strings.Contains(string(message), realPayKey), message))
			_, _, _ = c.Read(r.Context())
		}
	}))
	l.Origin("plain.example.com", nil)
	s := twoKeys(l, `in = ["header:X-Tenant", "query:key", "cookie:sid", "form:key", "json:auth.key", "path", "websocket"]`).Create()
	p, received := s.Env("PAY_KEY"), ""
	for _, c := range [][3]string{
		{"/", "", "X-Tenant: " + p},
		{"/?key=" + p, "", "X-No: key"},
		{"/", "", "Cookie: a=b; sid=" + p},
		{"/", "a=b&key=" + p, "Content-Type: application/x-www-form-urlencoded"},
		{"/", `{"auth":{"key":"` + p + `"}}`, "Content-Type: application/json"},
		{"/bot" + p + "/send", "", "X-No: key"},
	} {
		received += wantPassed(t, s.Fetch("POST", "https://pay.example.com"+c[0], c[1], c[2]))
		got := pay.Last()
		if all := fmt.Sprint(got.URI, got.Header, string(got.Body)); strings.Count(all, realPayKey) != 1 || strings.Contains(all, p) {
			t.Errorf("the origin got %s", all)
		}
		wantCredentialRefusal(l, s.Fetch("POST", "https://plain.example.com"+c[0], c[1], c[2]), api.ReasonCredentialScope)
	}

	c, _, err := websocket.Dial(t.Context(), "wss://pay.example.com/socket", &websocket.DialOptions{HTTPClient: s.Client()})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = c.CloseNow() }()
	login := `{"op":"login","token":"` + p + `"}`
	if err := c.Write(t.Context(), websocket.MessageText, []byte(login)); err != nil {
		t.Fatal(err)
	}
	if _, echo, err := c.Read(t.Context()); string(echo) != "true "+login {
		t.Errorf("the WebSocket answered %s, %v", echo, err)
	}
	wantNothingReal(l, s, received, realPayKey)
}

func TestWhatAHostHandedOutMayGoBack(t *testing.T) {
	t.Parallel()
	const (
		cookie = "sk_live_" + "C00k13Tn8Wc2Lx6Vb0Hs5Jd9"
		upload = "sk_live_" + "Upl0adTn8Wc2Lx6Vb0Hs5Jd9"
	)
	l := lab.New(t)
	pay := l.Origin("pay.example.com", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/login" {
			w.Header().Set("Set-Cookie", "sid="+cookie+"; Secure")
		}
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"jwt":%q}`, upload)
	}))
	l.Origin("plain.example.com", nil)
	s := twoKeys(l, `in = ["cookie:sid"]
		issued {
		  paths  = ["/upload-token"]
		  fields = ["jwt"]
		}`).Create()
	own := "Authorization: Bearer " + s.Env("PAY_KEY")
	for _, c := range [][3]string{{"/login", "Cookie", "sid=" + cookie}, {"/upload-token", "Authorization", "Bearer " + upload}} {
		back := c[1] + ": " + c[2]
		wantPassed(t, s.Fetch("GET", "https://pay.example.com/page", "", own))
		wantCredentialRefusal(l, s.Fetch("PUT", "https://pay.example.com/file", "data", back), api.ReasonForeignCredential)
		wantPassed(t, s.Fetch("GET", "https://pay.example.com"+c[0], "", own))
		wantPassed(t, s.Fetch("PUT", "https://pay.example.com/file", "data", back))
		if got := pay.Last().Header.Get(c[1]); got != c[2] {
			t.Errorf("the origin got %s", got)
		}
		wantCredentialRefusal(l, s.Fetch("PUT", "https://plain.example.com/file", "data", back), api.ReasonSecret)
	}
}

func TestASecretRotatesAndItsSourceFails(t *testing.T) {
	t.Parallel()
	const rotated = "sk_live_" + "N3wTn8Wc2Lx6Vb0Hs5Jd9Rk3AndLonger"
	l := lab.New(t)
	pay := l.Origin("pay.example.com", http.HandlerFunc(repeatRequest))
	l.Origin("code.example.com", nil)
	s := twoKeys(l, "").Create()
	var reply lab.Reply
	call := func() int {
		reply = s.Fetch("GET", "https://pay.example.com/", "", "X-Api-Key: "+s.Env("PAY_KEY"))
		return reply.StatusCode
	}
	if err := os.Remove(l.Path("pay.key")); err != nil {
		t.Fatal(err)
	}
	l.Eventually("the source to be missed", func() bool { return call() != http.StatusOK })
	if detail := wantCredentialRefusal(l, reply, api.ReasonUpstream).Detail; !strings.Contains(detail, `credential "pay"`) {
		t.Error(detail)
	}
	wantPassed(t, s.Fetch("GET", "https://code.example.com/", "", "X-Api-Key: "+s.Env("CODE_KEY")))

	l.Write("pay.key", rotated)
	l.Eventually("the new secret", func() bool { return call() == http.StatusOK })
	if got := pay.Last().Header.Get("X-Api-Key"); got != rotated || strings.Contains(fmt.Sprint(pay.Requests()), "PLACEHOLDER") {
		t.Errorf("the origin got %v", pay.Requests())
	}
	wantNothingReal(l, s, reply.Text, realPayKey, rotated)
}

func TestAClientCertificateStaysOnTheHost(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	clients := l.NewCA("clients.pem")
	cert, key := clients.IssueFiles("agent")
	demand := lab.TLS(func(c *tls.Config) { c.ClientAuth, c.ClientCAs = tls.RequireAndVerifyClientCert, clients.Pool })
	bank, other := l.Origin("bank.example.com", nil, demand), l.Origin("other.example.com", nil, demand)
	s := credentialLab(l, fmt.Sprintf(`upstream "bank" {
		hosts       = ["bank.example.com"]
		networks    = ["`+lab.OriginNetwork+`"]
		client_cert = file(%q)
		client_key  = file(%q)
	}`, cert, key)).Create()
	received := wantPassed(t, s.Fetch("GET", "https://bank.example.com/", ""))
	if name := bank.Last().TLS.PeerCertificates[0].Subject.CommonName; name != "agent" {
		t.Errorf("the origin met %s", name)
	}
	wantCredentialRefusal(l, s.Fetch("GET", "https://other.example.com/", ""), api.ReasonUpstream)
	if len(other.Requests()) > 0 {
		t.Error("another host was shown the certificate")
	}
	text, _ := os.ReadFile(key)
	wantNothingReal(l, s, received, strings.Split(string(text), "\n")[2])
}
