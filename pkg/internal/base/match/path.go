package match

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Path is one path pattern.
type Path struct {
	text string
	// forms are the pattern's segments as written, then with escapes decoded,
	// so that a pattern with %2F in it also matches a path's decoded readings.
	forms [][]string
	// loose are the forms in lower case and without a final slash.
	loose [][]string
}

// ParsePath parses a pattern. `*` stays within a segment, and `**` spans any
// number of segments, none included.
func ParsePath(s string) (*Path, error) {
	switch {
	case strings.Contains(s, "://"):
		return nil, errors.New(`a path starts at the slash after the host, as in paths = ["/v1/**"]`)
	case !strings.HasPrefix(s, "/"):
		return nil, fmt.Errorf("a path starts with a slash: write %q", "/"+s)
	case strings.ContainsAny(s, "?#"):
		return nil, errors.New(`a path has no query or fragment: test the query in a condition, as in when = request.query.name == "value"`)
	case strings.ContainsAny(s, "{}"):
		return nil, fmt.Errorf("%q: write * for a segment that varies", s)
	}
	p := &Path{text: Escaped(s)}
	for _, segment := range strings.Split(p.text, "/") {
		if segment != "**" && strings.Contains(segment, "**") {
			return nil, fmt.Errorf("in %q, ** must stand alone between slashes", s)
		}
		if segment == "." || segment == ".." {
			return nil, fmt.Errorf("%q has a dot segment: write the path that it stands for", s)
		}
	}
	for _, form := range slices.Compact([]string{p.text, decodePlain(p.text), decodeAll(p.text)}) {
		p.forms = append(p.forms, strings.Split(form, "/"))
		p.loose = append(p.loose, strings.Split(Loose(form), "/"))
	}
	return p, nil
}

// String returns the pattern with its escapes in normal form.
func (p *Path) String() string { return p.text }

// Match reports whether a raw path matches as it is written.
func (p *Path) Match(path string) bool { return walk(p.forms[0], Escaped(path), '/', 0) }

// MatchReading reports whether one of a path's Readings matches.
func (p *Path) MatchReading(reading string) bool { return walkAny(p.forms, reading) }

// Covers is MatchReading for rules that restrict. Many servers ignore letter
// case and a final slash, so it does too.
func (p *Path) Covers(reading string) bool {
	return p.MatchReading(reading) || walkAny(p.loose, Loose(reading))
}

func walkAny(forms [][]string, path string) bool {
	return slices.ContainsFunc(forms, func(form []string) bool { return walk(form, path, '/', 0) })
}

// Includes reports whether p covers every path that other matches. It may say
// no for two unlike wildcards of which that is true.
func (p *Path) Includes(other *Path) bool {
	if strings.Contains(other.text, "**") && p.text != other.text {
		return strings.HasSuffix(p.text, "/**") && strings.Count(p.text, "*") == 2 && p.Covers(other.text)
	}
	return p.Covers(other.text)
}

// MayOverlap reports false only if no path is covered by both patterns.
func (p *Path) MayOverlap(other *Path) bool {
	switch {
	case !strings.Contains(p.text, "*"):
		return other.Covers(p.text)
	case !strings.Contains(other.text, "*"):
		return p.Covers(other.text)
	}
	a, b := p.Stem(), other.Stem()
	n := min(len(a), len(b))
	return slices.Equal(a[:n], b[:n])
}

// Stem returns the Loose form of the segments with which every match starts.
func (p *Path) Stem() []string {
	stem := p.loose[0][1:]
	if n := slices.IndexFunc(stem, func(s string) bool { return strings.ContainsAny(s, "*%") }); n >= 0 {
		stem = stem[:n]
	}
	// Empty segments at the end vanish from a loose path.
	for len(stem) > 0 && stem[len(stem)-1] == "" {
		stem = stem[:len(stem)-1]
	}
	return stem
}

// Loose returns a path in lower case and without final slashes.
func Loose(path string) string { return strings.ToLower(strings.TrimRight(path, "/")) }

// Paths is a list of path patterns. A nil list matches nothing.
type Paths struct{ list []*Path }

// ParsePaths parses each pattern, and reports all that are wrong.
func ParsePaths(patterns []string) (*Paths, error) {
	list, err := parseAll(patterns, ParsePath)
	if err != nil {
		return nil, err
	}
	return &Paths{list}, nil
}

// Patterns returns the list, which the caller must not change.
func (ps *Paths) Patterns() []*Path {
	if ps == nil {
		return nil
	}
	return ps.list
}

// Strings returns the patterns in their normal form.
func (ps *Paths) Strings() []string { return texts(ps.Patterns()) }

func (ps *Paths) String() string { return strings.Join(ps.Strings(), ", ") }

// Match reports whether any pattern matches a raw path as it is written.
func (ps *Paths) Match(path string) bool {
	return slices.ContainsFunc(ps.Patterns(), func(p *Path) bool { return p.Match(path) })
}

// MatchReading reports whether any pattern matches one of a path's Readings.
func (ps *Paths) MatchReading(reading string) bool {
	return slices.ContainsFunc(ps.Patterns(), func(p *Path) bool { return p.MatchReading(reading) })
}

// Covers reports whether any pattern covers one of a path's Readings.
func (ps *Paths) Covers(reading string) bool {
	return slices.ContainsFunc(ps.Patterns(), func(p *Path) bool { return p.Covers(reading) })
}

// MayMatch reports whether any server could take a raw path for one that matches.
func (ps *Paths) MayMatch(path string) bool {
	readings, ok := Readings(path)
	return !ok || slices.ContainsFunc(readings, ps.Covers)
}
