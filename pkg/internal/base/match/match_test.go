package match

import (
	"math/rand/v2"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func TestNormalHost(t *testing.T) {
	for in, want := range map[string]string{
		"API.Stripe.com.": "api.stripe.com", "Bücher.example": "xn--bcher-kva.example", "bu\u0308cher.example": "xn--bcher-kva.example",
		"例え。テスト": "xn--r8jz45g.xn--zckzah", "_dmarc.a.example": "_dmarc.a.example", "r3---sn.example": "r3---sn.example", "1.a2": "1.a2",
		"10.1.2.3": "10.1.2.3", "[2001:DB8::0:1]": "2001:db8::1", "::ffff:10.1.2.3": "10.1.2.3",
		"": "", ".": "", "a..b": "", "a.b..": "", "a b": "", "a/b": "", "a:443": "", "*.a": "", "a\x00.b": "", "\xff.a": "", "fe80::1%eth0": "",
		"2130706433": "", "0x7f.0x1": "", "010.0.0.1": "", "127.1": "", strings.Repeat("a", 64) + ".b": "", strings.Repeat("a.", 127) + "a": "",
	} {
		if got, err := NormalHost(in); got != want || (err != nil) != (want == "") {
			t.Errorf("NormalHost(%q) = %q, %v; want %q", in, got, err, want)
		}
	}
}

func TestHost(t *testing.T) {
	for _, c := range []struct {
		pattern, host string
		want          bool
		chosen        string
	}{
		{"A.example.", "a.example", true, ""}, {"*.example", "a.example", true, "a"}, {"*.example", "a.b.example", false, ""},
		{"*.example", "example", false, ""}, {"**.example", "a.b.example", true, "a.b"}, {"**.example", "example", false, ""},
		{"**.example", "a.badexample", false, ""}, {"s3.*.aws.example", "s3.eu.aws.example", true, "eu"}, {"api-*.example", "api-1.example", true, "api-1"},
		{"*.Bücher.example", "a.xn--bcher-kva.example", true, "a"}, {"**", "a.b", true, "a.b"},
		{"**", "10.1.2.3", false, ""}, {"*.*.*.*", "10.1.2.3", false, ""}, {"10.0.0.0/8", "10.1.2.3", true, ""}, {"10.0.0.0/8", "ten.example", false, ""},
	} {
		h := must(ParseHost(c.pattern))
		if got := h.Match(c.host); got != c.want || got && h.Chosen(c.host) != c.chosen {
			t.Errorf("%s on %s = %v, chosen %q", c.pattern, c.host, got, h.Chosen(c.host))
		}
	}
}

func TestMistakesShowTheRightForm(t *testing.T) {
	for in, want := range map[string]string{
		"https://api.example.com/v1": `hosts = ["api.example.com"] with paths = ["/v1/**"]`,
		"api.example.com:8443":       `hosts = ["api.example.com"] and, in a rule, ports = [8443]`,
		"https://*.example.com/":     `hosts = ["*.example.com"]`,
		".example.com":               `"**.example.com"`,
		"10.1.2.3/16":                `"10.1.0.0/16"`,
		"10.1.*.*":                   "CIDR",
		"a**.example":                "stand alone",
	} {
		if _, err := ParseHost(in); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", in, err, want)
		}
	}
	for in, want := range map[string]string{"v1/x": `"/v1/x"`, "/a?b=1": "request.query", "/a/{id}": "write *", "/a**": "stand alone", "/a/../b": "dot segment"} {
		if _, err := ParsePath(in); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", in, err, want)
		}
	}
}

func draw(r *rand.Rand, most int, sep string, parts ...string) string {
	out := make([]string, 1+r.IntN(most))
	for i := range out {
		out[i] = parts[r.IntN(len(parts))]
	}
	return strings.Join(out, sep)
}

// twin is the slow, obvious matcher: a regular expression over parts that each start with sep.
func twin(pattern, sep, many string) *regexp.Regexp {
	var re string
	for part := range strings.SplitSeq(pattern, sep) {
		switch part {
		case "**":
			re += "([" + sep + "][^" + sep + "]*)" + many
		case "*":
			re += "[" + sep + "][^" + sep + "]+"
		default:
			re += "[" + sep + "]" + strings.ReplaceAll(part, "*", "[^"+sep+"]*")
		}
	}
	return regexp.MustCompile("^" + re + "$")
}

func TestHostsAgainstTwin(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	var hosts []string
	for range 300 {
		hosts = append(hosts, draw(r, 5, ".", "a", "b", "ab", "aba"))
	}
	pattern := func() *Host { return must(ParseHost(draw(r, 4, ".", "a", "b", "*", "**", "a*", "*b", "a*a"))) }
	for range 500 {
		h, other := pattern(), pattern()
		re, overlaps, includes := twin(h.String(), ".", "+"), h.Overlaps(other), h.Includes(other)
		if overlaps != other.Overlaps(h) {
			t.Fatalf("Overlaps of %s and %s depends on the order", h, other)
		}
		for _, host := range hosts {
			got := h.Match(host)
			if got != re.MatchString("."+host) {
				t.Fatalf("%s on %s = %v", h, host, got)
			}
			if other.Match(host) && (got && !overlaps || !got && includes) {
				t.Fatalf("%s and %s: Overlaps = %v and Includes = %v, but %s shows otherwise", h, other, overlaps, includes, host)
			}
		}
	}
	if must(ParseHost("**.a")).Overlaps(must(ParseHost("*.b"))) || must(ParseHost("*.a")).Overlaps(must(ParseHost("*.*.a"))) {
		t.Error("disjoint patterns overlap")
	}
}

func TestPathsAgainstTwin(t *testing.T) {
	r := rand.New(rand.NewPCG(2, 2))
	for range 1000 {
		p := must(ParsePath("/" + draw(r, 5, "/", "a", "b", "", "*", "**", "a*", "*b", "a*a")))
		re, stem := twin(p.String()[1:], "/", "*"), strings.Join(append([]string{""}, p.Stem()...), "/")
		for range 100 {
			path := "/" + draw(r, 6, "/", "a", "b", "", "ab", "aba", "A")
			if got := p.Match(path); got != re.MatchString(path) {
				t.Fatalf("%s on %s = %v", p, path, got)
			}
			if p.Covers(path) && !strings.HasPrefix(Loose(path)+"/", stem+"/") {
				t.Fatalf("%s covers %s, which lacks its stem %s", p, path, stem)
			}
		}
	}
}

func TestReadings(t *testing.T) {
	for _, raw := range []string{
		"/pub/../admin", "/pub/%2e%2e/admin", "/pub/.%2E/admin", "/pub%2f..%2fadmin", "//admin", `/pub\..\admin`, "/pub/..%5cadmin", "/admin;x=1",
		"/pub/..;/admin", "/%61dmin", "/%2561dmin", "/pub/%252e%252e/admin", "/admin%00.png", "/admin%3Fx", "/./admin", "/../../admin",
		"/pub/a%2fb/../../admin", // harmless both raw and fully normalised
		"/pub//../admin", "/pub/a//../../../admin",
	} {
		if readings, ok := Readings(raw); !ok || !slices.Contains(readings, "/admin") {
			t.Errorf("%s can be read as /admin, but got %q", raw, readings)
		}
	}
	for _, plain := range []string{"/", "/a/b.c", "/.well-known/x", "/a%20b", "/%C3%A9", "/100%", "/a/..."} {
		if readings, _ := Readings(plain); len(readings) != 1 {
			t.Errorf("%s has the readings %q", plain, readings)
		}
	}
	if readings, ok := Readings("/web/2020/https%3A%2F%2Fa.example%2F..%2Fx%253Fy;v=1//z"); !ok {
		t.Errorf("a path with a URL in it has over %d readings", len(readings))
	}
	if _, ok := Readings("/%" + strings.Repeat("25", 1000) + "41"); ok {
		t.Error("there is no limit")
	}
}

func FuzzHost(f *testing.F) {
	f.Add("**.Bücher.example", "a.xn--bcher-kva.example")
	f.Add("10.0.0.0/8", "[::ffff:10.0.0.1]")
	f.Fuzz(func(t *testing.T, pattern, host string) {
		host, err := NormalHost(host)
		if err != nil {
			return
		}
		if again, err := NormalHost(host); again != host {
			t.Fatalf("%q became %q, %v", host, again, err)
		}
		if h, err := ParseHost(pattern); err == nil && h.Match(host) && !strings.Contains(host, h.Chosen(host)) {
			t.Fatalf("%q is no part of %q", h.Chosen(host), host)
		}
	})
}

func FuzzPath(f *testing.F) {
	f.Add("/a%2Fb/**/*.c", "/a/..;/%2e/%252f//b")
	f.Fuzz(func(t *testing.T, pattern, raw string) {
		readings, ok := Readings("/" + raw)
		if clean := path.Clean(readings[0]); ok && !slices.Contains(readings, clean) && !slices.Contains(readings, clean+"/") {
			t.Fatalf("%q lacks %q", readings, clean)
		}
		if p, err := ParsePath(pattern); err == nil && p.Match("/"+raw) && !p.Covers(readings[0]) {
			t.Fatalf("%s matches %q but does not cover it", p, raw)
		}
	})
}
