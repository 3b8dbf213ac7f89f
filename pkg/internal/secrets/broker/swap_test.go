package broker

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"testing"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/wire/request"
)

const (
	payKey  = "sk_live_" + "r3alR3alr3alR3alr3alR3al"
	codeKey = "9f8e7d6c5b4a39281706f5e4d3c2b1a0"
)

// twoTools has a key with a marker in its placeholder, and one without.
func twoTools(t testing.TB, more ...string) *guest {
	t.Helper()
	return newGuest(t, `
		credential "token" "pay" {
		  env    = "PAY"
		  hosts  = ["pay.test"]
		  secret = file("pay")
		  `+strings.Join(more, "\n")+`
		}
		credential "token" "code" {
		  env    = "CODE"
		  hosts  = ["code.test"]
		  secret = file("code")
		}`, "pay", payKey+"\n", "code", codeKey)
}

func basic(pair string) string { return "Basic " + base64.StdEncoding.EncodeToString([]byte(pair)) }

func TestDefaultSlots(t *testing.T) {
	g := twoTools(t)
	p := g.env("PAY")
	for _, c := range [][3]string{
		{"Authorization", "Bearer " + p, "Bearer " + payKey},
		{"Authorization", "token " + p, "token " + payKey},
		{"Authorization", p, payKey},
		{"Authorization", `Token token="` + p + `"`, `Token token="` + payKey + `"`},
		{"Authorization", basic(p + ":"), basic(payKey + ":")},
		{"Authorization", basic("x-access-token:" + p), basic("x-access-token:" + payKey)},
		{"Authorization", basic(p + ":" + p), basic(payKey + ":" + p)},
		{"X-Api-Key", p, payKey},
		{"Private-Token", p, payKey},
	} {
		r := g.request("GET https://pay.test/", "", c[0]+": "+c[1])
		s := g.send(r)
		same(t, c[0], s.Header.Get(c[0]), c[2])
		same(t, "the judged request's "+c[0], r.Header.Get(c[0]), c[1])
		same(t, "the names", fmt.Sprint(s.use.Names()), "[pay]")
	}
}

func TestAPlaceholderIsUselessOutOfPlace(t *testing.T) {
	g := twoTools(t)
	other, gone := g.on(g.broker, "second"), g.on(NewBroker(nil), "elsewhere")
	for _, c := range [][3]string{
		{"GET https://code.test/", "Bearer $PAY", "goes only to pay.test"},
		{"GET https://pay.test/", "Bearer $CODE", "goes only to code.test"},
		{"GET https://else.test/", basic("me:" + g.env("CODE")), "goes only to"},
		{"GET https://pay.test.else.test/", "Bearer $PAY", "goes only to"},
		{"GET http://pay.test/", "Bearer $PAY", "plain HTTP"},
		{"TRACE https://pay.test/", "Bearer $PAY", "TRACE"},
		{"GET https://pay.test/", "Bearer " + other.env("PAY"), "not this sandbox's"},
		{"GET https://code.test/", basic("me:" + other.env("CODE")), "not this sandbox's"},
		{"GET https://else.test/", "Bearer " + gone.env("PAY"), "not this sandbox's"},
		{"GET https://pay.test/", basic(other.env("PAY") + ":" + g.env("PAY")), "not this sandbox's"},
	} {
		g.refused(g.request(c[0], "", "Authorization: "+c[1]), api.ReasonCredentialScope, c[2])
	}
	g = twoTools(t, "allow_plaintext = true")
	same(t, "over plain HTTP", g.send(g.request("GET http://pay.test/", "", "X-Api-Key: $PAY")).Header.Get("X-Api-Key"), payKey)
}

func TestAPlaceholderOutsideItsSlotsIsText(t *testing.T) {
	g := twoTools(t)
	for _, host := range []string{"pay.test", "else.test"} {
		s := g.send(g.request("POST https://"+host+"/$PAY?key=$PAY", `{"key":"$PAY"}`, asJSON, "X-Note: $PAY", "Cookie: key=$PAY"))
		if all := fmt.Sprint(s.Path, s.Query, s.Header, s.body); strings.Count(all, g.env("PAY")) != 5 || s.use.Names() != nil {
			t.Errorf("%s got %s", host, all)
		}
	}
}

func TestOptInSlots(t *testing.T) {
	const secret = `r3al/+ &"<r3al>r3alr3al`
	for _, c := range []struct{ slot, target, header, body, want string }{
		{"header:x-tenant-key", "/", "X-Tenant-Key: $KEY", "", secret},
		{"query:key", "/?a=%7e&key=$KEY&note=$KEY", asJSON, "", "a=%7e&key=r3al%2F%2B%20%26%22%3Cr3al%3Er3alr3al&note=$KEY"},
		{"cookie:sid", "/", "Cookie: a=$KEY; sid=$KEY", "", "a=$KEY; sid=" + secret},
		{"form:key", "/", asForm, "a=b+c&key=$KEY&note=$KEY", "a=b+c&key=r3al%2F%2B%20%26%22%3Cr3al%3Er3alr3al&note=$KEY"},
		{"json:auth.key", "/", asJSON, `{"key":"$KEY", "auth": {"key" : "$KEY"}, "n": 1.0}`, `{"key":"$KEY", "auth": {"key" : "r3al/+ &\"<r3al>r3alr3al"}, "n": 1.0}`},
		{"path", "/bot$KEY/send", asJSON, "", "/bot" + url.PathEscape(secret) + "/send"},
	} {
		t.Run(c.slot, func(t *testing.T) {
			g := newGuest(t, `credential "token" "t" {
				env    = "KEY"
				hosts  = ["pay.test"]
				secret = file("key")
				in     = ["`+c.slot+`"]
			}`, "key", secret)
			r := g.request("POST https://pay.test"+c.target, c.body, c.header)
			r.Header.Set("Content-Length", strconv.FormatInt(r.Body.Len(), 10))
			s := g.send(r)
			if all := fmt.Sprint(s.Path, " ", s.Query, s.Header, s.body); !strings.Contains(all, strings.ReplaceAll(c.want, "$KEY", g.env("KEY"))) {
				t.Errorf("sent %s, want %s", all, c.want)
			}
			same(t, "Content-Length", s.Header.Get("Content-Length"), strconv.Itoa(len(s.body)))
			g.refused(g.request("POST https://else.test"+c.target, c.body, c.header), api.ReasonCredentialScope, "goes only to")
			other := g.on(g.broker, "second")
			g.refused(other.request("POST https://pay.test"+c.target, c.body, c.header), api.ReasonCredentialScope, "not this sandbox's")
		})
	}
}

func TestABodyTooLargeForItsSlot(t *testing.T) {
	g := twoTools(t, `in = ["json:key"]`)
	body := `{"key":"$PAY","pad":"` + strings.Repeat("x", request.PeekLimit) + `"}`
	g.refused(g.request("POST https://pay.test/", body, asJSON), api.ReasonTooLarge, "8 MiB")
	g.send(g.request("POST https://else.test/", body, asJSON))
}

func TestWebSocketMessages(t *testing.T) {
	open := func(g *guest, host string) *Use {
		return g.send(g.request("GET https://"+host+"/", "", "Upgrade: websocket")).use
	}
	swap := func(u *Use, message string) (string, error) {
		out, err := u.SwapMessage([]byte(message))
		return string(out), err
	}
	g := twoTools(t, `in = ["websocket"]`)
	p, u := g.env("PAY"), open(g, "pay.test")
	same(t, "the names", fmt.Sprint(u.Names()), "[pay]")
	same(t, "text", must(swap(u, "PASS "+p+" "+p)), "PASS "+payKey+" "+p)
	same(t, "JSON", must(swap(u, `{"d":["`+p+`","`+p+`"]}`)), `{"d":["`+payKey+`","`+p+`"]}`)
	same(t, "a message without it", must(swap(u, "\xff hello")), "\xff hello")
	_, err := swap(open(g, "else.test"), p)
	wantRefusal(t, err, api.ReasonCredentialScope, "goes only to")
	_, err = swap(u, g.on(g.broker, "second").env("PAY"))
	wantRefusal(t, err, api.ReasonCredentialScope, "not this sandbox's")

	g = twoTools(t, `in = ["websocket:d.token"]`)
	p, u = g.env("PAY"), open(g, "pay.test")
	same(t, "a field", must(swap(u, `{"text":"`+p+`","d":{"token":"`+p+`"}}`)), `{"text":"`+p+`","d":{"token":"`+payKey+`"}}`)
	_, err = swap(u, `{"d":{"token":"somebody's"}}`)
	wantRefusal(t, err, api.ReasonForeignCredential, "websocket:d.token")
	same(t, "at another host", must(swap(open(g, "else.test"), `{"d":{"token":"x"}}`)), `{"d":{"token":"x"}}`)

	g = twoTools(t)
	same(t, "without the slot", must(swap(open(g, "pay.test"), g.env("PAY"))), g.env("PAY"))
}

func TestForeignCredentials(t *testing.T) {
	const theirs = "sk_live_" + "th31rsTh31rsth31rsTh31rs"
	strict, lax := twoTools(t, `in = ["query:key"]`), twoTools(t, `in = ["query:key"]`, `foreign = "allow"`)
	for _, c := range [][]string{
		{"GET /", "Authorization: Bearer " + theirs},
		{"GET /", "Authorization: " + basic("me:password")},
		{"GET /", "X-Api-Key: " + theirs, "Authorization: Bearer $PAY"},
		{"GET /", "Authorization: Bearer $PAY", "Authorization: Bearer " + theirs},
		{"GET /", "Authorization: Bearer " + theirs + " $PAY"},
		{"GET /?key=" + theirs},
		{"PUT /blob?sv=2024&sig=abc"},
	} {
		at := func(host string) string { return strings.Replace(c[0], " ", " https://"+host, 1) }
		strict.refused(strict.request(at("pay.test"), "", c[1:]...), api.ReasonForeignCredential, `use credential "pay" (PAY)`)
		lax.send(lax.request(at("pay.test"), "", c[1:]...))
		if !strings.Contains(fmt.Sprint(c), "$PAY") {
			strict.send(strict.request(at("else.test"), "", c[1:]...))
		}
	}
	for _, empty := range []string{"Bearer", basic(":")} {
		strict.send(strict.request("GET https://pay.test/", "", "Authorization: "+empty))
	}
}

func TestACookieGoesBackToTheHostThatSetIt(t *testing.T) {
	const value = "s3ss10ns3ss10ns3ss10n"
	g := twoTools(t, `in = ["cookie:sid"]`)
	back := func(g *guest) *request.Request {
		return g.request("GET https://pay.test/", "", "Cookie: a=b; sid="+value)
	}
	must(g.send(g.request("GET https://else.test/", "")).answer(200, "", "Set-Cookie: sid="+value+"; Domain=pay.test"))
	must(g.send(g.request("GET https://else.test/", "")).answer(200, "", "Set-Cookie: sid="+value+"; Domain=test"))
	g.refused(back(g), api.ReasonForeignCredential, "cookie:sid")

	must(g.send(g.request("GET https://pay.test/", "")).answer(200, "", "Set-Cookie: sid="+value+"; Path=/"))
	same(t, "Expected", g.send(back(g)).use.Expected([]byte(value)), true)
	same(t, "Expected at another host", g.send(g.request("GET https://code.test/", "")).use.Expected([]byte(value)), false)
	g.on(NewBroker(g.broker.store), "first").send(back(g))
	g.on(g.broker, "second").refused(back(g), api.ReasonForeignCredential, "cookie:sid")
}

func TestOnlyADeclaredEndpointIssuesTokens(t *testing.T) {
	const reply = `{"jwt":"upl0adupl0adupl0adupl0ad"}`
	g := twoTools(t, `issued {
		paths  = ["/uploads/*/token"]
		fields = ["jwt"]
	}`)
	get := func(path string) string {
		return must(g.send(g.request("GET https://pay.test"+path, "", "X-Api-Key: $PAY")).answer(200, reply, asJSON))
	}
	upload := func() *request.Request {
		return g.request("PUT https://pay.test/file", "data", "Authorization: Bearer upl0adupl0adupl0adupl0ad")
	}
	for _, page := range []string{"/wiki/token", "/uploads/..%2Fwiki/token"} {
		get(page)
		g.refused(upload(), api.ReasonForeignCredential, "")
	}
	same(t, "the reply", get("/uploads/1/token"), reply)
	g.send(upload())
}

func TestATokenMayReturnToItsIssuer(t *testing.T) {
	const token = "l0g1nl0g1nl0g1nl0g1n"
	g := twoTools(t)
	expected := func(host string) bool {
		return g.send(g.request("GET https://"+host+"/", "", "Authorization: Bearer "+token)).use.Expected([]byte(token))
	}
	same(t, "before", expected("else.test"), false)
	must(g.send(g.request("POST https://else.test/login", "")).answer(200, `{"data":{"accessToken":"`+token+`"}}`, asJSON))
	same(t, "at the issuer", expected("else.test"), true)
	same(t, "at another host", expected("more.test"), false)

	must(g.send(g.request("GET https://else.test/", "")).answer(302, "", "Location: https://more.test/file?t="+token))
	same(t, "where a redirect sent it", expected("more.test"), true)
}

func TestASecretThatCannotBeAHeader(t *testing.T) {
	g := newGuest(t, `credential "token" "t" {
		env    = "KEY"
		hosts  = ["pay.test"]
		secret = file("key")
	}`, "key", "first line\nX-Second: line")
	g.refused(g.request("GET https://pay.test/", "", "X-Api-Key: $KEY"), api.ReasonUpstream, "line break")
}

// FuzzClaim holds that no request gets a secret to another host.
func FuzzClaim(f *testing.F) {
	g := twoTools(f, `in = ["query:k", "cookie:k", "form:k", "json:**.k", "path", "websocket", "websocket:k"]`)
	f.Add("/@", "k=@", "Bearer @", "k=@", `{"k":"@"}`)
	f.Add("/%", "X-Amz-Credential=@/", "Basic QDo=", "k", `k=@&k=%zz`)
	f.Fuzz(func(t *testing.T, path, query, auth, cookie, body string) {
		with := func(s string) string { return strings.ReplaceAll(s, "@", g.env("PAY")) }
		if strings.Contains(path+query+auth+cookie+body, "r3al") {
			t.Skip("the input may hold the secret itself")
		}
		for _, host := range []string{"pay.test", "code.test"} {
			for _, kind := range []string{formType, "application/json"} {
				s, err := (&guest{Wallet: g.Wallet, t: t}).try(&request.Request{
					Method: "POST", TLS: true, Host: host, Path: with(path), Query: with(query), Body: request.Bytes([]byte(with(body))),
					Header: http.Header{"Authorization": {with(auth)}, "Cookie": {with(cookie)}, "Content-Type": {kind}},
				})
				if err != nil {
					continue
				}
				message, _ := s.use.SwapMessage([]byte(with(body)))
				_, _ = s.answer(200, body, "Set-Cookie: "+cookie, "Location: "+path+"?"+query, asJSON)
				all := fmt.Sprint(s.Path, s.Query, s.Header, authorization.values(s.Request), s.body, string(message))
				if host != "pay.test" && strings.Contains(all, payKey) {
					t.Errorf("%s got %s", host, all)
				}
			}
		}
	})
}

func BenchmarkBearerToken(b *testing.B) {
	g := twoTools(b)
	r := g.request("GET https://pay.test/v1/charges?limit=3", "", "Authorization: Bearer $PAY", "Accept: */*", "User-Agent: bench")
	out, resp, ctx := *r, &http.Response{StatusCode: 200}, b.Context()
	out.Header = r.Header.Clone()
	b.ReportAllocs()
	for b.Loop() {
		out.Header["Authorization"] = r.Header["Authorization"]
		u, err := g.Claim(r)
		if err != nil || u.Apply(ctx, &out) != nil || u.Reply(resp) != nil {
			b.Fatal("refused")
		}
		u.Close()
	}
}
