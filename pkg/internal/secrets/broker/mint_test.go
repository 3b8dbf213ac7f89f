package broker

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/weirproject/weir/pkg/api"
)

const (
	mintedToken = "m1nt3dM1nt3dm1nt3dM1nt3d"
	mintBlock   = `mint {
		paths  = ["/sessions"]
		fields = ["token", "session.token"]
	}`
)

func (g *guest) mintCall(path string) sent {
	g.t.Helper()
	return g.send(g.request("POST https://pay.test"+path, "", "X-Api-Key: $PAY", "Accept-Encoding: zstd", "Range: bytes=0-20"))
}

func (g *guest) bearer(host, token string) string {
	g.t.Helper()
	return strings.TrimPrefix(g.send(g.request("GET https://"+host+"/", "", "Authorization: Bearer "+token)).Header.Get("Authorization"), "Bearer ")
}

func jsonField(doc, name string) string { return strings.Join(jsonScalars([]byte(doc), name), "") }

func (b *Broker) holdsSecret(secret string) bool { return b.held.Has(secret) }

func (w *Wallet) standIn(secret string) string {
	text, _ := w.StandIn(secret, func(Credential) int { return 0 })
	return string(text)
}

func TestAMintedTokenStaysInWeir(t *testing.T) {
	var zipped bytes.Buffer
	z := gzip.NewWriter(&zipped)
	fmt.Fprintf(z, `{"token":%q}`, mintedToken)
	z.Close()
	for name, c := range map[string][3]string{
		"JSON": {`{"a": 1, "token": "` + mintedToken + `"}`, asJSON, `{"a": 1, "token": "%s"}`},
		"XML":  {`<session><token>` + mintedToken + `</token></session>`, "Content-Type: text/xml", `<session><token>%s</token></session>`},
		"form": {`a=%7e&token=` + mintedToken, asForm, `a=%%7e&token=%s`},
		"gzip": {zipped.String(), "Content-Encoding: gzip", `{"token":"%s"}`},
	} {
		t.Run(name, func(t *testing.T) {
			g := twoTools(t, mintBlock)
			s := g.mintCall("/sessions")
			same(t, "what was asked for", s.Header.Get("Accept-Encoding")+s.Header.Get("Range"), "identity")
			reply := must(s.answer(201, c[0], c[1]))
			p := g.standIn(mintedToken)
			same(t, "the reply", reply, fmt.Sprintf(c[2], p))
			same(t, "the token sent", g.bearer("pay.test", p), mintedToken)
			same(t, "held", g.broker.holdsSecret(mintedToken), true)
			g.refused(g.request("GET https://code.test/", "", "X-Api-Key: "+p), api.ReasonCredentialScope, "goes only to")
			g.on(g.broker, "second").refused(g.request("GET https://pay.test/", "", "X-Api-Key: "+p), api.ReasonCredentialScope, "not this sandbox's")
		})
	}
}

func TestEverySpellingOfAMintingPathIsKept(t *testing.T) {
	g := twoTools(t, mintBlock)
	for _, path := range []string{"/sessions/", "/SESSIONS", "/x/../sessions", "/%73essions", "//sessions", "/app/installations/7/access_tokens", "/token"} {
		if reply := must(g.mintCall(path).answer(200, `{"token":"`+mintedToken+`"}`)); strings.Contains(reply, mintedToken) {
			t.Errorf("%s answered %s", path, reply)
		}
	}
	same(t, "another path's reply", must(g.mintCall("/other").answer(200, `{"token":"text"}`)), `{"token":"text"}`)
}

func TestAReplyThatCannotBeReadIsWithheld(t *testing.T) {
	g := twoTools(t, mintBlock)
	for _, c := range [][3]string{
		{"token: " + mintedToken, "Content-Type: application/yaml", "not JSON"},
		{`{"token":"` + mintedToken, asJSON, "not JSON"},
		{"\x28\xb5", "Content-Encoding: compress", "encoding"},
		{`{"a":"` + strings.Repeat("x", maxMintReply) + `"}`, asJSON, "larger than"},
		{`{` + strings.Repeat(`"token":"x",`, maxMinted) + `"token":"x"}`, asJSON, "more than"},
		{`{"a":` + strings.Repeat("[", maxDepth+1) + strings.Repeat("]", maxDepth+1) + `,"token":"` + mintedToken + `"}`, asJSON, "not JSON"},
	} {
		_, err := g.mintCall("/sessions").answer(200, c[0], c[1])
		wantRefusal(t, err, api.ReasonUpstream, c[2])
	}
	same(t, "an error", must(g.mintCall("/sessions").answer(400, "no")), "no")
}

func TestKnownMintingCallsAreRefused(t *testing.T) {
	strict, lax := twoTools(t), twoTools(t, "allow_minting = true")
	for _, e := range refusedMinters {
		for _, pattern := range e.paths.Strings() {
			path := strings.NewReplacer("**", "a", "*", "a").Replace(pattern)
			strict.refused(strict.request("GET https://pay.test/token", "", "X-Api-Key: $PAY"), api.ReasonCredentialScope, "mint block")
			if path != "/token" {
				strict.refused(strict.request("POST https://pay.test"+path, "", "X-Api-Key: $PAY"), api.ReasonCredentialScope, "mint block")
			}
			strict.send(strict.request("POST https://pay.test"+path, ""))
			lax.mintCall(path)
		}
	}
}

func TestMintedTokensAreEncryptedAtRest(t *testing.T) {
	store, key := &memory{}, WithKey([]byte("one key"))
	g := twoTools(t, mintBlock).on(NewBroker(store, key), "first")
	p := jsonField(must(g.mintCall("/sessions").answer(200, `{"token":"`+mintedToken+`"}`)), "token")
	var record lineageRecord
	stored := must(store.Get(lineageKey("first")))
	if err := json.Unmarshal(stored, &record); err != nil {
		t.Fatal(err)
	}
	if all := string(stored) + string(record.Minted); strings.Contains(all, mintedToken) || strings.Contains(all, payKey) {
		t.Errorf("stored %s", all)
	}
	same(t, "after a restart", g.on(NewBroker(store, key), "first").bearer("pay.test", p), mintedToken)
	rekeyed := g.on(NewBroker(store, WithKey([]byte("another"))), "first")
	rekeyed.refused(g.request("GET https://pay.test/", "", "X-Api-Key: "+p), api.ReasonCredentialScope, "")
	same(t, "the configured key, under another state key", rekeyed.bearer("pay.test", g.env("PAY")), payKey)

	if err := g.broker.Forget("first"); err != nil || g.broker.holdsSecret(mintedToken) || must(store.Get(lineageKey("first"))) != nil {
		t.Errorf("it was not forgotten: %v", err)
	}
}

type failingStore struct {
	memory
	full bool
}

func (s *failingStore) Put(key string, value []byte) error {
	if s.full {
		return errors.New("the disk is full")
	}
	return s.memory.Put(key, value)
}

func TestATokenThatCannotBeStoredIsWithheld(t *testing.T) {
	store := &failingStore{}
	g := twoTools(t, mintBlock).on(NewBroker(store), "first")
	store.full = true
	_, err := g.mintCall("/sessions").answer(200, `{"token":"`+mintedToken+`"}`)
	wantRefusal(t, err, api.ReasonUpstream, "disk is full")
}

func TestTheOldestMintedTokenGivesWay(t *testing.T) {
	g := twoTools(t, mintBlock)
	var list []string
	for i := range maxMinted + 1 {
		list = append(list, jsonField(must(g.mintCall("/sessions").answer(200, fmt.Sprintf(`{"token":"%s%d"}`, mintedToken, i))), "token"))
	}
	g.refused(g.request("GET https://pay.test/", "", "X-Api-Key: "+list[0]), api.ReasonCredentialScope, "")
	same(t, "the second", g.bearer("pay.test", list[1]), mintedToken+"1")
}

// FuzzEditDocument holds that an edit reaches every string, and changes nothing else.
func FuzzEditDocument(f *testing.F) {
	for _, seed := range []string{`{"a":["b",{"c":"\u0064"}],"e":1e9}`, `<a x="1"><b><![CDATA[c]]></b>d&amp;</a>`, `a=b&c=%zz`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, doc []byte) {
		untouched, ok := editDocument(doc, formType, func(_ []string, value string) string { return value })
		if !ok {
			return
		} else if !bytes.Equal(untouched, doc) {
			t.Fatalf("%q became %q", doc, untouched)
		}
		if !json.Valid(doc) || !bytes.ContainsAny(bytes.TrimSpace(doc)[:1], "[{") {
			return
		}
		edited, _ := editDocument(doc, "", func([]string, string) string { return `"` })
		_, ok = editDocument(edited, "", func(path []string, value string) string {
			same(t, fmt.Sprint(path), value, `"`)
			return value
		})
		same(t, "readable", ok, true)
	})
}
