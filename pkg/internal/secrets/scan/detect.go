package scan

import (
	"bytes"
	"slices"
)

// candidate is the longest match of a pattern at one place.
type candidate struct {
	text []byte
	// from is the reading that text begins, or nil if it stands as it is.
	from *reading
	// undecided is set if the input ended too soon to be sure.
	undecided bool
}

// size returns how much of the input the match takes.
func (c candidate) size() int {
	if c.from == nil {
		return len(c.text)
	}
	return c.from.places[len(c.text)-1].To
}

// detect verifies a detector at v.b[at].
func (x *scan) detect(v *view, at int, d *Detector) {
	p := d.pattern.compiled()
	b := v.b[at:]
	if n := p.fits(b); n < min(p.shortest, len(b)) && !interrupts(b[n]) || x.exhausted() {
		return
	}
	c := x.longest(p, v.b, at)
	end := at + c.size()
	x.look(v, at, end)
	if c.undecided && (len(c.text) < maxMatch || x.locating) && x.postpone(v) || len(c.text) == 0 {
		return
	}
	if d.multiline {
		x.keyAfter(v, at, end, d)
		return
	}
	if d.alone {
		if inside, settled := embedded(v.b, at, end); inside || !settled && x.postpone(v) {
			return
		}
	}
	x.effort += int64(len(c.text)) + 64
	secret, sure := d.judge(&x.threads, c.text)
	if secret.To == 0 {
		return
	}
	var spans []Span
	switch {
	case !x.locating || len(c.text) == maxToken:
	case c.from == nil:
		spans = []Span{{at + secret.From, at + secret.To}}
	default:
		spans = c.from.spans(nil, at, secret.From, secret.To)
	}
	text := head(c.text[secret.From:secret.To], maxMatch)
	x.found(text, spans, d.Description, Finding{Detector: d.Name, Precise: sure && (!x.caseless || hasDigit(text))})
}

func head(b []byte, most int) []byte { return b[:min(len(b), most)] }

func (x *scan) exhausted() bool {
	if x.effort <= freeEffort+maxEffort*x.sifted {
		return false
	}
	x.unscannable("text with too many near misses of a secret")
	return true
}

func isLineEnd(c byte) bool { return c == '\n' || c == '\r' }

func isCode(c byte) bool { return class[c]&(isPercent|isBackslash) != 0 || c == esc }

// interrupts reports whether a secret may go on after c, though c is no part of it.
func interrupts(c byte) bool { return isCode(c) || isLineEnd(c) }

// longest returns the longest match at b[at], read as it stands, without its
// escapes and colour codes, or across line ends.
func (x *scan) longest(p *program, b []byte, at int) (best candidate) {
	text := head(b[at:], maxToken)
	length, read, alive := p.run(&x.threads, text)
	best = candidate{text: text[:length], undecided: alive && len(text) < maxToken}
	x.effort += int64(read)
	var r *reading
	for layers := 1; layers <= len(x.readings) && !alive && slices.ContainsFunc(text[:read], isCode); layers++ {
		r = x.readings[layers-1].reset(b[at:], layers)
		x.threads.reset(p)
		for length, read, alive = 0, 0, true; alive && r.has(read); read++ {
			var n int
			if n, _, alive = p.feed(&x.threads, r.text[read:read+1]); n > 0 {
				length = read + 1
			}
		}
		if text = r.text; length > len(best.text) {
			best = candidate{text: text[:length], from: r}
		}
		best.undecided = r.starved
		x.effort += int64(read + r.used/16)
	}
	if alive || read == length || !isLineEnd(text[read-1]) {
		return best
	}
	if r == nil {
		r = &x.readings[0]
	}
	joined := x.unwrap(p, r.reset(b[at:], len(x.readings)), column(b, at))
	if len(joined.text) > len(best.text) {
		return joined
	}
	best.undecided = joined.undecided
	return best
}

// column returns about how many characters of its line stand before b[at].
func column(b []byte, at int) int {
	line := b[max(0, at-lookBack):at]
	line = line[bytes.LastIndexByte(line, '\n')+1:]
	if i := bytes.LastIndex(line, []byte(`\n`)); i >= 0 {
		line = line[i+2:]
	}
	return len(line)
}

const (
	// minLine is the narrowest line across which a token is followed, and
	// minWidth the narrowest at whose end a complete one may yet go on.
	minLine  = 12
	minWidth = 40
	// minRest is the shortest piece of a token that can be told from a word.
	minRest = 8
)

// unwrap matches a token that line ends break into pieces. An incomplete token
// takes the next line if that completes it. One of no fixed length that is
// already complete takes only what is unlikely to be anything else.
func (x *scan) unwrap(p *program, r *reading, column int) (best candidate) {
	joined := x.joinedLines.reset(nil, 0)
	x.threads.reset(p)
	var width, widthBefore int // of the last two lines
	for from, indent := 0, column; ; {
		to := from
		for r.has(to) && !isLineEnd(r.text[to]) {
			if to++; from > 0 && (r.text[to-1] <= ' ' || r.text[to-1] == '"') {
				break
			}
		}
		piece := r.text[from:to]
		if from > 0 && (isName(piece) || len(best.text) > 0 && !x.continues(piece, indent, width, widthBefore)) {
			break
		}
		length, _, alive := p.feed(&x.threads, piece)
		before := len(joined.text)
		joined.text, joined.places = append(joined.text, piece...), append(joined.places, r.places[from:to]...)
		if length > 0 && (length == len(piece) || class[piece[length]]&isAlnum == 0) {
			best = candidate{text: joined.text[:before+length], from: joined}
		}
		if !alive || len(piece) == 0 || from > 0 && len(piece) < minLine || !mayEndLine(piece[len(piece)-1]) || !isLineEnd(r.at(to)) {
			break
		}
		width, widthBefore = indent+len(piece), width
		if from = to + 1; r.text[to] == '\r' && r.at(from) == '\n' {
			from++
		}
		for indent = 0; indent < maxWrap && (r.at(from) == ' ' || r.at(from) == '\t'); indent++ {
			from++
		}
	}
	x.effort += int64(r.used)
	// A word at the end of a line must not stall a stream.
	best.undecided = r.starved && len(joined.text) >= minLine
	return best
}

func mayEndLine(c byte) bool {
	return class[c]&isWord != 0 || c == '.' || c == ':' || c == '~' || c == '$'
}

// continues reports whether a line starts with the rest of a complete token.
func (x *scan) continues(line []byte, indent, width, widthBefore int) bool {
	word := leading(line, isWord, len(line))
	if width < minWidth || len(word) > width || width+indent < widthBefore {
		return false
	}
	if len(line) >= gramSize {
		for _, d := range x.detectors.byGram[gramOf(line)] {
			if p := d.pattern.compiled(); p.fits(line) == p.shortest {
				return false
			}
		}
	}
	return width == widthBefore || len(word) >= minRest && random(word)
}

// isName reports whether a line starts with a name, as in DATABASE_URL=.
func isName(line []byte) bool {
	word := leading(line, isWord, len(line))
	assigned := len(word) < len(line) && line[len(word)] == '=' && len(word) > 2
	if !assigned && (len(word) < minLine || hasDigit(word) || !bytes.ContainsAny(word, "_-")) {
		return false
	}
	return !bytes.ContainsAny(word, alnum[:26]) || !bytes.ContainsAny(word, alnum[26:52])
}

// brokenStart looks for a secret whose gram a line end breaks, so that the sieve
// missed it. The rest of it is the run at v.b[from], or leads up to that.
func (x *scan) brokenStart(v *view, from int) {
	b := v.b
	// Most words follow a bracket, or a single space.
	if from < 2 || !mayEndLine(b[from-1]) && b[from-1] > ' ' && b[from-1] != '\\' || b[from-1] == ' ' && b[from-2] > ' ' && b[from-2] != 'n' {
		return
	}
	for limit := max(0, from-minRun); from > limit && mayEndLine(b[from-1]); {
		from--
	}
	if from > 0 && b[from-1] == '\\' && (b[from] == 'n' || b[from] == 't') {
		from++
	}
	end := from
	for was := -1; end != was && from-end < maxWrap; {
		was, end = end, trimLast(b, trimLast(b, end, ' ', ' '), '\t', 't')
	}
	indented := end
	end = trimLast(b, trimLast(b, end, '\n', 'n'), '\r', 'r')
	if end == indented || from+gramSize > len(b) {
		return
	}
	for n := 1; n < gramSize && n <= end && mayEndLine(b[end-n]); n++ {
		var start [gramSize]byte
		copy(start[copy(start[:], b[end-n:end]):], b[from:])
		if gram := gramOf(start[:]); x.sieve.has(gram) {
			x.secretsAt(v, end-n, gram)
		}
	}
}

// trimLast returns where b[:end] ends without a last c, plain or escaped.
func trimLast(b []byte, end int, c, letter byte) int {
	if end > 0 && b[end-1] == c {
		return end - 1
	}
	if end > 1 && b[end-1] == letter && b[end-2] == '\\' {
		return len(bytes.TrimRight(b[:end-1], `\`))
	}
	return end
}
