package inspect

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
	return x.matches
}
