package redact

import (
	"bytes"
	"cmp"
	"slices"
	"sort"

	"github.com/weirproject/weir/pkg/internal/secrets/scan"
)

// Redactor edits bodies and messages. What it cannot take out safely it leaves
// in, so its caller scans the result, and refuses what is still there.
type Redactor struct {
	Table   *Table
	Scanner *scan.Scanner
	// Ignore is the scan's. Wanted says which findings are to be taken out.
	Ignore func(match []byte) bool
	Wanted func(scan.Finding) bool
	// Prompt says that the text goes to a model, and so has signed parts and attachments.
	Prompt bool
}

// edit replaces some bytes of a text.
type edit struct {
	from, to int
	text     string
}

// apply makes edits that are in order and apart.
func apply(b []byte, edits []edit) []byte {
	if len(edits) == 0 {
		return b
	}
	out, done := make([]byte, 0, len(b)+len(edits)*maxMarker), 0
	for _, e := range edits {
		out, done = append(append(out, b[done:e.from]...), e.text...), e.to
	}
	return append(out, b[done:]...)
}

// Text returns a text without its secrets, and their findings.
func (r *Redactor) Text(text []byte, contentType string) ([]byte, []scan.Finding, error) {
	p := pass{Redactor: r, effort: 1<<20 + 16*len(text), seen: map[string]bool{}}
	fields := fieldsOf(text, contentType, r.Prompt)
	suspect := p.suspects(text, fields)
	// The first pass learns every line, so that the second finds those that came earlier.
	var located [][]hit
	for i, f := range fields {
		if suspect[i] {
			f.visit(text, func(decoded []byte) []edit {
				located = append(located, p.locate(decoded))
				return nil
			})
		}
	}
	var edits []edit
	for i, f := range fields {
		if !suspect[i] && !r.Table.index.mayBeIn(text[f.From:f.To]) {
			continue
		}
		edits = append(edits, f.visit(text, func(decoded []byte) []edit {
			var hits []hit
			if suspect[i] {
				hits, located = located[0], located[1:]
			}
			return p.mark(decoded, hits)
		})...)
	}
	return apply(text, edits), p.findings, p.err
}

// suspects says in which fields the scanner sees a secret, which spares the others their decoding.
func (p *pass) suspects(text []byte, fields []field) []bool {
	if len(fields) == 1 {
		return []bool{true}
	}
	suspect := make([]bool, len(fields))
	for _, m := range p.Scanner.Locate(text, scan.Watch{Ignore: p.Ignore}) {
		for _, span := range m.Spans {
			first := sort.Search(len(fields), func(i int) bool { return fields[i].To > span.From })
			for i := first; i < len(fields) && fields[i].From < span.To; i++ {
				suspect[i] = true
			}
		}
	}
	return suspect
}

// pass is the work on one text.
type pass struct {
	*Redactor
	// effort is how many more bytes may be compared with known lines.
	effort   int
	findings []scan.Finding
	seen     map[string]bool
	err      error
}

// hit is a line in a field.
type hit struct {
	scan.Span
	*line
}

// locate returns the lines of the secrets that the scanner finds in a field, in order and apart.
func (p *pass) locate(field []byte) (hits []hit) {
	type part struct {
		scan.Span
		match *scan.Match
		first bool
	}
	var parts []part
	for _, m := range p.Scanner.Locate(field, scan.Watch{Ignore: p.Ignore}) {
		if p.Wanted(m.Finding) {
			for i, span := range m.Spans {
				parts = append(parts, part{span, &m, i == 0})
			}
		}
	}
	slices.SortStableFunc(parts, func(a, b part) int { return cmp.Compare(a.From, b.From) })
	for i := 0; i < len(parts) && p.err == nil; {
		whole := parts[i]
		for ; i < len(parts) && parts[i].From < max(whole.To, whole.From+1); i++ {
			whole.To = max(whole.To, parts[i].To)
			if p.note(parts[i].match.Finding); parts[i].match.Held {
				whole.match = parts[i].match
			}
		}
		var l *line
		if l, p.err = p.Table.add(string(field[whole.From:whole.To]), whole.match, whole.first); p.err == nil {
			hits = append(hits, hit{whole.Span, l})
		}
	}
	return hits
}

func (p *pass) note(f scan.Finding) {
	if key := f.Detector + f.Fingerprint; !p.seen[key] {
		p.seen[key], p.findings = true, append(p.findings, f)
	}
}

// mark returns the edits for a field's hits, and for the known lines between them.
func (p *pass) mark(field []byte, hits []hit) (edits []edit) {
	from := 0
	for _, h := range hits {
		edits = append(p.markKnown(edits, field[:h.From], from), edit{h.From, h.To, h.marker})
		from = h.To
	}
	return p.markKnown(edits, field, from)
}

func (p *pass) markKnown(edits []edit, field []byte, at int) []edit {
	for t := p.Table; t.index.lengths != nil && at+startSize <= len(field) && p.err == nil; at++ {
		for _, size := range t.index.candidates(field[at:]) {
			if p.effort -= size; p.effort < 0 {
				p.err = ErrTooMany
				break
			}
			l := t.byText[string(field[at:min(at+size, len(field))])]
			// A backslash before it may be the start of an escape, which must stay whole.
			if l != nil && at+size <= len(field) && p.Wanted(l.finding) && !bytes.HasSuffix(field[:at], []byte(`\`)) {
				p.note(l.finding)
				edits, at = append(edits, edit{at, at + size, l.marker}), at+size-1
				break
			}
		}
	}
	return edits
}
