package scan

// Scanner looks for a set of detectors and held secrets. It is immutable.
type Scanner struct {
	detectors *Detectors
	held      *snapshot
	// sieve has the grams of both.
	sieve  *sieve
	source Source
}

// A Source has the latest scanner, to which a Guard and a Stream move on with their next piece.
type Source interface{ Scanner() *Scanner }

// Scanner returns a scanner for the detectors and these secrets.
func (ds *Detectors) Scanner(held []Held) *Scanner {
	var secrets Secrets
	for _, h := range held {
		secrets.Add(h.Name, string(h.Secret))
	}
	return secrets.Scanner(ds, nil)
}

// Scanner returns a scanner for some detectors and the secrets as they are now.
// It takes no lock. The source may be nil, and must be the same in each call.
func (s *Secrets) Scanner(ds *Detectors, source Source) *Scanner {
	last, held := s.scanner.Load(), s.now()
	if last != nil && last.detectors == ds && last.held == held {
		return last
	}
	fresh := &Scanner{detectors: ds, held: held, source: source}
	if last != nil && last.detectors == ds && last.held.prefilter == held.prefilter {
		fresh.sieve = last.sieve
	} else {
		fresh.sieve = ds.sieve.union(&held.sieve)
	}
	s.scanner.CompareAndSwap(last, fresh)
	return fresh
}

func (s *Scanner) latest() *Scanner {
	if s.source == nil {
		return s
	}
	return s.source.Scanner()
}
