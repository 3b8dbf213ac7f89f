package scan

import (
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
	"sync"
	"unicode"
)

// maxGrams bounds the ways in which one pattern may begin.
const maxGrams = 512

// pattern is a regular expression that is only ever tried where it could start.
type pattern struct {
	grams []uint32
	// compiled is built on first use: most patterns never meet their prefix.
	compiled func() *program
}

type program struct {
	*syntax.Prog
	// shape has bit i set for each byte that may stand at offset i of a match,
	// for the first shortest offsets. It rejects most false starts.
	shape    [256]uint32
	shortest int
	// group finds the secret within a match, if the pattern marks one.
	group *regexp.Regexp
}

func parsePattern(source string) (*pattern, error) {
	re, err := syntax.Parse(source, syntax.Perl)
	if err != nil {
		return nil, err
	}
	if err := checkOps(re); err != nil {
		return nil, err
	}
	starts, ok := extend([]string{""}, re)
	p := &pattern{compiled: sync.OnceValue(func() *program { return compile(source, re) })}
	for _, s := range starts {
		if ok = ok && len(s) == gramSize; ok {
			p.grams = append(p.grams, gramOf([]byte(s)))
		}
	}
	if !ok {
		return nil, fmt.Errorf("it must begin with fixed text, such as a key's prefix: its first %d characters may take at most %d forms", gramSize, maxGrams)
	}
	return p, nil
}

func checkOps(re *syntax.Regexp) error {
	switch re.Op {
	case syntax.OpBeginLine, syntax.OpEndLine, syntax.OpBeginText, syntax.OpEndText, syntax.OpWordBoundary, syntax.OpNoWordBoundary:
		return errors.New(`^, $ and \b mean nothing in a stream; for a secret that stands by itself, set alone = true`)
	case syntax.OpLiteral:
		if slices.Max(re.Rune) > unicode.MaxASCII {
			return errors.New("it must be ASCII")
		}
	}
	for _, sub := range re.Sub {
		if err := checkOps(sub); err != nil {
			return err
		}
	}
	return nil
}

// positions returns, for a node without children, the bytes that each of its
// characters can be.
func positions(re *syntax.Regexp) (sets [][]byte) {
	ranges := re.Rune
	switch re.Op {
	case syntax.OpLiteral:
		for _, r := range re.Rune {
			set := []byte{byte(r)}
			if re.Flags&syntax.FoldCase != 0 && unicode.IsLetter(r) {
				set = append(set, byte(r)^0x20)
			}
			sets = append(sets, set)
		}
		return sets
	case syntax.OpEmptyMatch:
		return nil
	case syntax.OpAnyChar, syntax.OpAnyCharNotNL:
		ranges = []rune{0, 255}
	}
	var set []byte
	for i := 0; i < len(ranges); i += 2 {
		for r := ranges[i]; r <= min(ranges[i+1], 255); r++ {
			set = append(set, byte(r))
		}
	}
	return [][]byte{set}
}

// repeats returns how often a node repeats its only child; most is -1 for any.
func repeats(re *syntax.Regexp) (least, most int, ok bool) {
	switch re.Op {
	case syntax.OpQuest:
		return 0, 1, true
	case syntax.OpStar:
		return 0, -1, true
	case syntax.OpPlus:
		return 1, -1, true
	}
	return re.Min, re.Max, re.Op == syntax.OpRepeat
}

// extend continues each start with what re matches, up to the size of a gram.
func extend(starts []string, re *syntax.Regexp) (out []string, ok bool) {
	if !slices.ContainsFunc(starts, func(s string) bool { return len(s) < gramSize }) {
		return starts, true
	}
	least, most, repeated := repeats(re)
	switch {
	case repeated:
		for n := 0; ; n++ {
			if n >= least || n == gramSize {
				out = append(out, starts...)
			}
			if n == most || n == gramSize {
				break
			}
			if starts, ok = extend(starts, re.Sub[0]); !ok {
				return nil, false
			}
		}
	case re.Op == syntax.OpAlternate:
		for _, sub := range re.Sub {
			more, ok := extend(starts, sub)
			if !ok {
				return nil, false
			}
			out = append(out, more...)
		}
	case len(re.Sub) > 0:
		for _, sub := range re.Sub {
			if starts, ok = extend(starts, sub); !ok {
				return nil, false
			}
		}
		return starts, true
	default:
		for _, set := range positions(re) {
			if starts = appendEach(starts, set); len(starts) > maxGrams {
				return nil, false
			}
		}
		return starts, true
	}
	slices.Sort(out)
	out = slices.Compact(out)
	return out, len(out) <= maxGrams
}

func appendEach(starts []string, set []byte) (out []string) {
	for _, s := range starts {
		if len(s) == gramSize {
			out = append(out, s)
			continue
		}
		for i := range set {
			out = append(out, s+string(set[i:i+1]))
		}
	}
	return out
}

func compile(source string, re *syntax.Regexp) *program {
	// Neither can fail: the source has been parsed.
	prog, _ := syntax.Compile(re.Simplify())
	p := &program{Prog: prog}
	if re.MaxCap() > 0 {
		p.group = regexp.MustCompile(`(?s)\A(?:` + source + `)\z`)
	}
	var t threads
	t.reset(p)
	for ; p.shortest < 32 && !t.matched; p.shortest++ {
		now := t.turn()
		for _, pc := range now {
			for c := range p.shape {
				if accepts(&p.Inst[pc], byte(c)) {
					p.shape[c] |= 1 << p.shortest
				}
			}
			t.add(p, p.Inst[pc].Out)
		}
	}
	return p
}

// fits returns how many leading bytes of b have the shape of a match.
func (p *program) fits(b []byte) int {
	b = b[:min(len(b), p.shortest)]
	for i, c := range b {
		if p.shape[c]>>i&1 == 0 {
			return i
		}
	}
	return len(b)
}

// run returns the length of the longest match at the start of b, or 0, and
// how much it read. Unlike package regexp it can tell that more input could
// still change the answer: it has then read all of b, and alive is true.
func (p *program) run(t *threads, b []byte) (length, read int, alive bool) {
	t.reset(p)
	return p.feed(t, b)
}

// feed is run for a match that t has begun.
func (p *program) feed(t *threads, b []byte) (length, read int, alive bool) {
	for ; read < len(b) && len(t.next) > 0; read++ {
		for _, pc := range t.turn() {
			if inst := &p.Inst[pc]; accepts(inst, b[read]) {
				t.add(p, inst.Out)
			}
		}
		if t.matched {
			length = read + 1
		}
	}
	return length, read, len(t.next) > 0
}

func accepts(inst *syntax.Inst, c byte) bool {
	switch inst.Op {
	case syntax.InstRuneAny:
		return true
	case syntax.InstRuneAnyNotNL:
		return c != '\n'
	}
	return inst.MatchRune(rune(c))
}

// threads is the set of instructions that wait for the next byte.
type threads struct {
	now, next []uint32
	added     []uint64 // the step in which each instruction was last added
	step      uint64
	matched   bool
}

func (t *threads) reset(p *program) {
	if len(t.added) < len(p.Inst) {
		t.added = make([]uint64, len(p.Inst))
	}
	t.turn()
	t.add(p, uint32(p.Start))
}

func (t *threads) turn() []uint32 {
	t.now, t.next, t.matched = t.next, t.now[:0], false
	t.step++
	return t.now
}

func (t *threads) add(p *program, pc uint32) {
	if t.added[pc] == t.step {
		return
	}
	t.added[pc] = t.step
	switch inst := &p.Inst[pc]; inst.Op {
	case syntax.InstAlt, syntax.InstAltMatch:
		t.add(p, inst.Out)
		t.add(p, inst.Arg)
	case syntax.InstCapture, syntax.InstNop:
		t.add(p, inst.Out)
	case syntax.InstMatch:
		t.matched = true
	case syntax.InstFail:
	default:
		t.next = append(t.next, pc)
	}
}
