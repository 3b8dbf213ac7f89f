package ignore

import (
	"strings"
	"unicode"
)

// pattern is one line of rules. Matching never backtracks past the latest
// wildcard, so no pattern takes exponential time.
type pattern struct {
	// segments lie between the slashes. Unless anchored, there is one, for a name at any depth.
	segments                   []string
	anchored, negated, dirOnly bool
}

const anyDepth = "**"

func parse(line string) (p pattern, ok bool) {
	line = strings.TrimSuffix(line, "\r")
	end := 0 // after the last character that is not a bare space
	for i := 0; i < len(line); i++ {
		if line[i] == '\\' {
			i++
		} else if line[i] == ' ' {
			continue
		}
		end = min(i+1, len(line))
	}
	if line = line[:end]; line == "" || line[0] == '#' {
		return p, false
	}
	line, p.negated = strings.CutPrefix(line, "!")
	line, p.dirOnly = strings.CutSuffix(line, "/")
	p.anchored = strings.Contains(line, "/")
	p.segments = split(strings.TrimPrefix(line, "/"))
	for i, s := range p.segments {
		if len(s) > 2 && strings.Trim(s, "*") == "" {
			p.segments[i] = anyDepth
		}
	}
	if p.anchored && p.segments[len(p.segments)-1] == anyDepth {
		p.segments = append(p.segments, "*") // what is inside, and not the folder itself
	}
	return p, true
}

// split cuts a pattern at each slash that is not in a set, as that of [^/] is.
func split(pattern string) (segments []string) {
	start := 0
	for rest := pattern; rest != ""; {
		if at := len(pattern) - len(rest); rest[0] == '/' || strings.HasPrefix(rest, `\/`) {
			segments, start = append(segments, pattern[start:at]), at+strings.IndexByte(rest, '/')+1
		}
		rest, _ = matchByte(rest, 0)
	}
	return append(segments, pattern[start:])
}

func (p *pattern) match(path, last string) bool {
	if !p.anchored {
		return glob(p.segments[0], last)
	}
	at, retryAt, retryPath := 0, -1, ""
	for path != "" {
		name, rest, _ := strings.Cut(path, "/")
		switch {
		case at < len(p.segments) && p.segments[at] == anyDepth:
			at++
			retryAt, retryPath = at, path
		case at < len(p.segments) && glob(p.segments[at], name):
			at, path = at+1, rest
		case retryAt < 0:
			return false
		default:
			_, retryPath, _ = strings.Cut(retryPath, "/")
			at, path = retryAt, retryPath
		}
	}
	return at == len(p.segments)
}

// glob matches one name, byte by byte as git does.
func glob(pattern, name string) bool {
	var retryPattern, retryName string
	for name != "" {
		if strings.HasPrefix(pattern, "*") {
			pattern = pattern[1:]
			retryPattern, retryName = pattern, name
		} else if rest, ok := matchByte(pattern, name[0]); ok {
			pattern, name = rest, name[1:]
		} else if retryName == "" {
			return false
		} else {
			retryName = retryName[1:]
			pattern, name = retryPattern, retryName
		}
	}
	return strings.Trim(pattern, "*") == ""
}

// matchByte matches the first element of pattern, and returns what follows it.
func matchByte(pattern string, c byte) (rest string, ok bool) {
	switch {
	case pattern == "" || pattern == `\`:
		return "", false
	case pattern[0] == '\\':
		return pattern[2:], pattern[1] == c
	case pattern[0] == '[':
		return matchSet(pattern[1:], c)
	}
	return pattern[1:], pattern[0] == '?' || pattern[0] == c
}

var classes = map[string]func(rune) bool{
	"alnum": func(r rune) bool { return unicode.IsLetter(r) || unicode.IsDigit(r) },
	"alpha": unicode.IsLetter, "cntrl": unicode.IsControl, "digit": unicode.IsDigit, "lower": unicode.IsLower,
	"print": unicode.IsPrint, "space": unicode.IsSpace, "upper": unicode.IsUpper,
	"blank":  func(r rune) bool { return r == ' ' || r == '\t' },
	"graph":  func(r rune) bool { return r != ' ' && unicode.IsPrint(r) },
	"punct":  func(r rune) bool { return unicode.IsPunct(r) || unicode.IsSymbol(r) },
	"xdigit": func(r rune) bool { return unicode.Is(unicode.ASCII_Hex_Digit, r) },
}

// matchSet is matchByte for what follows a "[".
func matchSet(set string, c byte) (rest string, ok bool) {
	negated := set != "" && (set[0] == '!' || set[0] == '^')
	if negated {
		set = set[1:]
	}
	next := func() byte {
		if set[0] == '\\' && len(set) > 1 {
			set = set[1:]
		}
		b := set[0]
		set = set[1:]
		return b
	}
	for first := true; set != ""; first = false {
		if set[0] == ']' && !first {
			return set[1:], ok != negated
		}
		if class, isClass := strings.CutPrefix(set, "[:"); isClass {
			if name, after, closed := strings.Cut(class, ":]"); closed && classes[name] != nil {
				set, ok = after, ok || c <= unicode.MaxASCII && classes[name](rune(c))
				continue
			}
		}
		low := next()
		high := low
		if len(set) > 1 && set[0] == '-' && set[1] != ']' {
			set = set[1:]
			high = next()
		}
		ok = ok || c == low || low <= c && c <= high
	}
	return "", false
}
