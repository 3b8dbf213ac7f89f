package scan

import (
	"fmt"
	"html"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func wide(form int) func(string) string {
	return func(s string) string { return string(wideForms(s)[form]) }
}

func eachRune(format string) func(string) string {
	return func(s string) (out string) {
		for _, r := range s {
			out += fmt.Sprintf(format, r)
		}
		return out
	}
}

var (
	namedEntities = strings.NewReplacer("/", "&sol;", "+", "&plus;", "&", "&amp;", "<", "&lt;", "_", "&lowbar;", "%", "&percnt;", "ä", "&auml;")
	colourCodes   = regexp.MustCompile("\x1b\\[[0-9;]*[mK]|\x1b\\(B")
)

// echoes has, for each way to repeat a text, how a guest would read it back.
var echoes = map[string]struct{ write, read func(string) string }{
	"capitals": {strings.ToUpper, nil}, "lower case": {strings.ToLower, nil},
	"utf-16le": {wide(0), nil}, "utf-32le": {wide(1), nil}, "utf-16be": {wide(2), nil}, "utf-32be": {wide(3), nil},
	"capitals in utf-16": {func(s string) string { return wide(0)(strings.ToUpper(s)) }, nil},
	"base64 in utf-16":   {func(s string) string { return wide(2)(b64("abc" + s)[:4+len(s)/3*4]) }, nil},
	"decimal entities":   {eachRune("&#%d;"), html.UnescapeString},
	"padded entities":    {eachRune("&#%04d;"), html.UnescapeString},
	"hex entities":       {eachRune("&#x%X;"), html.UnescapeString},
	"named entities":     {namedEntities.Replace, html.UnescapeString},
	"entities twice": {
		func(s string) string { return html.EscapeString(namedEntities.Replace(s)) },
		func(s string) string { return html.UnescapeString(html.UnescapeString(s)) },
	},
	"entities in json": {func(s string) string { return strings.ReplaceAll(eachRune("&#%d;")(s), "&", `\u0026`) }, html.UnescapeString},
	"each in colour":   {eachRune("\x1b[1;31m\x1b[K%c\x1b(B\x1b[m"), func(s string) string { return colourCodes.ReplaceAllString(s, "") }},
}

func TestEchoesAreScrubbedAndFound(t *testing.T) {
	// Each is a multiple of three bytes long, so that base64 has it whole.
	for _, secret := range []string{realKey, "a/+b_Secret9Value/Of+Note", "/+&<Secret9Value%25&lt;&", "pä߷ss😀Word-of-9-Note!", "ä-Secret9Value-of-Note!"} {
		secret += "###"[:(3-len(secret)%3)%3]
		placeholder := (standIn + standIn)[:len(secret)]
		s, scanner := NewScrubber([]Pair{{"key", []byte(secret), []byte(placeholder)}}), Builtin().Scanner([]Held{{"key", []byte(secret)}})
		for way, echo := range echoes {
			text := "> " + echo.write(secret) + " <"
			if !whole(scanner, text).has("held:key") || !strings.Contains(scanner.Mask(text), "[held:key]") {
				t.Errorf("%s of %q was not found", way, secret)
			}
			for size := 1; size <= len(text); size += 1 + size/12 {
				var out strings.Builder
				p := &plain{s: s}
				for piece := range slices.Chunk([]byte(text), size) {
					clean, _ := p.filter(piece, false)
					out.Write(clean)
				}
				rest, _ := p.filter(nil, true)
				got, want := out.String()+string(rest), "> "+echo.write(placeholder)+" <"
				if echo.read != nil {
					got, want = echo.read(got), "> "+placeholder+" <"
				}
				exact := strings.Trim(secret, stdAlphabet+"_#") == "" && way != "entities twice"
				if out.Len()+len(rest) != len(text) || exact && got != want || differences(out.String()+string(rest), text) < len(secret)/2 {
					t.Errorf("%s of %q in pieces of %d:\n got %q\nwant %q", way, secret, size, got, want)
					break
				}
			}
		}
	}
}

func TestASecretThatLooksEscapedIsScrubbedAsItStands(t *testing.T) {
	for _, secret := range []string{"pass%25word9", `pass\\word9`, "pass&amp;word9", "password9%", `password9\`, "password9&"} {
		s := NewScrubber([]Pair{{"odd", []byte(secret), []byte(standIn)}})
		if got := string(s.Bytes([]byte(secret), nil)); got != standIn[:len(secret)] {
			t.Errorf("%s became %s", secret, got)
		}
	}
}

func TestAShortWordKeepsItsCase(t *testing.T) {
	s := NewScrubber([]Pair{{"word", []byte("postgres"), []byte("REDACTED")}, {"digit", []byte("hunter22"), []byte("REDACTED")}})
	if got := string(s.Bytes([]byte("postgres PostgreSQL POSTGRES HUNTER22"), nil)); got != "REDACTED PostgreSQL POSTGRES REDACTED" {
		t.Error(got)
	}
}

func TestScrubHeaderNames(t *testing.T) {
	const secret, placeholder = "Key_9f2C4aQ7xZ1m", "PLACEHOLDER_a1b2"
	s := NewScrubber([]Pair{{"key", []byte(secret), []byte(placeholder)}})
	for _, encode := range []func(string) string{strings.Clone, eachRune("%x"), func(s string) string { return b64("u:" + s) }} {
		h := header("X-Seen-"+encode(secret)+"-At: 1", "X-Other: 2")
		if s.Header(h, nil); len(h) != 2 || h.Get("X-Seen-"+encode(placeholder)+"-At") != "1" {
			t.Errorf("%s became %v", encode(secret), h)
		}
	}
}

func TestWhatEndsAPromptIsBrief(t *testing.T) {
	for tail, want := range map[string]bool{"q\x1b[0m\x1b[K": true, "q\x00m\x00C\x00": true, "q&amp;": true, "q&#10": true, "qmC4": true, "qmC4r": false} {
		if isBrief([]byte(tail)) != want {
			t.Errorf("%q: want %v", tail, want)
		}
	}
}

// The twin of the set is a list, searched with strings.Contains.
func TestSecretsComeAndGo(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	var secrets Secrets
	var all, held []string
	for range 60 {
		text := "tok_"
		for range 2 + r.IntN(5) {
			text += string("ab%"[r.IntN(3)])
		}
		all = append(all, text)
	}
	s := &Scrubber{Secrets: &secrets, StandIns: pairs(nil)}
	for range 400 {
		if i := r.IntN(25); i < len(held) {
			secrets.Remove("k", held[i])
			held = slices.Delete(held, i, i+1)
		} else {
			held = append(held, all[r.IntN(len(all))])
			secrets.Add("k", held[len(held)-1])
		}
		for _, text := range all {
			want := slices.ContainsFunc(held, func(secret string) bool { return strings.HasPrefix(text, secret) })
			if s.holds([]byte(text)) != want || s.holds([]byte(each("%02x", text))) != want {
				t.Fatalf("%q among %q: want %v", text, held, want)
			}
		}
	}
	for _, text := range held {
		secrets.Remove("k", text)
	}
	if left := secrets.now(); left.text != nil || left.encoded != nil || left.keys+len(secrets.keys)+len(secrets.byText) > 0 {
		t.Error("an empty set keeps something")
	}
}
