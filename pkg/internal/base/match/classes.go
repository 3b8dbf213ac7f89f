package match

import (
	"encoding/binary"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"unicode"
)

// maxStates bounds the search of Classes, which some sets of patterns make exponential.
const maxStates = 200_000

// Regexp returns an expression for the names that a pattern matches.
func (h *Host) Regexp() string {
	var parts []string
	for label := range strings.SplitSeq(h.text, ".") {
		if label == "**" {
			parts = append(parts, `[^.]+(?:\.[^.]+)*`)
		} else {
			parts = append(parts, partRegexp(label, "."))
		}
	}
	return strings.Join(parts, `\.`)
}

// Regexps returns expressions which together tell whether MatchReading and, if broad is set, Covers holds.
func (p *Path) Regexps(broad bool) (list []string) {
	of := func(form []string) (text string) {
		for _, segment := range form[1:] {
			if segment == "**" {
				text += `(?:/.*)?`
			} else {
				text += "/" + partRegexp(segment, "/")
			}
		}
		return text
	}
	for i, form := range p.forms {
		if list = append(list, of(form)); broad {
			list = append(list, "(?i:"+of(p.loose[i])+")/*")
		}
	}
	return list
}

func partRegexp(part, separator string) string {
	if part == "*" {
		return "[^" + separator + "]+"
	}
	return GlobRegexp(part, "[^"+separator+"]")
}

// GlobRegexp returns an expression for a Glob whose stars stand for characters of a class.
func GlobRegexp(pattern, class string) string {
	return strings.ReplaceAll(regexp.QuoteMeta(strings.ToValidUTF8(pattern, "\ufffd")), `\*`, class+"*")
}

// Classes sorts all strings that match within by which of the expressions they match,
// and returns the shortest of each class. Complete is false if there are too many ways.
func Classes(within string, expressions []string) (examples []string, complete bool) {
	var m machine
	for _, text := range append([]string{within}, slices.Compact(slices.Sorted(slices.Values(expressions)))...) {
		m.add(text)
	}
	type state struct {
		threads []int32
		text    string
	}
	alphabet, seen, classes := m.alphabet(), map[string]bool{}, map[string]bool{}
	for queue := []state{{m.closure(m.starts), ""}}; len(queue) > 0; queue = queue[1:] {
		if len(seen) > maxStates {
			return examples, false
		}
		s := queue[0]
		matched := slices.DeleteFunc(slices.Clone(s.threads), func(pc int32) bool { return m.inst[pc].Op != syntax.InstMatch })
		if class := key(matched); len(matched) > 0 && matched[0] < m.firstEnd && !classes[class] {
			classes[class], examples = true, append(examples, s.text)
		}
		for _, r := range alphabet {
			next := m.step(s.threads, r)
			if len(next) == 0 || next[0] >= m.firstEnd {
				continue // nothing that goes on from here is within
			}
			if k := key(next); !seen[k] {
				seen[k], queue = true, append(queue, state{next, s.text + string(r)})
			}
		}
	}
	return examples, true
}

func key(threads []int32) string {
	k, _ := binary.Append(nil, binary.LittleEndian, threads) // the type has a fixed size
	return string(k)
}

// machine runs several expressions side by side. A thread is an index of inst.
type machine struct {
	inst   []syntax.Inst
	starts []int32
	// firstEnd is where the instructions of the first expression end.
	firstEnd int32
}

func (m *machine) add(text string) {
	parsed, err := syntax.Parse(text, syntax.Perl|syntax.DotNL)
	if err != nil {
		panic(err) // the callers build them
	}
	program, _ := syntax.Compile(parsed.Simplify()) // it has no error to return
	base := uint32(len(m.inst))
	for _, i := range program.Inst {
		if i.Out += base; i.Op == syntax.InstAlt || i.Op == syntax.InstAltMatch {
			i.Arg += base
		}
		m.inst = append(m.inst, i)
	}
	if m.starts = append(m.starts, int32(base)+int32(program.Start)); base == 0 {
		m.firstEnd = int32(len(m.inst))
	}
}

// alphabet has a character that no expression names, if there is one, and then all that some do.
func (m *machine) alphabet() []rune {
	named := []rune{'.', '/'}
	for _, i := range m.inst {
		if len(i.Rune) == 1 {
			if named = append(named, i.Rune[0]); i.Op == syntax.InstRune && syntax.Flags(i.Arg)&syntax.FoldCase != 0 {
				named = append(named, unicode.ToLower(i.Rune[0]))
			}
		}
	}
	slices.Sort(named)
	named = slices.Compact(named)
	slices.Reverse(named) // small letters first
	for _, r := range "xyzqwkjvbfghmpudclnrstoiae0123456789_~" {
		if !slices.Contains(named, r) {
			return append([]rune{r}, named...)
		}
	}
	return append(named, named[0]+0x4e00) // past the greatest
}

func (m *machine) step(threads []int32, r rune) []int32 {
	var next []int32
	for _, pc := range threads {
		if i := &m.inst[pc]; i.Op != syntax.InstMatch && i.MatchRune(r) {
			next = append(next, int32(i.Out))
		}
	}
	return m.closure(next)
}

// closure follows the instructions that take no character, and returns the threads sorted.
func (m *machine) closure(from []int32) (threads []int32) {
	var forks []int32
	for stack := slices.Clone(from); len(stack) > 0; {
		pc := stack[len(stack)-1]
		stack = stack[:len(stack)-1]
		switch i := &m.inst[pc]; i.Op {
		case syntax.InstAlt, syntax.InstAltMatch:
			if !slices.Contains(forks, pc) {
				forks, stack = append(forks, pc), append(stack, int32(i.Out), int32(i.Arg))
			}
		case syntax.InstNop, syntax.InstCapture, syntax.InstEmptyWidth:
			stack = append(stack, int32(i.Out))
		case syntax.InstFail:
		default:
			threads = append(threads, pc)
		}
	}
	slices.Sort(threads)
	return slices.Compact(threads)
}
