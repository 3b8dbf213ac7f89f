package broker

import (
	"encoding/base64"
	"regexp"
	"strings"
	"testing"
)

func TestPlaceholdersKeepTheShapeOfTheirSecret(t *testing.T) {
	for secret, shape := range map[string]string{
		"sk_live_" + strings.Repeat("aB3", 8):                  `sk_live_PLACEHOLDER_\w{12}`,
		"ghp_" + strings.Repeat("aB3", 12):                     `ghp_PLACEHOLDER_\w{24}`,
		"sk-ant-api03-" + strings.Repeat("aB3", 9):             `sk-ant-api03-PLACEHOLDER\w{16}`,
		"xoxb-1111-2222-aB3aB3aB3aB3":                          `xoxb-PLACEHOLDER\w{11}`,
		"AKIA" + strings.Repeat("Q7", 8):                       `AKIAPLACEHOLDER[A-Z2-7]{5}`,
		"acme_live_aB3aB3aB3aB3aB3aB3":                         `acme_live_PLACEHOLDER_\w{6}`,
		"123456789:aB3aB3aB3aB3aB3aB3":                         `123456789:PLACEHOLDER\w{7}`,
		strings.Repeat("9f", 16):                               `[0-9a-f]{32}`,
		strings.Repeat("9f", 16) + "-us21":                     `[0-9a-f]{32}-us21`,
		"0b5e1f0a-7c1d-4e0f-9a3b-5d6c7e8f9a0b":                 `[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`,
		"correct-horse-battery-staple":                         `PLACEHOLDER\w{17}`,
		"hunter2":                                              `\w{12}`,
		"sk_live_1":                                            `\w{12}`,
		"eyJhbGciOiJ9.eyJzdWIiOjF9." + strings.Repeat("s", 43): `eyJhbGciOiJ9\.eyJzdWIiOjF9\.PLACEHOLDER_\w{31}`,
	} {
		if p := imitate(secret); !regexp.MustCompile(`^`+shape+`$`).MatchString(p) || p == secret || p == imitate(secret) {
			t.Errorf("%q became %q, want a new %s", secret, p, shape)
		}
	}
}

func TestAPlaceholderForBase64Decodes(t *testing.T) {
	for n := 16; n < 70; n++ {
		secret := base64.StdEncoding.EncodeToString([]byte(strings.Repeat("\xfb\x91z", n)[:n]))
		if raw, err := base64.StdEncoding.Strict().DecodeString(imitate(secret)); err != nil || len(raw) != n {
			t.Errorf("%d bytes became %d: %v", n, len(raw), err)
		}
	}
}

func TestOwnKnowsPlaceholdersFromSecrets(t *testing.T) {
	g := twoTools(t)
	gone := g.on(NewBroker(nil), "elsewhere")
	for text, want := range map[string]bool{
		g.env("PAY"): true, gone.env("PAY"): true, g.env("CODE"): true, payKey: false, codeKey: false,
		payKey + g.env("PAY"): false,
	} {
		same(t, "Own of "+text, g.Own([]byte(text)), want)
	}
}

func TestASecretIsScrubbedToTheSandboxsOwnPlaceholder(t *testing.T) {
	g := twoTools(t)
	other := g.on(g.broker, "second")
	none := (&guest{t: t}).on(g.broker, "third")
	same(t, "the stand-in", g.standIn(payKey), g.env("PAY"))
	same(t, "the other's", other.standIn(payKey), other.env("PAY"))
	same(t, "that of a sandbox without it", none.standIn(payKey), "REDACTED"+strings.Repeat("*", len(payKey)-8))
}

func FuzzImitate(f *testing.F) {
	for _, seed := range []string{payKey, codeKey, "=", "a==", "-us1", "------------", "123456:abcdefghijkl", "pässword pässword"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, secret string) {
		p := imitateEscapable(secret)
		if len(p) < minPlaceholder || len(secret) >= minPlaceholder && len(p) != len(secret) || !isText([]byte(p)) {
			t.Errorf("%q became %q", secret, p)
		}
		if p == secret {
			t.Errorf("%q is its own placeholder", secret)
		}
	})
}
