// Package match compares host names and paths with the patterns that rule
// files use. It must not know what a match leads to.
package match

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/idna"
)

// The limits of RFC 1035.
const (
	maxHost  = 253
	maxLabel = 63
)

// Real names break the strict rules: _acme.example, r3---sn.example.
var international = idna.New(idna.MapForLookup(), idna.StrictDomainName(false), idna.CheckHyphens(false), idna.BidiRule())

// NormalHost returns the form in which hosts are compared: a name in lower-case
// ASCII without its final dot, or an address in canonical form without brackets.
func NormalHost(s string) (string, error) {
	if addr, ok := Address(s); ok {
		return addr.String(), nil
	}
	return normalName(s, false)
}

// Address parses s if it is an IP literal. Most names fail on their last byte.
func Address(s string) (netip.Addr, bool) {
	if s == "" || !isDigit(s[len(s)-1]) && !strings.Contains(s, ":") {
		return netip.Addr{}, false
	}
	if s[0] == '[' && s[len(s)-1] == ']' {
		s = s[1 : len(s)-1]
	}
	addr, err := netip.ParseAddr(s)
	return addr.Unmap(), err == nil && addr.Zone() == ""
}

// NameServer reads a name server's address, whose port is 53 unless given.
func NameServer(address string) (netip.AddrPort, error) {
	if addr, err := netip.ParseAddr(address); err == nil {
		return netip.AddrPortFrom(addr, 53), nil
	}
	server, err := netip.ParseAddrPort(address)
	if err != nil || server.Port() == 0 {
		return server, fmt.Errorf("the resolver %q is not an address such as 192.0.2.53 or 192.0.2.53:53", address)
	}
	return server, nil
}

func normalName(s string, stars bool) (string, error) {
	if len(s) > utf8.UTFMax*maxHost {
		return "", fmt.Errorf("a host name has at most %d characters", maxHost)
	}
	if strings.ContainsFunc(s, func(r rune) bool { return r >= utf8.RuneSelf }) {
		ascii, err := international.ToASCII(s)
		if err != nil || !utf8.ValidString(s) {
			return "", fmt.Errorf("%q is not a valid international name", s)
		}
		s = ascii
	}
	s = strings.TrimSuffix(strings.ToLower(s), ".")
	if len(s) > maxHost {
		return "", fmt.Errorf("a host name has at most %d characters", maxHost)
	}
	var last string
	for label := range strings.SplitSeq(s, ".") {
		if label == "" || len(label) > maxLabel {
			return "", fmt.Errorf("%q is not a host name: each label has 1 to %d characters", s, maxLabel)
		}
		for _, c := range []byte(label) {
			if valid := 'a' <= c && c <= 'z' || isDigit(c) || c == '-' || c == '_' || c == '*' && stars; !valid {
				return "", fmt.Errorf("%q is not a host name: it holds %q", s, c)
			}
		}
		last = label
	}
	// Some resolvers read 2130706433, 0x7f.1 and 010.0.0.1 as addresses.
	if hex, ok := strings.CutPrefix(last, "0x"); ok && strings.Trim(hex, "0123456789abcdef") == "" || strings.Trim(last, "0123456789") == "" {
		return "", fmt.Errorf("%q is neither a host name nor an address in its usual form", s)
	}
	return s, nil
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

// Host is one host pattern: a name, a name with wildcards, an address or a CIDR.
type Host struct {
	text   string
	labels []string     // of a name with wildcards
	suffix string       // the labels after the last wildcard
	prefix netip.Prefix // of an address or a CIDR
}

// ParseHost parses a pattern. `*` stands for one label or a part of one, and
// `**` for one or more labels.
func ParseHost(s string) (*Host, error) {
	s = strings.TrimSpace(s)
	if addr, ok := Address(s); ok {
		return &Host{text: addr.String(), prefix: netip.PrefixFrom(addr, addr.BitLen())}, nil
	}
	if prefix, err := netip.ParsePrefix(s); err == nil {
		if prefix != prefix.Masked() {
			return nil, fmt.Errorf("%q has bits set past its length: write %q, or %q for one address", s, prefix.Masked(), prefix.Addr())
		}
		return &Host{text: prefix.String(), prefix: prefix}, nil
	}
	if err := misform(s); err != nil {
		return nil, err
	}
	text, err := normalName(s, true)
	if err != nil {
		return nil, err
	}
	h := &Host{text: text, suffix: text}
	if star := strings.LastIndexByte(text, '*'); star >= 0 {
		h.labels = strings.Split(text, ".")
		_, h.suffix, _ = strings.Cut(text[star:], ".")
	}
	for _, label := range h.labels {
		if label != "**" && strings.Contains(label, "**") {
			return nil, fmt.Errorf("in %q, ** must stand alone between dots", s)
		}
		if strings.HasPrefix(label, "xn--") && strings.Contains(label, "*") {
			return nil, fmt.Errorf("in %q, * cannot be part of an international label", s)
		}
	}
	if strings.Trim(text, "0123456789.*") == "" && strings.ContainsAny(text, "0123456789") {
		return nil, fmt.Errorf("%q: write a range of addresses as a CIDR, such as \"10.1.0.0/16\"", s)
	}
	return h, nil
}

// misform recognises what people paste in place of a host, and shows the right form.
func misform(s string) error {
	switch {
	case s == "":
		return errors.New("a host cannot be empty")
	case s[0] == '.':
		return fmt.Errorf("%q: here a domain and all the names below it take two patterns, %q and %q", s, strings.TrimLeft(s, "."), "**."+strings.TrimLeft(s, "."))
	case !isDigit(s[0]) && !strings.ContainsAny(s, "/:"):
		return nil
	case withMask.MatchString(s):
		return maskAdvice(s)
	case notNetwork.MatchString(s):
		return fmt.Errorf("%q: write a range of addresses as a CIDR, such as \"10.1.0.0/16\"", s)
	case !strings.ContainsAny(s, "/:"):
		return nil
	}
	full := s
	if !strings.Contains(s, "://") {
		full = "//" + s
	}
	u, err := url.Parse(full)
	if err != nil || u.Hostname() == "" {
		return errors.New(`a host is a bare name, an address or a CIDR, as in hosts = ["api.example.com"]`)
	}
	form := fmt.Sprintf("hosts = [%q]", u.Hostname())
	if u.Port() != "" {
		form += fmt.Sprintf(" and, in a rule, ports = [%s]", u.Port())
	}
	if path := strings.TrimSuffix(u.EscapedPath(), "/"); path != "" && net.ParseIP(u.Hostname()) == nil {
		form += fmt.Sprintf(" with paths = [%q]", strings.TrimSuffix(path, "/**")+"/**")
	}
	return fmt.Errorf("a host has no scheme, port or path: write %s", form)
}

var (
	withMask   = regexp.MustCompile(`^(\d+\.\d+\.\d+\.\d+)(?:/|\s+(?:(?:net)?mask\s+)?)(\d+\.\d+\.\d+\.\d+)$`)
	notNetwork = regexp.MustCompile(`^(?:[\d.]+|[\da-fA-F]*:[\da-fA-F]*:[\da-fA-F:.]*)(?:/\d*|\s*-\s*\d+\.[\d.]+)$`)
)

// maskAdvice turns a netmask, or an access list's inverted one, into a CIDR.
func maskAdvice(s string) error {
	parts := withMask.FindStringSubmatch(s)
	addr, _ := netip.ParseAddr(parts[1])
	mask := net.IPMask(net.ParseIP(parts[2]).To4())
	for range 2 {
		if ones, size := mask.Size(); size != 0 && addr.IsValid() && (ones != 0 || addr.IsUnspecified()) {
			return fmt.Errorf("%q: write the network as a CIDR, %q", s, netip.PrefixFrom(addr, ones).Masked())
		}
		for i := range mask {
			mask[i] = ^mask[i]
		}
	}
	return fmt.Errorf("%q: no one CIDR has these addresses", s)
}

// String returns the pattern in its normal form.
func (h *Host) String() string { return h.text }

// Wildcard reports whether the pattern is a name with `*` in it.
func (h *Host) Wildcard() bool { return h.labels != nil }

// Suffix returns the labels after the last wildcard, or all of a plain name.
func (h *Host) Suffix() string { return h.suffix }

// Prefix returns the addresses that the pattern names, if it names any.
func (h *Host) Prefix() (netip.Prefix, bool) { return h.prefix, h.prefix.IsValid() }

// Match reports whether a normal host matches. A name pattern never matches an address.
func (h *Host) Match(host string) bool {
	if h.labels == nil && !h.prefix.IsValid() {
		return host == h.text
	}
	if addr, ok := Address(host); ok {
		return h.prefix.Contains(addr)
	}
	if h.labels == nil || !strings.HasSuffix(host, h.suffix) {
		return false
	}
	return walk(h.labels, host, '.', 1)
}

// Covers is Match for rules that restrict: `**` alone takes in addresses too.
func (h *Host) Covers(host string) bool { return h.text == "**" || h.Match(host) }

// Chosen returns the part of a matching host that the pattern left free: all
// but the plain labels at either end.
func (h *Host) Chosen(host string) string {
	if h.labels == nil {
		return ""
	}
	host = strings.TrimSuffix(strings.TrimSuffix(host, h.suffix), ".")
	fixed := strings.LastIndexByte(h.text[:strings.IndexByte(h.text, '*')], '.') + 1
	return strings.TrimPrefix(host, h.text[:fixed])
}

// Overlaps reports whether some host matches both patterns.
func (h *Host) Overlaps(other *Host) bool {
	switch {
	case h.prefix.IsValid() || other.prefix.IsValid():
		return h.prefix.Overlaps(other.prefix)
	case h.labels == nil:
		return other.Match(h.text)
	case other.labels == nil:
		return h.Match(other.text)
	}
	return meet(h.labels, other.labels)
}

// Includes reports whether every host that other matches is covered by h. It
// may say no for two unlike wildcards of which that is true.
func (h *Host) Includes(other *Host) bool {
	switch {
	case other.prefix.IsValid():
		return h.text == "**" || h.prefix.Overlaps(other.prefix) && h.prefix.Bits() <= other.prefix.Bits()
	case strings.Contains(other.text, "**"):
		return h.text == other.text || strings.HasPrefix(h.text, "**") && strings.Count(h.text, "*") == 2 && h.Match(other.text)
	}
	return h.Match(other.text)
}

func parseAll[T any](patterns []string, parse func(string) (T, error)) ([]T, error) {
	var list []T
	var errs []error
	for _, s := range patterns {
		p, err := parse(s)
		list, errs = append(list, p), append(errs, err)
	}
	return list, errors.Join(errs...)
}

func texts[T fmt.Stringer](list []T) (out []string) {
	for _, p := range list {
		out = append(out, p.String())
	}
	return out
}
