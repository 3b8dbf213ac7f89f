package broker

import (
	"bytes"
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"
)

// forwarding is a Store whose writes go somewhere else as well, or instead.
type forwarding struct {
	Store
	put func(key string, value []byte) error
}

func (f forwarding) Put(key string, value []byte) error { return f.put(key, value) }

func TestTwoBrokersShareWhatTheyMint(t *testing.T) {
	disk, key := &memory{}, WithKey([]byte("one key for both"))
	var current, draining *Broker
	current = NewBroker(forwarding{disk, func(key string, value []byte) error {
		_ = disk.Put(key, value)
		return draining.Merge(key, value, false)
	}}, key)
	draining = NewBroker(forwarding{disk, func(key string, value []byte) error { return current.Merge(key, value, true) }}, key)
	g := twoTools(t, mintBlock)
	guests := []*guest{g.on(current, "first"), g.on(draining, "first")}

	secrets := map[string]string{}
	for i, minter := range guests {
		secret := mintedToken + strings.Repeat("x", i)
		reply := must(minter.mintCall("/sessions").answer(201, `{"token":"`+secret+`"}`, asJSON))
		secrets[jsonField(reply, "token")] = secret
	}
	for _, user := range append(guests, g.on(NewBroker(disk, key), "first")) {
		for placeholder, secret := range secrets {
			same(t, "the token sent", user.bearer("pay.test", placeholder), secret)
			same(t, "held", user.broker.holdsSecret(secret), true)
		}
	}

	t.Setenv("WEIR_TEST_PAY", payKey)
	g.credentials = must(decode(t, strings.Replace(fromEnvironment, `"pay"`, `"added"`, 1)))
	same(t, "the placeholder after a reload", g.on(current, "first").env("PAY"), g.on(draining, "first").env("PAY"))
}

func TestReopenLeavesOutOnlyWhatCannotBeHad(t *testing.T) {
	g := twoTools(t)
	added := must(decode(t, strings.NewReplacer(`"pay"`, `"added"`, `"PAY"`, `"ADDED"`).Replace(fromEnvironment)))
	w := must(NewBroker(g.broker.store).Reopen(t.Context(), "first", append(added, g.credentials...)))
	if err := w.Missing(); err == nil || !strings.Contains(err.Error(), `credential "added"`) {
		t.Errorf("missing: %v", err)
	}
	same(t, "the other's key", (&guest{w, t, nil}).bearer("pay.test", g.env("PAY")), payKey)
}

func TestEveryTypeOutlivesARestartWithItsSourceDown(t *testing.T) {
	_, private, _ := ed25519.GenerateKey(nil)
	key := string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(private))}))
	const shared = "c2VjcmV0LXNlY3JldC1zZWNyZXQtc2VjcmV0"
	cases := map[string][2]string{
		"aws":            {shared, "access_key_id = file(\"s\")\nsecret_access_key = file(\"s\")"},
		"azure":          {shared, "account = \"a\"\nkey = file(\"s\")"},
		"hmac":           {shared, "env = \"K\"\nsecret = file(\"s\")\nsignature = \"header:X\"\nmessage = request.body"},
		"http_signature": {key, "env = \"K\"\nkey_id = \"k\"\nprivate_key = file(\"s\")"},
		"jwt":            {key, "env = \"K\"\nissuer = \"i\"\nprivate_key = file(\"s\")"},
		"kubernetes": {"{current-context: c, contexts: [{name: c, context: {cluster: k, user: u}}], " +
			"clusters: [{name: k, cluster: {server: 'https://a.test'}}], users: [{name: u, user: {token: " + shared + "}}]}", "kubeconfig = \"s\""},
		"mysql":    {shared, "user = \"u\"\npassword = file(\"s\")"},
		"redis":    {shared, "password = file(\"s\")"},
		"oauth2":   {shared, "client_id = file(\"s\")\nclient_secret = file(\"s\")\ntoken_url = \"https://a.test/t\""},
		"postgres": {shared, "user = \"u\"\npassword = file(\"s\")"},
		"ssh":      {key, "private_key = file(\"s\")\nhost_keys = [\"" + string(bytes.TrimSpace(ssh.MarshalAuthorizedKey(must(ssh.NewPublicKey(private.Public()))))) + "\"]"},
		"token":    {shared, "env = \"K\"\nsecret = file(\"s\")"},
	}
	for typ := range types {
		t.Run(typ, func(t *testing.T) {
			rules := "credential \"" + typ + "\" \"c\" {\nhosts = [\"a.test\"]\n" + cases[typ][1] + "\n}"
			before := newGuest(t, rules, "s", cases[typ][0])
			after := must(NewBroker(before.broker.store).Reopen(t.Context(), "first", must(decode(t, rules))))
			same(t, "what is missing", after.Missing(), nil)
			same(t, "the guest's side", fmt.Sprint(after.Env(), after.Files()), fmt.Sprint(before.Env(), before.Files()))
		})
	}
}
