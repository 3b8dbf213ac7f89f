package match

import (
	"iter"
	"slices"
	"strings"
	"sync"
)

// fewPatterns are tried sooner than they are looked up.
const fewPatterns = 16

// Hosts is a list of host patterns. A nil list matches nothing.
type Hosts struct {
	list     []*Host
	wildcard bool
	// bySuffix has a long list's patterns, once they are needed. Addresses are under "".
	once     sync.Once
	bySuffix map[string][]*Host
}

// ParseHosts parses each pattern, and reports all that are wrong. One that
// begins with a dot stands for two: the domain, and all the names below it.
func ParseHosts(patterns []string) (*Hosts, error) {
	var expanded []string
	for _, s := range patterns {
		if domain, ok := strings.CutPrefix(strings.TrimSpace(s), "."); ok && domain != "" && domain[0] != '.' {
			expanded = append(expanded, domain)
			if _, err := ParseHost(domain); err != nil {
				continue // and is reported once
			}
			s = "**." + domain
		}
		expanded = append(expanded, s)
	}
	list, err := parseAll(expanded, ParseHost)
	if err != nil {
		return nil, err
	}
	return &Hosts{list: list, wildcard: slices.ContainsFunc(list, (*Host).Wildcard)}, nil
}

// Patterns returns the list, which the caller must not change.
func (hs *Hosts) Patterns() []*Host {
	if hs == nil {
		return nil
	}
	return hs.list
}

// Wildcard reports whether some pattern has one.
func (hs *Hosts) Wildcard() bool { return hs != nil && hs.wildcard }

// Strings returns the patterns in their normal form.
func (hs *Hosts) Strings() []string { return texts(hs.Patterns()) }

func (hs *Hosts) String() string { return strings.Join(hs.Strings(), ", ") }

// Near yields the patterns that could cover a host, or all that another pattern matches.
func (hs *Hosts) Near(host string) iter.Seq[*Host] {
	if len(hs.Patterns()) <= fewPatterns {
		return slices.Values(hs.Patterns())
	}
	hs.once.Do(func() {
		hs.bySuffix = make(map[string][]*Host, len(hs.list))
		for _, h := range hs.list {
			hs.bySuffix[h.suffix] = append(hs.bySuffix[h.suffix], h)
		}
	})
	return func(yield func(*Host) bool) {
		for suffix, more := host, true; more; _, suffix, _ = strings.Cut(suffix, ".") {
			for _, h := range hs.bySuffix[suffix] {
				if !yield(h) {
					return
				}
			}
			more = suffix != ""
		}
	}
}

func (hs *Hosts) some(near string, test func(*Host) bool) bool {
	if len(hs.Patterns()) <= fewPatterns {
		return slices.ContainsFunc(hs.Patterns(), test)
	}
	return slices.ContainsFunc(slices.Collect(hs.Near(near)), test)
}

// Match reports whether any pattern matches a normal host.
func (hs *Hosts) Match(host string) bool {
	return hs.some(host, func(h *Host) bool { return h.Match(host) })
}

// Covers reports whether any pattern covers a normal host.
func (hs *Hosts) Covers(host string) bool {
	return hs.some(host, func(h *Host) bool { return h.Covers(host) })
}

// Includes reports whether one of the patterns includes another.
func (hs *Hosts) Includes(other *Host) bool {
	return hs.some(other.suffix, func(h *Host) bool { return h.Includes(other) })
}

// Meets reports whether some host matches both lists. With broad set, `**` takes in addresses too.
func (hs *Hosts) Meets(other *Hosts, broad bool) bool {
	// Of two patterns that overlap, one's suffix ends with the other's.
	within := func(a, b *Hosts) bool {
		return slices.ContainsFunc(a.Patterns(), func(x *Host) bool {
			return b.some(x.suffix, func(y *Host) bool { return x.Overlaps(y) || broad && y.Includes(x) })
		})
	}
	return within(hs, other) || within(other, hs)
}
