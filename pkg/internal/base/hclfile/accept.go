package hclfile

import (
	"bytes"
	"maps"
	"regexp"
	"slices"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
)

// Code names a kind of warning, so that a comment can accept it.
type Code string

const (
	acceptWord = "weir:accept"
	// needlessAccept is the code of a comment that accepts nothing.
	needlessAccept Code = "needless-accept"
)

var acceptComment = regexp.MustCompile(`^(?:#|//)\s*` + acceptWord + `\s*([a-z-]*)`)

// acceptance is a comment that accepts the warnings with a code on one line.
type acceptance struct {
	file string
	line int
	code Code
}

// acceptances finds the comments. One at the end of a line is about that line, and
// one on a line of its own about the next that has more than a comment.
func (s *Source) acceptances() map[acceptance]hcl.Range {
	found := map[acceptance]hcl.Range{}
	for path, src := range s.files {
		if !bytes.Contains(src, []byte(acceptWord)) {
			continue
		}
		tokens, _ := hclsyntax.LexConfig(src, path, hcl.InitialPos)
		line, waiting := 0, map[Code]hcl.Range{}
		for _, t := range tokens {
			if t.Type != hclsyntax.TokenComment && t.Type != hclsyntax.TokenNewline {
				line = t.Range.Start.Line
			} else if m := acceptComment.FindSubmatch(t.Bytes); m != nil {
				waiting[Code(m[1])] = t.Range
			}
			for code, at := range waiting {
				if line >= at.Start.Line {
					found[acceptance{path, line, code}] = at
					delete(waiting, code)
				}
			}
		}
	}
	return found
}

// Warnings returns every warning that was recorded and that no comment accepts. It warns
// of a comment that accepts nothing, unless its code is one that comes and goes.
func (s *Source) Warnings(passing ...Code) Problems {
	accepted := s.acceptances()
	needless := maps.Clone(accepted)
	diags := slices.DeleteFunc(slices.Clone(s.diags), func(d *hcl.Diagnostic) bool {
		code, _ := d.Extra.(Code)
		if d.Subject == nil {
			return false
		}
		key := acceptance{d.Subject.Filename, d.Subject.Start.Line, code}
		delete(needless, key)
		_, found := accepted[key]
		return found
	})
	for key, at := range needless {
		if !slices.Contains(passing, key.code) {
			diags = append(diags, warning(at, needlessAccept, "line %d has no warning with the code %q to accept", key.line, key.code))
		}
	}
	return s.problems(diags, hcl.DiagWarning, "warning")
}
