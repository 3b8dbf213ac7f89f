package policy

import (
	"fmt"
	"maps"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/hcl/v2"
	"github.com/zclconf/go-cty/cty"

	"github.com/weirproject/weir/pkg/internal/base/hclfile"
	"github.com/weirproject/weir/pkg/internal/base/match"
	"github.com/weirproject/weir/pkg/internal/policy/hostlist"
	"github.com/weirproject/weir/pkg/internal/secrets/source"
)

const (
	// DefaultListPeriod and MinListPeriod are the time between two fetches of a list.
	DefaultListPeriod = time.Hour
	MinListPeriod     = time.Second
	// MaxLists is how many one set of rules may have.
	MaxLists = 256
	// listMark begins the one element of list.NAME, which stands for all of the list's entries.
	listMark = "\x00list."
)

// List is a list block.
type List struct {
	Name string
	// File is an absolute path. With a URL, it is used until the first fetch.
	File string
	URL  *url.URL
	// Authorization holds that header's value for the URL.
	Authorization *source.Ref
	Every         time.Duration
	// Allows says that an allow uses it, so that a bad line is an error.
	Allows bool
	Set    *hostlist.Set

	used  bool
	where hcl.Range
}

// ListLoader returns a list's entries. Of the rules it may use the upstream blocks.
type ListLoader func(*Rules, *List) (*hostlist.Set, error)

// FromFile is the ListLoader that fetches nothing. A list with only a URL is empty.
func FromFile(_ *Rules, l *List) (*hostlist.Set, error) {
	if l.File == "" {
		return hostlist.Empty, nil
	}
	return hostlist.ReadFile(l.File)
}

// Lists returns the list blocks, by name.
func (rs *Rules) Lists() (lists []*List) {
	for _, name := range slices.Sorted(maps.Keys(rs.lists)) {
		lists = append(lists, rs.lists[name])
	}
	return lists
}

// Entries returns the entries with some digest, or nil if no list has them. The rules may be nil.
func (rs *Rules) Entries(digest string) *hostlist.Set {
	if rs != nil {
		for _, l := range rs.lists {
			if l.Set.Digest == digest {
				return l.Set
			}
		}
	}
	return nil
}

// FetchesLists reports whether some list comes from a URL, and so is not a part of the Hash.
func (rs *Rules) FetchesLists() bool {
	for _, l := range rs.lists {
		if l.URL != nil {
			return true
		}
	}
	return false
}

// Check refuses entries that the list's rules cannot take.
func (l *List) Check(set *hostlist.Set) error {
	if l.Allows && set.Bad > 0 {
		return fmt.Errorf("an allow uses it, and %s", DescribeBadLines(set))
	}
	return nil
}

// DescribeBadLines says how many of a list's lines are no entry, and why the first are not.
func DescribeBadLines(set *hostlist.Set) string {
	text := fmt.Sprintf("%d of its lines cannot be read", set.Bad)
	for _, line := range set.BadLines {
		text += fmt.Sprintf("; line %d: %s", line.Number, line.Why)
	}
	return text
}

func (l *loader) readLists() {
	marks := map[string]cty.Value{}
	for i, b := range l.blocks("list", "name") {
		list := &List{Name: b.Name(), File: b.File("file"), Every: b.Duration("every", DefaultListPeriod), Set: hostlist.Empty, where: b.Range("")}
		list.URL, list.Authorization = listURL(b), optionalSecret(b, "authorization")
		switch {
		case i == MaxLists:
			b.Errorf("", "the rules may have %d lists", MaxLists)
		case !b.Has("url") && list.File == "":
			b.Errorf("", "a list needs a file or a url")
		case b.Has("every") || b.Has("authorization"):
			b.Require("url")
		}
		if list.Every < MinListPeriod {
			b.Errorf("every", "a list is fetched at most once a second")
		}
		if b.Failed() {
			list.File, list.URL = "", nil
		}
		l.lists[list.Name], marks[list.Name] = list, cty.ListVal([]cty.Value{cty.StringVal(listMark + list.Name)})
	}
	if l.listMarks = cty.ObjectVal(marks); l.broken {
		l.listMarks = cty.DynamicVal
	}
}

func listURL(b *hclfile.Reader) *url.URL {
	if !b.Has("url") {
		return nil
	}
	b.Conceal("url") // some feeds put their key into it
	u, err := url.Parse(b.String("url"))
	switch {
	case err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "":
		b.Errorf("url", `a list's url is one such as "https://feeds.example.com/domains.txt"`)
	case u.User != nil:
		b.Errorf("url", `keep the password out of the rules: write authorization = env("NAME"), which holds the header's value`)
	case u.Scheme == "http":
		if addr, _ := match.Address(u.Hostname()); !addr.IsLoopback() && u.Hostname() != "localhost" {
			b.Warnf("url", "plain-feed", "over plain HTTP, anyone on the way can change this list")
		}
	}
	return u
}

// hosts decodes an attribute that may have lists among its patterns.
func (l *loader) hosts(b *hclfile.Reader, r *Rule) {
	outer := b.Context()
	inner := outer.NewChild()
	inner.Variables = map[string]cty.Value{"list": l.listMarks}
	b.SetContext(inner)
	defer b.SetContext(outer)

	var patterns []string
	if !b.Each("hosts", func(s string) error {
		if name, ok := strings.CutPrefix(s, listMark); ok && l.lists[name] != nil {
			list := l.lists[name]
			r.lists, list.used, list.Allows = union(r.lists, []*List{list}), true, list.Allows || r.Kind == KindAllow
			return nil
		}
		patterns = append(patterns, s)
		_, err := match.ParseHosts([]string{s})
		return err
	}) {
		return
	}
	if patterns != nil {
		r.hosts, _ = match.ParseHosts(patterns) // each has been checked
		lintHosts(b, r)
	}
}

// loadLists comes last, when it is known which of them an allow uses.
func (l *loader) loadLists() {
	for _, list := range l.Lists() {
		if list.File == "" && list.URL == nil {
			continue
		}
		set, err := l.loadList(l.Rules, list)
		if err == nil {
			err = list.Check(set)
		}
		if err != nil {
			l.source.Errorf(list.where, "the list %q: %v", list.Name, err)
			continue
		}
		list.Set, l.Bundle.Lists[list.Name] = set, set.Digest
		// Each node fetches a URL at its own time, and a fleet's nodes are to agree on the hash.
		if list.URL == nil {
			l.digest.Write([]byte(set.Digest))
		}
	}
}

// entry returns the pattern of the entry that covers a host, or nil.
func (l *List) entry(host string, addr netip.Addr) *match.Host {
	text := ""
	if !addr.IsValid() {
		if text = l.Set.Name(host); text != "" && text != host {
			text = "**." + text
		}
	} else if network, ok := l.Set.Network(addr); ok {
		text = network.String()
	}
	if text == "" {
		return nil
	}
	pattern, _ := match.ParseHost(text) // an entry is in normal form
	return pattern
}

// meets reports whether some host is on the list and matches a pattern.
func (l *List) meets(pattern *match.Host) bool {
	if prefix, ok := pattern.Prefix(); ok {
		return slices.ContainsFunc(l.Set.Networks(), prefix.Overlaps)
	}
	if l.Set.Name(pattern.Suffix()) != "" {
		return true
	} else if !pattern.Wildcard() {
		return false
	}
	for name := range l.Set.Names() {
		if strings.HasSuffix(name, pattern.Suffix()) {
			if below, err := match.ParseHost("**." + name); pattern.Match(name) || err == nil && pattern.Overlaps(below) {
				return true
			}
		}
	}
	return false
}

// hasEntryOf reports whether the list covers the start of one of another's entries.
func (l *List) hasEntryOf(other *List) bool {
	for name := range other.Set.Names() {
		if l.Set.Name(name) != "" {
			return true
		}
	}
	return slices.ContainsFunc(other.Set.Networks(), func(p netip.Prefix) bool {
		_, found := l.Set.Network(p.Addr())
		return found
	})
}

func (r *Rule) anyHost() bool { return r.hosts == nil && r.lists == nil }

// listsHost reports whether a host is on one of the rule's lists.
func (r *Rule) listsHost(host string) bool {
	addr, _ := match.Address(host)
	return slices.ContainsFunc(r.lists, func(l *List) bool { return l.entry(host, addr) != nil })
}

// meetsHosts reports whether some host matches both the rule and some patterns.
func (r *Rule) meetsHosts(hosts *match.Hosts) bool {
	return r.hosts.Meets(hosts, r.Kind != KindAllow) ||
		slices.ContainsFunc(r.lists, func(l *List) bool { return slices.ContainsFunc(hosts.Patterns(), l.meets) })
}

// sharesHost reports whether some host matches both rules.
func (r *Rule) sharesHost(other *Rule) bool {
	return r.anyHost() || other.anyHost() || r.meetsHosts(other.hosts) || other.meetsHosts(r.hosts) ||
		slices.ContainsFunc(r.lists, func(a *List) bool {
			return slices.ContainsFunc(other.lists, func(b *List) bool { return a.hasEntryOf(b) || b.hasEntryOf(a) })
		})
}
