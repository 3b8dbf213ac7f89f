package inspect

import (
	"cmp"
	"fmt"
	"math/bits"
	"slices"
	"sync"

	"github.com/weirproject/weir/pkg/api"
)

// scan is the state of looking through one message or stream.
type scan struct {
	*Scanner
	watch         Watch
	where, header string
	err           error
	reported      map[string][]string // fingerprints, by kind of finding

	// caseless is set while a host name is tried in upper case.
	caseless bool
	masking  bool
	masks    []mask
	locating bool
	matches  []Match

	// from and to are the stretch of the outermost text that is being looked
	// at, and undecided is where the first stretch starts that needs more input.
	from, to, undecided int

	// What the input has cost, against how much of it there was.
	effort, sifted     int64
	expanded, received int64

	*scratch
}

type scratch struct {
	threads threads
	// Each depth has room for its run without line breaks, and for what it decodes.
	joined, decoded [maxDepth + 1][]byte
	unescaped       [3][]byte
	nameBuf         []byte
	marks           [maxDepth + 1][32]marks
}

type mask struct {
	from, to int
	detector string
}

func sortMasks(masks []mask) {
	slices.SortStableFunc(masks, func(a, b mask) int { return cmp.Compare(a.from, b.from) })
}

var scans = sync.Pool{New: func() any { return &scan{scratch: new(scratch)} }}

func (s *Scanner) begin(w Watch, where string) *scan {
	x := scans.Get().(*scan)
	x.Scanner, x.watch, x.where = s, w, where
	return x
}

func (x *scan) end() {
	*x = scan{scratch: x.scratch}
	scans.Put(x)
}

// view is a text: the input itself, or something decoded from it.
type view struct {
	b     []byte
	depth int
	// open says that more may follow, and cut that something came before.
	open, cut bool
	// opaque says not to unpack the files in it.
	opaque bool
}

func (x *scan) whole(b []byte) {
	x.sifted += int64(len(b))
	x.received += int64(len(b))
	x.search(view{b: b})
}

// look notes the stretch that any finding from now on comes from.
func (x *scan) look(v *view, from, to int) {
	if v.depth == 0 {
		x.from, x.to = from, to
	}
}

// wait notes that the stretch could be the beginning of a secret.
func (x *scan) wait() { x.undecided = min(x.undecided, x.from) }

// search is the one pass over a text.
func (x *scan) search(v view) {
	if v.open {
		v.b = trimCutOff(v.b)
	}
	var (
		b                  = v.b
		runEnd, escapesEnd int
		previous           uint64 // the last stride's marks of words
	)
	for at := 0; at < len(b) && x.err == nil; {
		for _, m := range x.sieve.next(b[at:], x.marks[v.depth][:]) {
			// A run may have begun in the stride before.
			runs, across := runEnds(m.word), runEnds(m.word<<32|previous>>32)
			if previous = m.word; m.gram|m.escape|runs|across == 0 {
				at += stride
				continue
			}
			runs |= across >> 32
			for g := m.gram; g != 0; g &= g - 1 {
				x.start(&v, at+bits.TrailingZeros64(g))
			}
			for runs &= after(runEnd - at); runs != 0; runs &= after(runEnd - at) {
				runEnd = x.run(&v, at+bits.TrailingZeros64(runs))
			}
			for e := m.escape; e != 0; e &= e - 1 {
				i := at + bits.TrailingZeros64(e)
				if x.held.opens(b[i:]) {
					x.heldNear(&v, i)
				}
				if i >= escapesEnd && x.hides(b[i:]) {
					escapesEnd = x.escapes(&v, i, escapesEnd)
				}
			}
			at += stride
		}
	}
	if v.open && runEnd < len(b) && len(b) > 0 && class[b[len(b)-1]]&isWord != 0 {
		x.run(&v, len(b)-1)
	}
}

// after returns the bits from n on.
func after(n int) uint64 { return ^uint64(0) << uint(max(n, 0)) }

// start verifies what may begin at v.b[at].
func (x *scan) start(v *view, at int) {
	gram := gramOf(v.b[at:])
	for _, n := range x.held.byGram[gram] {
		x.heldAt(v, at, n)
	}
	if at == 0 && v.cut {
		return
	}
	for _, d := range x.detectors.byGram[gram] {
		x.detect(v, at, d)
	}
	if c := containerByGram[gram]; c != nil && !v.opaque && startsFile(v.b[:at]) {
		x.look(v, at, len(v.b))
		x.file(view{b: v.b[at:], depth: v.depth, open: v.open}, c)
	}
	if file := v.b[at+2:]; v.b[at] == '\r' && !v.opaque && isZlib(file) && startsFile(v.b[:at+2]) {
		x.look(v, at+2, len(v.b))
		x.file(view{b: file, depth: v.depth, open: v.open}, zlibFile)
	}
}

func (x *scan) heldAt(v *view, at int, n *needle) {
	size := n.match(v.b[at:], nil)
	x.look(v, at, at+size)
	if size > 0 {
		x.foundHeld(n.pair)
	} else if size == cutOff && v.open {
		x.wait()
	}
}

// heldNear tries the held secrets whose gram the escape at v.b[at] may break.
func (x *scan) heldNear(v *view, at int) {
	for from := max(0, at-gramSize); ; from++ {
		var n *needle
		if n, from, _ = x.held.among(v.b, from, at+1, v.open); n == nil || n == cutOffEscape {
			return
		}
		x.heldAt(v, from, n)
	}
}

func (x *scan) detect(v *view, at int, d *Detector) {
	p := d.pattern.compiled()
	b := v.b[at:]
	if n := p.fits(b); n < min(p.shortest, len(b)) && class[b[n]]&(isPercent|isBackslash) == 0 {
		return
	}
	if x.effort > freeEffort+maxEffort*x.sifted {
		x.unscannable("text with too many near misses of a secret")
		return
	}
	match, size, undecided := x.longest(p, b)
	end := at + size
	x.look(v, at, end)
	if undecided && v.open {
		x.wait()
		return
	}
	if size == 0 {
		return
	}
	if d.alone {
		if inside, settled := embedded(v.b, at, end); inside {
			return
		} else if v.open && !settled {
			x.wait()
			return
		}
	}
	x.effort += int64(len(match)) + 64
	if secret, sure := d.judge(&x.threads, match); secret != nil {
		x.found(secret, d.Description, Finding{Detector: d.Name, Precise: sure && (!x.caseless || hasDigit(secret))})
	}
}

// longest returns the longest match at the start of b, read as it stands or
// without its escapes, and its size in b. It is undecided if b ends too soon.
func (x *scan) longest(p *program, b []byte) (match []byte, size int, undecided bool) {
	readings := [3][]byte{b}
	whole := len(b) < maxMatch
	for i := 0; ; i++ {
		text := readings[i][:min(len(readings[i]), maxMatch)]
		length, read, alive := p.run(&x.threads, text)
		x.effort += int64(read)
		if length > len(match) {
			match, size = text[:length], length
			for k := i - 1; k >= 0; k-- {
				x.unescaped[0], size = unescape(x.unescaped[0][:0], readings[k], size)
			}
		}
		if alive || i+1 == len(readings) || !hasEscape(text[:read]) {
			return match, size, alive && whole
		}
		var used int
		x.unescaped[i+1], used = unescape(x.unescaped[i+1][:0], readings[i], maxMatch)
		readings[i+1], whole = x.unescaped[i+1], used == len(readings[i]) && (whole || i == 0)
		x.effort += int64(used / 16)
	}
}

func hasEscape(b []byte) bool {
	return slices.ContainsFunc(b, func(c byte) bool { return class[c]&(isPercent|isBackslash) != 0 })
}

// hides reports whether b starts with an escape that could keep the sieve from
// seeing a secret.
func (x *scan) hides(b []byte) bool {
	c, size := escapeAt(b)
	return size > 0 && x.detectors.opening[c]
}

// escapes searches the stretch around the escape at v.b[at] with its escapes
// removed, and returns where that stretch ends.
func (x *scan) escapes(v *view, at, done int) (end int) {
	const before, behind = 2 * surroundings, 320
	b := v.b
	inWord := func(i int) bool { return class[b[i]]&(isWord|isPercent|isBackslash) != 0 }
	from := max(0, at-before)
	for from > max(done-before, 0) && inWord(from-1) {
		from--
	}
	end = at + behind
	for i := at; i < len(b) && (i < end || inWord(i)); i++ {
		if class[b[i]]&(isPercent|isBackslash) != 0 && x.hides(b[i:]) {
			end = i + behind
		}
		end = max(end, i+1)
	}
	end = min(end, len(b))
	if v.depth == maxDepth {
		x.unscannable(tooDeep)
		return end
	}
	x.look(v, from, end)
	x.decoded[v.depth], _ = unescape(x.decoded[v.depth][:0], b[from:end], end-from)
	x.search(view{b: x.decoded[v.depth], depth: v.depth + 1, open: v.open && end == len(b), cut: from > 0 || v.cut, opaque: v.opaque})
	return end
}

const tooDeep = "text under too many encodings"

func (x *scan) foundHeld(p *Pair) {
	x.found(p.Secret, fmt.Sprintf("the real secret of %q", p.Name), Finding{Detector: "held:" + p.Name, Precise: true, Held: true})
}

func (x *scan) found(secret []byte, what string, f Finding) {
	if x.masking {
		x.masks = append(x.masks, mask{x.from, x.to, f.Detector})
		return
	}
	if x.err != nil || x.watch.Ignore != nil && x.watch.Ignore(secret) {
		return
	}
	f.Reason = api.ReasonSecret
	description := what
	if f.Held {
		// A password may be guessable, so the log gets nothing derived from it.
		secret = []byte(f.Detector)
	} else if !f.Precise {
		what = "what may be " + what
	}
	f.Fingerprint = fingerprint(secret)
	if x.locating {
		f.Where, f.Detail = x.where, "the "+x.where+" holds "+what
		x.matches = append(x.matches, Match{f, description, []Span{{x.from, x.to}}})
	} else if x.watch.Allowed == nil || !x.watch.Allowed(f) {
		x.report(f, what)
	}
}

func (x *scan) unscannable(what string) {
	x.report(Finding{Reason: api.ReasonUnscannable}, what+", which cannot be inspected")
}

func (x *scan) report(f Finding, what string) {
	if x.err != nil || x.watch.Found == nil {
		return
	}
	// Each kind has its own share, so that a flood of one cannot hide another.
	kind := f.Detector + what
	if seen := x.reported[kind]; len(seen) == maxFindings || slices.Contains(seen, f.Fingerprint) {
		return
	}
	if x.reported == nil {
		x.reported = map[string][]string{}
	}
	x.reported[kind] = append(x.reported[kind], f.Fingerprint)
	if f.Where = x.where; x.header != "" && len(x.header) <= 64 {
		f.Where += " " + x.Mask(x.header)
	}
	f.Detail = "the " + f.Where + " holds " + what
	x.err = x.watch.Found(f)
}
