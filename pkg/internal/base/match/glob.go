package match

import "strings"

// walk matches the parts of text, which sep divides, with a pattern's parts.
// "**" takes any number of parts, and at least least. Going back only to the
// latest "**" is enough, and keeps the time at len(pattern) × len(text).
func walk(pattern []string, text string, sep byte, least int) bool {
	end := func(at int) int {
		if n := strings.IndexByte(text[at:], sep); n >= 0 {
			return at + n
		}
		return len(text)
	}
	p, at := 0, 0
	backP, backAt := -1, 0
	for at <= len(text) {
		stop := end(at)
		switch {
		case p < len(pattern) && pattern[p] == "**":
			if least > 0 {
				at = stop + 1
			}
			p++
			backP, backAt = p, at
		case p < len(pattern) && part(pattern[p], text[at:stop]):
			p, at = p+1, stop+1
		case backP >= 0:
			backAt = end(backAt) + 1
			p, at = backP, backAt
		default:
			return false
		}
	}
	for least == 0 && p < len(pattern) && pattern[p] == "**" {
		p++
	}
	return p == len(pattern)
}

// part matches one label or segment. A star alone needs something to stand for.
func part(pattern, text string) bool {
	if pattern == "*" {
		return text != ""
	}
	return Glob(pattern, text)
}

// Glob reports whether text matches a pattern in which `*` stands for any run
// of characters, and nothing else is special.
func Glob(pattern, text string) bool {
	first, pattern, starred := strings.Cut(pattern, "*")
	text, ok := strings.CutPrefix(text, first)
	if !ok || !starred {
		return ok && text == ""
	}
	for {
		piece, rest, more := strings.Cut(pattern, "*")
		if !more {
			return strings.HasSuffix(text, piece)
		}
		if _, text, ok = strings.Cut(text, piece); !ok {
			return false
		}
		pattern = rest
	}
}

// meet reports whether some name matches both lists of labels.
func meet(a, b []string) bool {
	// reached[j] says that a[:i] and b[:j] can match the same labels. A "**"
	// that has taken one label may take more.
	reached := make([]bool, len(b)+1)
	reached[0] = true
	for _, x := range a {
		next := make([]bool, len(b)+1)
		for j, y := range b {
			next[j+1] = reached[j] && partsMeet(x, y) || x == "**" && next[j] || y == "**" && reached[j+1]
		}
		reached = next
	}
	return reached[len(b)]
}

func partsMeet(a, b string) bool {
	i, j := strings.IndexByte(a, '*'), strings.IndexByte(b, '*')
	switch {
	case i < 0:
		return Glob(b, a)
	case j < 0:
		return Glob(a, b)
	}
	endA, endB := a[strings.LastIndexByte(a, '*')+1:], b[strings.LastIndexByte(b, '*')+1:]
	return a[:min(i, j)] == b[:min(i, j)] && (strings.HasSuffix(endA, endB) || strings.HasSuffix(endB, endA))
}
