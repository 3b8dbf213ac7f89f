package scan

// Scanner looks for a set of detectors and held secrets. It is immutable.
type Scanner struct {
	// Latest, if set before first use, returns the scanner that has taken this
	// one's place. A Guard and a Stream move on to it with their next piece.
	Latest func() *Scanner

	detectors *Detectors
	held      needles
	sieve     sieve
	// folded holds each held secret in lower case, as a host name carries it.
	folded []*needle
}

// Scanner returns a scanner for the detectors and these secrets.
func (ds *Detectors) Scanner(held []Held) *Scanner {
	s := &Scanner{detectors: ds, sieve: ds.sieve}
	for _, h := range held {
		if len(h.Secret) < MinHeld {
			continue
		}
		pair := &Pair{Name: h.Name, Secret: h.Secret}
		for _, n := range forms(pair) {
			n.text, n.whole, n.wraps = head(n.text, maxMatch), n.text, true
			s.held.add(n, &s.sieve)
		}
		s.folded = append(s.folded, &needle{pair: pair, text: appendFolded(nil, string(h.Secret))})
	}
	return s
}

func (s *Scanner) latest() *Scanner {
	if s.Latest == nil {
		return s
	}
	return s.Latest()
}
