package scan

import (
	"bytes"
	"maps"
	"slices"
	"strings"
	"testing"
)

func redacted(text string, matches []Match) string {
	out := []byte(text)
	for _, m := range matches {
		for _, s := range m.Spans {
			copy(out[s.From:s.To], bytes.Repeat([]byte("*"), s.To-s.From))
		}
	}
	return string(out)
}

// checkRedaction holds that nothing is found without the spans, and that no 16
// characters of the secret are left in any encoding that the scanner reads.
func checkRedaction(t *testing.T, s *Scanner, name, text, secret string) {
	t.Helper()
	matches := s.Locate([]byte(text), Watch{})
	if len(matches) == 0 {
		t.Errorf("%s: not located in %.200q", name, text)
		return
	}
	if packed := strings.Contains(name, "zip") || strings.Contains(name, "zlib"); packed != (len(matches[0].Spans) == 0) {
		t.Errorf("%s: spans %v", name, matches[0].Spans)
	} else if packed {
		return
	}
	var parts []Held
	for i := 0; i+16 <= len(secret); i += max(4, len(secret)/12) {
		parts = append(parts, Held{"part", []byte(secret[i : i+16])}, Held{"part", []byte(secret[len(secret)-i-16:][:16])})
	}
	left := redacted(text, matches)
	if f := whole(s, left); len(f.list) > 0 || whole(Builtin().Scanner(parts), left).has("held:part") {
		t.Errorf("%s: %v left in %.300q", name, f.list, left)
	}
}

// secretIn returns the secret within a sample.
func secretIn(sample, kind string) string {
	for _, m := range shipped.Locate([]byte(sample), Watch{}) {
		if m.Detector == kind {
			return strings.Join(spelt(sample, m), "")
		}
	}
	return ""
}

func TestLocateInEveryEncoding(t *testing.T) {
	r := seeded(50)
	for _, kind := range slices.Sorted(maps.Keys(samples)) {
		sample := fill(r, samples[kind])
		secret := secretIn(sample, kind)
		if !strings.HasSuffix(kind, "-key") && fingerprint([]byte(secret)) != whole(shipped, sample).list[0].Fingerprint {
			t.Errorf("%s: located %q", kind, secret)
		}
		for way, encode := range encodings {
			checkRedaction(t, shipped, kind+" as "+way, encode(sample+" "), secret)
		}
	}
	for _, shape := range []string{"{B30}", "{A3000}"} {
		secret := fill(r, shape)
		s := Builtin().Scanner([]Held{{"db", []byte(secret)}})
		for way, encode := range encodings {
			checkRedaction(t, s, shape+" as "+way, encode(secret), secret)
		}
	}
}

func TestSpansAreExact(t *testing.T) {
	r := seeded(51)
	for _, shape := range []string{
		"a «AKIA{T16}» b «AKIA{T16}»", "postgres://app:«{A16}»@db/app", `"aws_secret_access_key\": \"«{A9}\/{A9}%2B{A20}»\"`,
		"«eyJ{A30}.eyJ{U9000}.{U300}»;", "x «sk_l»\x1b[01;31m\x1b[K«ive_{A30}»\x1b[m\x1b[K«{A9}» y",
		`«s»\u001b[31m«k_live_{A30}»\u001b(B\u001b[m\n`, "key: «AKIA{T6}»\r\n    «{T10}»\nnext", `\n«%41KIA{T16}»\n`,
		"«sk_live_{A40}»\nexport NEXT=1", "«sk_live_{A40}»\nSomeIdentifierName\n", "«sk_live_{A40}»\n«sk_live_{A40}»\n",
		"«sk_live_{A40}»\n{H40}\n", "«sk_live_{A40}»\nDATABASE_URL2=x", "«sk_live_{A40}»\n\n{A30}",
		"«sk_live_{A52}»\n«{A60}»\n«abc»\nword", "«sk_live_{A52}»\n«{A30}»\n{A30}",
		"«" + toUTF16(fill(r, "AKIA{T16}"), false) + "»\n\x00", "\xfe\xff«" + toUTF16(fill(r, "AKIA{T16}"), true) + "»\x00\n",
	} {
		marked := fill(r, shape)
		text := strings.NewReplacer("«", "", "»", "").Replace(marked)
		var got strings.Builder
		done := 0
		for _, m := range shipped.Locate([]byte(text), Watch{}) {
			for _, s := range m.Spans {
				got.WriteString(text[done:s.From] + "«" + text[s.From:s.To] + "»")
				done = s.To
			}
		}
		if got.WriteString(text[done:]); got.String() != marked {
			t.Errorf("got  %.300q\nwant %.300q", got.String(), marked)
		}
	}
}

func TestWrappedAnywhere(t *testing.T) {
	r := seeded(52)
	held := fill(r, "{A40}")
	s := Builtin().Scanner([]Held{{"db", []byte(held)}})
	tokens := map[string]string{"held:db": held}
	for _, kind := range []string{"aws-access-key", "github-token", "anthropic-key", "jwt", "slack-webhook", "sendgrid-key", "gitlab-token", "onepassword-token", "pulumi-token"} {
		tokens[kind] = fill(r, samples[kind])
	}
	for kind, token := range tokens {
		want := whole(s, token).list[0]
		missed := 0
		for column := range 80 {
			for _, lineEnd := range []string{"\n", "\r\n    ", `\n`, `\\n\t`} {
				text := wrapped(strings.Repeat(" ", column)+token, 80, lineEnd) + lineEnd + "and so on"
				f, stream := whole(s, text), streamed(s, text, 1+column)
				if !f.has(want.Detector) || !stream.has(want.Detector) {
					t.Errorf("%s: not found in %q", kind, text)
				} else if !slices.Equal(f.list, []Finding{want}) {
					missed++
				} else if lineEnd == "\n" && column%8 == 0 {
					checkRedaction(t, s, kind, text, secretIn(token, kind))
				}
			}
		}
		// The last few letters of a token of no fixed length look like any word,
		// and a word after its full last line like more of it.
		if open := kind == "anthropic-key" || kind == "jwt" || kind == "onepassword-token"; !open && missed > 0 || missed > 4*minRest {
			t.Errorf("%s has another fingerprint in %d cases", kind, missed)
		}
	}
}

func TestAllowedSecretsHideNoOthers(t *testing.T) {
	r := seeded(53)
	text, last := fill(r, strings.Repeat("AKIA{T16} ", 3*maxFindings)), fill(r, "AKIA{T16}")
	f := new(findings)
	w := f.watch()
	w.Allowed = func(f Finding) bool { return f.Fingerprint != fingerprint([]byte(last)) }
	if _ = shipped.Whole([]byte(text+last), nil, w); len(f.list) != 1 {
		t.Errorf("found %v", f.list)
	}
	w.Ignore = func(b []byte) bool { return string(b) == last }
	if n := len(shipped.Locate([]byte(text+text+last), w)); n != 6*maxFindings {
		t.Errorf("located %d", n)
	}
}

func FuzzLocate(f *testing.F) {
	r := seeded(54)
	for _, encode := range encodings {
		f.Add(encode(fill(r, samples["private-key"]+"\n"+samples["jwt"])))
	}
	for _, show := range prints {
		f.Add(show(fill(r, samples["private-key"]+"\nMC4CAQAwBQYDK2VwBCIEI{B43}\nsk_live_{A40}\n{A20}")))
	}
	s := Builtin().Scanner([]Held{{"key", []byte(realKey)}})
	f.Fuzz(func(t *testing.T, text string) {
		matches := s.Locate([]byte(text), Watch{})
		for _, m := range matches {
			done := -1
			for _, span := range m.Spans {
				if span.From <= done || span.To <= span.From || span.To > len(text) {
					t.Fatalf("spans %v in %d bytes", m.Spans, len(text))
				}
				done = span.To
			}
		}
	})
}
