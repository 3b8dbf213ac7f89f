// Package ignore reads gitignore(5) patterns, for where there is no git to ask. It
// knows nothing of file systems.
package ignore

import (
	"path"
	"strings"
)

// FileName is the name of a folder's own rules.
const FileName = ".gitignore"

// Source is the text of rules, and the folder that they are relative to. The top is "".
type Source struct {
	Dir  string `json:"dir,omitempty"`
	Text string `json:"text"`
}

// Outer is the rules that hold for a tree but lie outside it: the user's, the
// repository's, and those of the folders above.
type Outer struct {
	// Prefix is the tree's path in its repository, with a final slash, or "".
	Prefix string `json:"prefix,omitempty"`
	// Sources are relative to the repository. A later one overrides an earlier one.
	Sources []Source `json:"sources,omitempty"`
}

// Rules are the patterns in force in one folder. The zero value ignores nothing.
type Rules struct {
	above *Rules
	// prefix is Outer.Prefix, and dir is in the repository, with a final slash.
	prefix, dir string
	patterns    []pattern
}

// Rules compiles o.
func (o Outer) Rules() *Rules {
	r := &Rules{}
	for _, s := range o.Sources {
		r = r.With(s.Dir, s.Text)
	}
	return &Rules{above: r, prefix: o.Prefix}
}

// With returns r and, overriding it, the rules of the tree's folder dir.
func (r *Rules) With(dir, text string) *Rules {
	if text == "" {
		return r
	}
	next := &Rules{above: r, prefix: r.prefix, dir: r.prefix}
	if dir != "" {
		next.dir += dir + "/"
	}
	for line := range strings.SplitSeq(strings.TrimPrefix(text, "\ufeff"), "\n") {
		if p, ok := parse(line); ok {
			next.patterns = append(next.patterns, p)
		}
	}
	return next
}

// Match reports whether a path is ignored, given that no folder above it is.
func (r *Rules) Match(name string, isDir bool) bool {
	name = r.prefix + name
	last := name[strings.LastIndexByte(name, '/')+1:]
	for ; r != nil; r = r.above {
		rest, below := strings.CutPrefix(name, r.dir)
		for i := len(r.patterns) - 1; below && i >= 0; i-- {
			if p := &r.patterns[i]; (isDir || !p.dirOnly) && p.match(rest, last) {
				return !p.negated
			}
		}
	}
	return false
}

// Tree judges any path of a tree. It is not safe for concurrent use.
type Tree struct {
	read func(dir string) string
	// folders holds the rules in each folder seen so far, or nil if it is ignored.
	folders map[string]*Rules
}

// NewTree returns a Tree that calls read for the text of each folder's FileName.
func NewTree(outer Outer, read func(dir string) string) *Tree {
	return &Tree{read: read, folders: map[string]*Rules{".": outer.Rules().With("", read(""))}}
}

// Ignores reports whether a file, or a folder above it, is ignored.
func (t *Tree) Ignores(file string) bool {
	rules := t.in(path.Dir(file))
	return rules == nil || rules.Match(file, false)
}

func (t *Tree) in(dir string) *Rules {
	rules, seen := t.folders[dir]
	if !seen {
		if above := t.in(path.Dir(dir)); above != nil && !above.Match(dir, true) {
			rules = above.With(dir, t.read(dir))
		}
		t.folders[dir] = rules
	}
	return rules
}
