package learn

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/weirproject/weir/pkg/internal/base/match"
)

const (
	// maxBranches is how many different segments may be read at one place
	// before a wildcard stands for them. Writes are never widened so.
	maxBranches = 12
	maxSegments = 64
)

var (
	// A number, a UUID or hash, an id such as ch_3MtwBw2eZv, or a masked secret.
	identifier = regexp.MustCompile(`^([0-9]+|[0-9a-fA-F-]{16,}|sha256:[0-9a-f]{64}|.*\[[^\]]+\].*)$`)
	prefixed   = regexp.MustCompile(`^([a-z]{2,8}_)[A-Za-z0-9]*[0-9][A-Za-z0-9]*$`)
	// Escapes that change a path's structure when they are decoded.
	structural = regexp.MustCompile(`%2F|%5C|%25|%3B|%3F|%23|%00|[;\\]`)
)

// split returns a path's segments, with a wildcard for those that name one
// object among many. It returns false if no pattern says just that path.
func split(path string) ([]string, bool) {
	path = match.Escaped(path)
	pattern, err := match.ParsePath(path)
	if err != nil || strings.Contains(path, "*") || strings.Count(path, "/") > maxSegments {
		return nil, false
	}
	readings, ok := match.Readings(path)
	if !ok || slices.ContainsFunc(readings, func(r string) bool { return !pattern.MatchReading(r) }) {
		return nil, false
	}
	segments := strings.Split(path, "/")[1:]
	for i, s := range segments {
		if m := prefixed.FindStringSubmatch(s); m != nil && len(s) >= len(m[1])+8 {
			segments[i] = m[1] + "*"
		} else if identifier.MatchString(s) && !structural.MatchString(s) {
			segments[i] = "*"
		}
	}
	return segments, true
}

// tree is a set of paths.
type tree struct {
	ends     bool
	children map[string]*tree
}

func (t *tree) child(segment string) *tree {
	if t.children == nil {
		t.children = map[string]*tree{}
	}
	t.children[segment] = cmp.Or(t.children[segment], &tree{})
	return t.children[segment]
}

func (t *tree) add(segments []string) {
	for _, s := range segments {
		t = t.child(s)
	}
	t.ends = true
}

func (t *tree) absorb(other *tree) {
	t.ends = t.ends || other.ends
	for segment, c := range other.children {
		t.child(segment).absorb(c)
	}
}

// patterns returns the paths, sorted.
func (t *tree) patterns(widen bool) (out []string) {
	segments := slices.Sorted(maps.Keys(t.children))
	if widen && len(segments) > maxBranches {
		for _, s := range segments {
			if s != "*" && s != "" && !structural.MatchString(s) {
				t.child("*").absorb(t.children[s])
				delete(t.children, s)
			}
		}
		segments = slices.Sorted(maps.Keys(t.children))
	}
	for _, s := range segments {
		if t.children[s].ends {
			out = append(out, "/"+s)
		}
		for _, rest := range t.children[s].patterns(widen) {
			out = append(out, "/"+s+rest)
		}
	}
	return out
}
