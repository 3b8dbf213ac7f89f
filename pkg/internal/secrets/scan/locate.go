package scan

import (
	"bytes"
	"cmp"
	"slices"
	"sort"
)

// Match is one secret in a text. Spans are the bytes that spell it, in order:
// several where line breaks, line prefixes or colour codes stand between its
// parts, and none if it is inside a compressed file.
type Match struct {
	Finding
	// Description is what the detector calls the secret, as "a private key".
	Description string
	Spans       []Span
}

// Span is text[From:To].
type Span struct{ From, To int }

// Locate returns every occurrence of every secret in text, but for those that
// w.Ignore names. The spans of different matches may overlap. It calls neither
// w.Allowed nor w.Found, and says nothing of what is unscannable.
func (s *Scanner) Locate(text []byte, w Watch) []Match {
	if len(text) < MinHeld {
		return nil
	}
	x := s.begin(Watch{Ignore: w.Ignore}, "body")
	defer x.end()
	x.locating = true
	x.whole(text)
	for _, m := range x.matches {
		for i, span := range m.Spans {
			m.Spans[i] = widen(text, span)
		}
	}
	return distinct(x.matches)
}

// distinct sorts matches, and merges those that are one occurrence seen in
// several decodings.
func distinct(matches []Match) (out []Match) {
	start := func(m Match) int {
		if len(m.Spans) == 0 {
			return -1
		}
		return m.Spans[0].From
	}
	slices.SortStableFunc(matches, func(a, b Match) int { return cmp.Compare(start(a), start(b)) })
	latest := map[Finding]int{}
	for _, m := range matches {
		i, seen := latest[m.Finding]
		if seen && len(out[i].Spans) > 0 && start(m) < out[i].Spans[len(out[i].Spans)-1].To {
			out[i].Spans = append(out[i].Spans, m.Spans...)
			slices.SortFunc(out[i].Spans, func(a, b Span) int { return cmp.Compare(a.From, b.From) })
		} else {
			i, latest[m.Finding], out = len(out), len(out), append(out, m)
		}
		spans := out[i].Spans
		out[i].Spans = spans[:0]
		for _, span := range spans {
			out[i].Spans = appendSpan(out[i].Spans, span)
		}
	}
	return out
}

// appendSpan adds a span that starts no earlier than the last, and joins them
// if they touch.
func appendSpan(spans []Span, s Span) []Span {
	if n := len(spans); n > 0 && s.From <= spans[n-1].To {
		spans[n-1].To = max(spans[n-1].To, s.To)
		return spans
	}
	return append(spans, s)
}

// widen moves the ends of a span out of any escape that they lie in.
func widen(text []byte, s Span) Span {
	for _, edge := range []int{s.From, s.To} {
		for i := max(0, edge-5); i < edge; i++ {
			if _, size := escapeAt(text[i:]); i+size > edge && (text[i] == '%' || text[i+1] != '\\') {
				lead := text[max(0, i-7):i]
				if text[i] == '\\' {
					i -= len(lead) - len(bytes.TrimRight(lead, `\`))
					size += len(lead) - len(bytes.TrimRight(lead, `\`))
				}
				s = Span{min(s.From, i), max(s.To, i+size)}
				break
			}
		}
	}
	return s
}

// origin says where the bytes of a decoded view stand in the text that it was
// decoded from. The zero origin is that of a compressed file: nowhere.
type origin struct {
	// Either each group of characters in source stands for size bytes,
	source      Span
	group, size int
	// or the view is made of pieces.
	pieces []piece
}

// piece is a copied stretch, or an escape. It ends at the offset end of the view.
type piece struct {
	Span
	size, end int
}

func (o *origin) add(s Span, size int) {
	end := size
	if n := len(o.pieces); n > 0 {
		end += o.pieces[n-1].end
	}
	if size > 0 {
		o.pieces = append(o.pieces, piece{s, size, end})
	}
}

// addEscaped adds the pieces that unescape makes of b[from:to].
func (o *origin) addEscaped(b []byte, from, to int) {
	for i := from; i < to; i++ {
		if _, size := escapeAt(b[i:to]); size > 0 {
			o.add(Span{from, i}, i-from)
			o.add(Span{i, i + size}, 1)
			from, i = i+size, i+size-1
		}
	}
	o.add(Span{from, to}, to-from)
}

// trace returns the spans that spans of the view were decoded from.
func (o *origin) trace(spans []Span) (out []Span) {
	for _, s := range spans {
		if o.group > 0 {
			from, to := s.From/o.size*o.group, (s.To+o.size-1)/o.size*o.group
			out = appendSpan(out, Span{o.source.From + from, min(o.source.From+to, o.source.To)})
			continue
		}
		first := sort.Search(len(o.pieces), func(i int) bool { return o.pieces[i].end > s.From })
		for _, p := range o.pieces[first:] {
			start := p.end - p.size
			if start >= s.To {
				break
			}
			out = appendSpan(out, Span{p.From + max(0, s.From-start), p.To - max(0, p.end-s.To)})
		}
	}
	return out
}

// enter notes the origin of the view that is searched until leave.
func (x *scan) enter(o origin) {
	if x.locating {
		x.origins = append(x.origins, o)
	}
}

func (x *scan) leave() {
	if x.locating {
		x.origins = x.origins[:len(x.origins)-1]
	}
}

func (x *scan) searchDecoded(v view, o origin) {
	x.enter(o)
	x.search(v)
	x.leave()
}

// locate records a match whose spans are in the innermost view.
func (x *scan) locate(m Match) {
	for _, o := range slices.Backward(x.origins) {
		m.Spans = o.trace(m.Spans)
	}
	x.matches = append(x.matches, m)
}
