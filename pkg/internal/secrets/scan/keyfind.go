package scan

import (
	"bytes"
	"regexp"
	"sync"
)

// keyAfter reads the key under the heading v.b[at:end].
func (x *scan) keyAfter(v *view, at, end int, d *Detector) {
	k := x.key.reset(v.b[end:])
	if w, ok := k.first(v.b[max(0, at-lookBack):at]); ok {
		k.read(w)
	}
	least := minKeyLine
	if v.b[at] == 'B' {
		least = minKey
	}
	x.foundKey(v, at, end, d, least)
}

// keyAt reads a key without a heading, if one starts at v.b[at].
func (x *scan) keyAt(v *view, at int) {
	if at < v.keyEnd || v.b[at] != 'M' && v.b[at] != 'b' || x.exhausted() {
		return
	}
	k := x.key.reset(v.b[at:])
	if k.has(formSize); formOf(leading(k.text, isWord, formSize)).known {
		w, _ := k.next(word{}, 1)
		k.glue = v.b[len(bytes.TrimRight(v.b[:at], "+/")):at]
		k.read(w)
	}
	x.foundKey(v, at, at, x.detectors.privateKey, minKey)
}

// foundKey reports what x.key has read from v.b[base:], if it is a key.
func (x *scan) foundKey(v *view, at, base int, d *Detector, least int) {
	k := &x.key
	x.effort += int64(len(k.text) + len(k.gap)*len(k.gapBefore))
	x.look(v, at, base+k.used)
	secret := bytes.TrimRight(k.body, "=")
	if !k.form.sharedHead {
		secret = head(secret, keyHead)
	}
	// The last line may be incomplete, and is no part of a settled head.
	settled := len(k.lines) > 0 && (len(k.body) == k.form.size && k.end() < len(k.text) ||
		!k.form.sharedHead && !x.locating && len(k.body)-(k.end()-k.lines[len(k.lines)-1].From) >= keyHead)
	if k.starved && !settled && x.postpone(v) || len(k.body) < max(least, k.form.least) {
		return
	}
	v.keyEnd, x.sawKey = base+k.places[k.end()-1].To, true
	x.reportKey(secret, base, d)
}

func (x *scan) reportKey(secret []byte, base int, d *Detector) {
	k := &x.key
	if madeUp(head(k.body, minKey)) != nil || entropy(head(k.body, maxMatch)) < d.entropy || d.except != nil && d.except.Match(secret) {
		return
	}
	var spans []Span
	if x.locating && len(k.text) < maxToken {
		for _, line := range k.lines {
			spans = k.spans(spans, base, line.From, line.To)
		}
	}
	x.found(secret, spans, d.Description, Finding{Detector: d.Name, Precise: d.Precise})
}

var closingLine = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^-END[ +](?:[A-Z0-9]{2,9}[ +]){0,2}PRIVATE[ +]KEY`)
})

// keyBefore looks for the last lines of a key, if v.b[at] starts its END line.
func (x *scan) keyBefore(v *view, at int) {
	k := x.key.reset(v.b[at:])
	k.has(len("-END SSH2 ENCRYPTED PRIVATE KEY"))
	if !closingLine().Match(k.text) || x.exhausted() {
		return
	}
	// Whatever is at the start of a view that was cut may belong to a known key.
	from := max(v.keyEnd, at-reach)
	continued := x.sawKey && (from == 0 && v.cut || from > v.keyEnd)
	v.keyEnd = at
	if from >= at {
		return
	}
	k.reset(v.b[from : at+k.places[len("-END")].To])
	defer func() { x.effort += int64(len(k.text)) }()
	begun := -2 * maxGap
	for w, ok := k.next(word{}, maxToken); ok; w, ok = k.next(w, maxToken) {
		text := k.of(w)
		if k.marker(w) == "BEGIN" {
			begun = w.To
		}
		if len(text) < minKeyLine || len(text) > maxKeyLine || !random(text) {
			continue
		}
		k.restart()
		first := k.usualLine(w)
		k.read(first)
		if w.To = k.end(); !k.reachesEnd() {
			continue
		}
		if !k.form.known && first.From >= begun+2*maxGap && (!continued || first.From > maxGap) {
			x.look(v, from+k.places[first.From].From, at)
			secret := bytes.TrimRight(k.body, "=")
			x.reportKey(secret[max(0, len(secret)-minKeyLine):], from, x.detectors.privateKey)
		}
		return
	}
}
