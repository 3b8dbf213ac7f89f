package hostlist

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

func read(t testing.TB, text string) *Set {
	t.Helper()
	s, err := Read(strings.NewReader(text), int64(len(text)))
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func entries(s *Set) string {
	var text strings.Builder
	_ = s.Write(&text)
	return strings.Join(strings.Fields(text.String()), " ")
}

func TestLines(t *testing.T) {
	const bad = "bad"
	for line, want := range map[string]string{
		"Evil.Example.": "evil.example", " evil.example\t# why": "evil.example", "evil.example#why": "evil.example", `"evil.example",`: "evil.example",
		"\u00a0evil.example\u200b": "evil.example", "bücher.example": "xn--bcher-kva.example", "*.evil.example": "evil.example", ".zip": ".zip",
		"0.0.0.0 a.example\tb.example": "a.example b.example", "127.0.0.1 localhost": "", "::1 ip6-localhost ip6-loopback": "", "0.0.0.0 0.0.0.0": "",
		"fe80::1%lo0 localhost": "", "||evil.example^": "evil.example", "||evil.example^$important,third-party": "evil.example", "||zip^": ".zip",
		"! a comment": "", "[Adblock Plus 2.0]": "", "; a comment": "", "// a comment": "", "#evil.example": "",
		"192.0.2.7": "192.0.2.7/32", "192.0.2.0/24 ; SBL1": "192.0.2.0/24", "2001:db8::/32": "2001:db8::/32", "||192.0.2.7^": "192.0.2.7/32",

		"good.example##.banner": bad, "good.example#@#.ad": bad, "@@||good.example^": bad, "||good.example/ads^": bad, "||good.example^$domain=a.example": bad,
		"||good.example^$badfilter": bad, "https://good.example/malware": bad, "com": bad, "domain": bad, "<html>": bad, "Not Found": bad, "/ads?/": bad,
		"192.0.2.7/24": bad, "10.0.0.0 255.0.0.0": bad, "a.example,b.example": bad, "“evil.example”": bad, "ev*l.example": bad, "999.1.1.1": bad,
	} {
		s := read(t, line+"\n")
		if got := entries(s); want == bad && (s.Bad != 1 || got != "" || s.BadLines[0].Number != 1) || want != bad && (got != want || s.Bad > 0) {
			t.Errorf("%q gives %q and %v, want %q", line, got, s.BadLines, want)
		}
	}
}

func TestAListReadsTheSameHoweverItWasSaved(t *testing.T) {
	const text = "# feed\na.example\n0.0.0.0 b.example\n\n192.0.2.0/24\nA.example\n192.0.2.9\n"
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(text, "\n", "\r\n"))
	clean := read(t, text)
	for _, saved := range []string{"\ufeff" + text, utf16, strings.ReplaceAll(text, "\n", "\r"), strings.TrimSpace(text)} {
		if s := read(t, saved); s.Digest != clean.Digest || s.Bad > 0 || s.Len() != 3 {
			t.Errorf("%q gives %q and %v", saved, entries(s), s.BadLines)
		}
	}
}

func TestLimits(t *testing.T) {
	if _, err := Read(strings.NewReader(""), MaxSize+1); err == nil {
		t.Error("a list past the limit was read")
	}
	if _, err := Read(strings.NewReader("a.example\n"+strings.Repeat("a", maxLine)), 0); err == nil || !strings.Contains(err.Error(), "line 2") {
		t.Error(err)
	}
	if _, err := ReadFile(t.TempDir()); err == nil {
		t.Error("a folder was read")
	}
}

func TestTheSetAgreesWithASearchOfItsLines(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	name := func(labels int) (s string) {
		for range labels {
			s += string(rune('a'+random.IntN(6))) + "."
		}
		return s + "example"
	}
	address := func() netip.Addr { return netip.AddrFrom4([4]byte{192, 0, 2, byte(random.IntN(256))}) }
	for range 50 {
		var names []string
		var networks []netip.Prefix
		var text bytes.Buffer
		for range random.IntN(40) {
			names, networks = append(names, name(2+random.IntN(2))), append(networks, netip.PrefixFrom(address(), 28+random.IntN(5)).Masked())
			fmt.Fprintf(&text, "%s\n%s\n", names[len(names)-1], networks[len(networks)-1])
		}
		s := read(t, text.String())
		for range 200 {
			host, addr := name(1+random.IntN(4)), address()
			if want := slices.ContainsFunc(names, func(n string) bool { return strings.HasSuffix("."+host, "."+n) }); (s.Name(host) != "") != want {
				t.Fatalf("%s among %v: want %v", host, names, want)
			}
			if _, got := s.Network(addr); got != slices.ContainsFunc(networks, func(p netip.Prefix) bool { return p.Contains(addr) }) {
				t.Fatalf("%s among %v: got %v", addr, networks, got)
			}
		}
	}
}

func FuzzRead(f *testing.F) {
	f.Add("a.example\n0.0.0.0 b.example # c\n||zip^\n192.0.2.0/24\r::1\n")
	f.Fuzz(func(t *testing.T, text string) {
		s, err := Read(strings.NewReader(text), 0)
		if err != nil {
			return
		}
		var written strings.Builder
		_ = s.Write(&written)
		if again := read(t, written.String()); again.Digest != s.Digest || again.Bad > 0 {
			t.Errorf("%q is written as %q, which reads as %q", text, written.String(), entries(again))
		}
	})
}
