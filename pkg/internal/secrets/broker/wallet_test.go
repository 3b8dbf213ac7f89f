package broker

import (
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weirproject/weir/pkg/api"
)

const fromEnvironment = `credential "token" "pay" {
	env    = "PAY"
	hosts  = ["pay.test"]
	secret = env("WEIR_TEST_PAY")
}`

func TestPlaceholdersBelongToALineage(t *testing.T) {
	g := twoTools(t)
	same(t, "a fork's", g.on(g.broker, "first").env("PAY"), g.env("PAY"))
	same(t, "after a restart", g.on(NewBroker(g.broker.store), "first").env("PAY"), g.env("PAY"))
	same(t, "shared with another sandbox", g.on(g.broker, "second").env("PAY") == g.env("PAY"), false)
}

func TestARotatedSecretKeepsItsPlaceholder(t *testing.T) {
	t.Setenv("WEIR_TEST_PAY", payKey)
	synctest.Test(t, func(t *testing.T) {
		g := newGuest(t, fromEnvironment)
		os.Setenv("WEIR_TEST_PAY", "a longer one than "+payKey)
		time.Sleep(2 * time.Second)
		same(t, "the key sent", g.bearer("pay.test", "$PAY"), "a longer one than "+payKey)
		same(t, "both are scrubbed", g.broker.holdsSecret(payKey) && g.broker.holdsSecret("a longer one than "+payKey), true)
	})
}

func TestASourceThatIsDown(t *testing.T) {
	t.Setenv("WEIR_TEST_PAY", payKey)
	synctest.Test(t, func(t *testing.T) {
		g := newGuest(t, fromEnvironment)
		os.Unsetenv("WEIR_TEST_PAY")
		time.Sleep(2 * time.Second)
		g.refused(g.request("GET https://pay.test/", "", "X-Api-Key: $PAY"), api.ReasonUpstream, `env("WEIR_TEST_PAY")`)
		g.send(g.request("GET https://pay.test/", ""))
		same(t, "after a restart", g.on(NewBroker(g.broker.store), "first").env("PAY"), g.env("PAY"))
		if _, err := g.broker.Wallet(t.Context(), "new", g.credentials); err == nil || !strings.Contains(err.Error(), `credential "pay"`) {
			t.Errorf("a new sandbox: %v", err)
		}
	})
}

func TestTwoCredentialsCannotShareAVariable(t *testing.T) {
	t.Setenv("WEIR_TEST_PAY", payKey)
	list := must(decode(t, fromEnvironment+"\n"+strings.Replace(fromEnvironment, `"pay"`, `"twin"`, 1)))
	if _, err := NewBroker(nil).Wallet(t.Context(), "first", list); err == nil || !strings.Contains(err.Error(), "both set PAY") {
		t.Error(err)
	}
}

func TestDamagedOrNewerStateIsAnError(t *testing.T) {
	for stored, want := range map[string]string{"{": "damaged", `{"version":2}`: "format 2"} {
		b := NewBroker(nil)
		_ = b.store.Put(lineageKey("first"), []byte(stored))
		if _, err := b.Wallet(t.Context(), "first", nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", stored, err)
		}
	}
}

func TestLoadKey(t *testing.T) {
	state, systemd := t.TempDir(), t.TempDir()
	t.Setenv("CREDENTIALS_DIRECTORY", systemd)
	key := string(must(LoadKey(state)))
	same(t, "the second time", string(must(LoadKey(state))), key)
	same(t, "the file's mode", must(os.Stat(filepath.Join(state, keyFile))).Mode(), 0o600)
	for _, given := range []string{"the key that systemd passes", "short"} {
		if err := os.WriteFile(filepath.Join(systemd, keyCredential), []byte(given), 0o600); err != nil {
			t.Fatal(err)
		}
		got, err := LoadKey(state)
		same(t, "taking "+given, err == nil && string(got) == given, given != "short")
	}
}

func TestRacingStartsAgreeOnAKey(t *testing.T) {
	state := t.TempDir()
	var keys [16]string
	var starts sync.WaitGroup
	for i := range keys {
		starts.Go(func() { keys[i] = string(must(LoadKey(state))) })
	}
	starts.Wait()
	for _, key := range keys {
		same(t, "the key", key, string(must(LoadKey(state))))
	}
	same(t, "the number of files", len(must(os.ReadDir(state))), 1)
}

func TestMistakesInABlock(t *testing.T) {
	const token, hmac = "env = \"K\"\nsecret = env(\"K\")\n", "env = \"K\"\nsecret = env(\"K\")\nsignature = \"header:X\"\n"
	for _, c := range [][3]string{
		{"tokn", token, `did you mean "token"`},
		{"token", `env = "K"`, "secret"},
		{"token", "env = \"K\"\nsecret = \"" + payKey + `"`, "must say where the secret is"},
		{"token", "env = \"A=B\"\nsecret = env(\"K\")", "name of an environment variable"},
		{"token", token + `in = ["quer:key"]`, `did you mean "query"`},
		{"token", token + `in = ["query"]`, "needs a name"},
		{"token", token + `in = ["header:a b"]`, "not the name of a header"},
		{"token", token + `foreign = "maybe"`, "allow"},
		{"token", token + "mint {\npaths = [\"/a\"]\n}", "fields or headers"},
		{"aws", "", "access_key_id"},
		{"aws", "host_chain = true\naccess_key_id = \"a\"", "either"},
		{"aws", "host_chain = true\nassume_role {\nrole_arn = \"a\"\nduration = \"1m\"\n}", "15m to 12h"},
		{"hmac", hmac + `message = request.bdy`, `did you mean "body"`},
		{"hmac", hmac + `message = "${sha265(request.body)}"`, `did you mean "sha256"`},
		{"hmac", hmac + `message = request.headers`, "needs one key"},
		{"hmac", hmac + `message = 1 + 1`, "made of text"},
		{"hmac", token + "message = \"\"\nsignature = \"path\"", "a signature goes in"},
		{"http_signature", `key_id = "k"`, "either private_key"},
		{"jwt", `private_key = env("K")`, "issuer"},
		{"oauth2", "client_id = \"a\"\ntoken_url = \"https://a.test/t\"", "client_secret, a refresh_token or both"},
		{"oauth2", "client_id = \"a\"\nclient_secret = env(\"K\")\ntoken_url = \"http://a.test/t\"", "plain HTTP"},
		{"oauth2", "client_id = \"a\"\nclient_secret = env(\"K\")\ntoken_url = \"a.test\"", "must be a URL"},
	} {
		_, err := decode(t, "credential \""+c[0]+"\" \"c\" {\nhosts = [\"a.test\"]\n"+c[1]+"\n}")
		if err == nil || !strings.Contains(err.Error(), c[2]) || strings.Contains(err.Error(), payKey) {
			t.Errorf("%s with %s: got %v, want %s", c[0], c[1], err, c[2])
		}
	}
}
