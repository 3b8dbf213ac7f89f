package scan

import (
	"bytes"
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
	origins  []origin
	// sawKey is set once the start of a private key has been found, and starved
	// when a clipped view has ended within a secret.
	sawKey, starved bool

	// from and to are the stretch of the outermost text that is being looked
	// at, and undecided is where the first stretch starts that needs more input.
	from, to, undecided int

	// abandoned is a file that was too large to wait for the rest of.
	abandoned *container

	// What the input has cost, against how much of it there was.
	effort, sifted     int64
	expanded, received int64

	*scratch
}

type scratch struct {
	threads threads
	// Each depth has room for its run without line breaks, and for what it decodes.
	joined, decoded [maxDepth + 1][]byte
	readings        [2]reading
	joinedLines     reading
	key             keyReader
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
	for _, r := range []*reading{&x.readings[0], &x.readings[1], &x.joinedLines, &x.key.reading} {
		if r.source = nil; cap(r.text) > reach {
			*r = reading{}
		}
	}
	x.key.glue = nil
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
	// clipped says that the view is a window, which can be widened.
	clipped bool
	// covered is where the last file in it ends, and keyEnd the last key.
	covered, keyEnd int
	// stream is the stage of which the view is a piece, if it is one.
	stream *text
}

func (x *scan) whole(b []byte) {
	x.sifted += int64(len(b))
	x.received += int64(len(b))
	x.search(view{b: b})
}

// look notes the stretch that any finding from now on comes from.
func (x *scan) look(v *view, from, to int) {
	if v.depth == 0 || v.stream != nil {
		x.from, x.to = from, to
	}
}

// wait notes that the stretch could be the beginning of a secret.
func (x *scan) wait() { x.undecided = min(x.undecided, x.from) }

// postpone reports whether what runs up to the end of v will be seen again with
// more behind it, and sees to that.
func (x *scan) postpone(v *view) bool {
	if v.open {
		x.wait()
	}
	x.starved = x.starved || v.clipped
	return v.open || v.clipped
}

// search is the one pass over a text. It returns where the last file in it ends.
func (x *scan) search(v view) (covered int) {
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
			runs, across := wordEnds(m.word), wordEnds(m.word<<32|previous>>32)
			if previous = m.word; m.gram|m.escape|runs|across == 0 {
				at += stride
				continue
			}
			runs |= across >> 32
			for g := m.gram; g != 0; g &= g - 1 {
				if i := at + bits.TrailingZeros64(g); x.sieve.has(gramOf(b[i:])) {
					x.start(&v, i)
				}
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
	x.colours(&v)
	x.utf16(&v)
	return v.covered
}

// after returns the bits from n on.
func after(n int) uint64 { return ^uint64(0) << uint(max(n, 0)) }

// start verifies what may begin at v.b[at].
func (x *scan) start(v *view, at int) {
	gram := gramOf(v.b[at:])
	if x.secretsAt(v, at, gram); at == 0 && v.cut {
		return
	}
	if offset, ok := keyGrams[gram]; ok {
		x.keyAt(v, at-offset)
	} else if gram == endGram {
		x.keyBefore(v, at)
	} else if offset, ok := encodedGrams[gram]; ok {
		x.unpackEscaped(v, at-offset)
	}
	if c := containerByGram[gram]; c != nil && bytes.HasPrefix(v.b[at:], []byte(c.magic)) && startsFile(v.b[:at]) {
		x.look(v, at, len(v.b))
		x.unpack(v, at, c, false)
	}
	if v.b[at] == '\r' && isZlib(v.b[at+2:]) && startsFile(v.b[:at+2]) {
		x.look(v, at+2, len(v.b))
		x.unpack(v, at+2, zlibFile, false)
	}
}

func (x *scan) secretsAt(v *view, at int, gram uint32) {
	if v.b[at] == '&' && x.held.opens(v.b[at:]) {
		x.heldNear(v, at)
	} else if x.held.hasGram(gram) {
		x.heldAt(v, at)
	}
	if at > 0 || !v.cut {
		for _, d := range x.detectors.byGram[gram] {
			x.detect(v, at, d)
		}
	}
}

// heldAt reports the held secrets that start at v.b[at].
func (x *scan) heldAt(v *view, at int) {
	m := matcher{open: v.open || v.clipped, wraps: true, most: maxMatch}
	x.held.at(v.b[at:], m, func(n *needle, size int) bool {
		x.look(v, at, at+size)
		var spans []Span
		if size > 0 && x.locating {
			spans, size = n.spans(v.b, at, m)
		}
		if size == cutOff {
			x.postpone(v)
		} else {
			x.foundHeld(n.secret, spans)
		}
		return true
	})
}

// heldNear tries the held secrets whose gram the escape at v.b[at] may break.
func (x *scan) heldNear(v *view, at int) {
	for from := max(0, at-gramSize); from <= at; from++ {
		x.heldAt(v, from)
	}
}

const tooDeep = "text under too many encodings"

func (x *scan) foundHeld(s *heldSecret, spans []Span) {
	name := *s.name.Load()
	x.found(s.text, spans, fmt.Sprintf("the real secret of %q", name), Finding{Detector: "held:" + name, Precise: true, Held: true})
}

func (x *scan) found(secret []byte, spans []Span, what string, f Finding) {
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
		x.locate(Match{f, description, spans})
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
