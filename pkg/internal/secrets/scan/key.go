package scan

import (
	"bytes"
	"slices"
)

// A private key is lines of base64, and tools print anything between them. So it
// is read as a series of words: those that look like its lines, and the rest.
const (
	// maxGap is the most characters, and maxGapLines the most line ends, that may
	// stand between two lines of a key. After a heading there may be twice that.
	maxGap      = 512
	maxGapLines = 4
	// minKey is the fewest characters of a key in PEM, and minKeyLine of any.
	minKey     = 64
	minKeyLine = 40
	// maxKeyLine is the widest line that is taken for a key's by its END line alone.
	maxKeyLine = 80
	// keyHead is how many characters tell most kinds of key apart.
	keyHead   = 192
	keyLayers = 3
)

// word is a stretch of base64 in a reading, with its padding.
type word struct {
	Span
	// lines is how many line ends stand between the start of the gap and it.
	lines int
}

type keyReader struct {
	reading
	body  []byte
	lines []Span
	// form is known if the body starts as a key of a known format does.
	form keyForm
	// width is that of the first line, and glue what stood directly before the
	// last one and is base64 too: a diff's + or a comment's //.
	width int
	glue  []byte
	// gap has the words since the last line, which gapBefore preceded.
	gap, gapBefore []word
	// closed is set when the line that ends a key has been seen.
	closed bool
}

func (k *keyReader) reset(source []byte) *keyReader {
	k.reading.reset(source, keyLayers)
	k.restart()
	return k
}

func (k *keyReader) restart() {
	*k = keyReader{reading: k.reading, body: k.body[:0], lines: k.lines[:0], gap: k.gap[:0], gapBefore: k.gapBefore[:0]}
}

func (k *keyReader) of(w word) []byte { return k.text[w.From:w.To] }

func isBase64(c byte) bool { return class[c]&isAlnum != 0 || c == '+' || c == '/' }

// next returns the word after w, if it starts before limit.
func (k *keyReader) next(w word, limit int) (word, bool) {
	i := w.To
	for ; i < limit && k.has(i) && !isBase64(k.text[i]); i++ {
		if k.text[i] == '\n' {
			w.lines++
		}
	}
	for w.From = i; i < maxToken && isBase64(k.at(i)); {
		i++
	}
	for end := i + 2; i < end && i > w.From && k.at(i) == '='; {
		i++
	}
	w.To = i
	return w, w.From < min(limit, i)
}

// marker returns "BEGIN" or "END" if w starts such a line, or PuTTY's equal.
func (k *keyReader) marker(w word) string {
	name, _, _ := bytes.Cut(k.of(w), []byte("+"))
	dashes := bytes.Contains(k.text[max(0, w.From-3):w.From], []byte("--"))
	switch {
	case dashes && string(name) == "BEGIN":
		return "BEGIN"
	case dashes && string(name) == "END", string(name) == "Private" && k.has(w.To+3) && string(k.text[w.To:w.To+4]) == "-MAC":
		return "END"
	}
	return ""
}

func (k *keyReader) take(w word) {
	k.body, k.lines = append(k.body, k.of(w)...), append(k.lines, w.Span)
	k.gap, k.gapBefore = k.gapBefore[:0], k.gap
}

// read collects the lines of a key, of which w is the first.
func (k *keyReader) read(w word) {
	k.take(w)
	k.width, k.form = w.To-w.From, formOf(k.body)
	for len(k.body) != k.form.size && k.body[len(k.body)-1] != '=' {
		line, ok := k.nextLine()
		if !ok {
			if k.form.known && k.form.size == 0 {
				k.form.size = sizeOfOpenSSH(k.body)
			}
			k.lastLine()
			return
		}
		k.take(line)
	}
}

func (k *keyReader) end() int { return k.lines[len(k.lines)-1].To }

// nextLine returns the next word that is plainly a line of the key.
func (k *keyReader) nextLine() (word, bool) {
	w, ok := word{Span: Span{To: k.end()}}, false
	for limit := w.To + maxGap; ; k.gap = append(k.gap, w) {
		if w, ok = k.next(w, limit); !ok || w.lines > maxGapLines {
			return w, false
		}
		text := k.of(w)
		if marker := k.marker(w); marker != "" || formOf(bytes.TrimLeft(text, "+/")).known {
			k.closed = marker == "END"
			return w, false
		}
		if len(text) >= minRun && k.repeats(w) {
			continue
		}
		if extra := len(text) - k.width; extra >= 0 && len(bytes.Trim(text[:extra], "+/")) == 0 && random(text) {
			k.glue = text[:extra]
			w.From += extra
			return w, true
		}
		if w.lines <= 2 && len(text) >= minRun && random(text) || k.isFolded(w) {
			return k.unglued(w), true
		}
	}
}

// isFolded reports whether w is the end of a line that a terminal has wrapped:
// it has a line to itself, between two of the key.
func (k *keyReader) isFolded(w word) bool {
	if len(k.gap) > 0 || w.lines != 1 || k.text[w.From-1] != '\n' || !isLineEnd(k.at(w.To)) {
		return false
	}
	if n := len(k.lines); n > 2 && k.lines[n-2].To-k.lines[n-2].From == w.To-w.From && w.To-w.From < k.width {
		return true
	}
	after, ok := k.next(w, w.To+3)
	return ok && after.To-after.From >= minRun && random(k.of(after))
}

// repeats reports whether w also stood before the last line, as a file's name does.
func (k *keyReader) repeats(w word) bool {
	return slices.ContainsFunc(k.gapBefore, func(other word) bool { return bytes.Equal(k.of(other), k.of(w)) })
}

func (k *keyReader) unglued(w word) word {
	if bytes.HasPrefix(k.of(w), k.glue) {
		w.From += len(k.glue)
	}
	return w
}

// lastLine picks a short last line from the gap, by its length and its place.
func (k *keyReader) lastLine() {
	best, bestScore := word{}, 0
	for i, w := range k.gap {
		repeated := k.repeats(w)
		w = k.unglued(w)
		text := k.of(w)
		if len(bytes.Trim(text, "=")) == 0 || len(text) > k.width || w.lines > 2 || k.isChecksum(w) {
			continue
		}
		size := len(k.body) + len(text)
		inPlace := len(k.lines) > 1 && i == len(k.gapBefore) && !repeated
		score := 0
		switch {
		case size == k.form.size && !repeated:
			score = 4
		case size%4 == 0 && text[len(text)-1] == '=' && (inPlace || k.closed && !repeated):
			score = 2
		case inPlace && k.closed:
			score = 1
		}
		if score > 0 && inPlace {
			score++
		}
		if score > bestScore {
			best, bestScore = w, score
		}
	}
	if bestScore > 0 {
		k.take(best)
	}
}

// first returns the first line after a heading. Unless it starts a key of a
// known format, only headers and what also stood before the heading may precede
// it: source code has such headings too.
func (k *keyReader) first(before []byte) (w word, ok bool) {
	var rest []byte // of the heading's line
	for foreign, beside := false, false; ; k.gap = append(k.gap, w) {
		if w, ok = k.next(w, 2*maxGap); !ok || w.lines > 2*maxGapLines || k.marker(w) != "" {
			return w, false
		}
		text := k.of(w)
		if bare := bytes.TrimLeft(text, "+/"); formOf(bare).known {
			k.glue = text[:len(text)-len(bare)]
			return k.unglued(w), true
		}
		if len(text) < gramSize || bytes.Contains(before, text) || bytes.Contains(rest, text) || !bytes.ContainsAny(text, alnum[26:52]) {
			continue
		}
		if len(text) >= minKeyLine && random(text) && (len(text) >= minKey || !k.inHeader(w)) {
			return k.usualLine(w), !foreign && (w.lines > 0 || !beside)
		}
		if w.lines == 0 {
			rest, beside = k.text[:w.To], beside || !k.inHeader(w)
		} else {
			foreign = foreign || !hasDigit(text) && !k.inHeader(w)
		}
	}
}

// usualLine removes the glue from a line that has a usual width without it.
func (k *keyReader) usualLine(w word) word {
	text := k.of(w)
	for _, width := range []int{76, 70, 64} {
		if extra := len(text) - width; extra >= 0 {
			if len(bytes.Trim(text[:extra], "+/")) == 0 {
				k.glue = text[:extra]
			}
			break
		}
	}
	return k.unglued(w)
}

func (k *keyReader) inHeader(w word) bool {
	k.has(w.To + len("-Type:"))
	line := k.text[bytes.LastIndexByte(k.text[:w.From], '\n')+1 : min(len(k.text), w.To+len("-Type:"))]
	line, _, _ = bytes.Cut(line, []byte("\n"))
	return slices.ContainsFunc([]string{"Proc-Type:", "DEK-Info:", "Version:", "Comment:", "Hash:", "Charset:", "Subject:"},
		func(name string) bool { return bytes.Contains(line, []byte(name)) })
}

// reachesEnd reports whether the END line that ends the source follows the key,
// with no words between them but such as also stood before its last line.
func (k *keyReader) reachesEnd() bool {
	last := k.lines[len(k.lines)-1]
	before := k.text[max(0, last.From-maxGap):last.From]
	for w, ok := k.next(word{Span: last}, last.To+maxGap); ok && w.lines <= maxGapLines; w, ok = k.next(w, last.To+maxGap) {
		if k.marker(w) != "" {
			return !k.has(w.To+1) && last.To-last.From <= maxKeyLine
		}
		text := k.of(w)
		isNumber := len(text) < minRun && hasDigit(text)
		if len(bytes.Trim(text, "+/=")) > 2 && !isNumber && !k.isChecksum(w) && !bytes.Contains(before, text) {
			break
		}
	}
	return false
}

// isChecksum reports whether w is what PGP puts after the last line.
func (k *keyReader) isChecksum(w word) bool { return w.To-w.From == 4 && k.text[w.From-1] == '=' }
