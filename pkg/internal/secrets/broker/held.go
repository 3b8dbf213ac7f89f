package broker

import (
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/weirproject/weir/pkg/internal/secrets/scan"
)

// keptValues is how many of a rotated secret's values stay held. The old ones
// may still be valid, and still be on their way back in a reply.
const keptValues = 32

// valueID names the values that one field has had. Those that Watch read are
// kept apart, so that a source which gives a new one each time cannot push out
// one that was used.
type valueID struct {
	name, field string
	watched     bool
}

// Secrets returns every real secret that the broker has read or was given by a service.
func (b *Broker) Secrets() *scan.Secrets { return &b.held }

// hold records a real secret before it is used, so that it is scrubbed.
func (b *Broker) hold(id valueID, value string) {
	value = trimBlanks(value)
	b.mu.RLock()
	known := slices.Contains(b.values[id], value)
	b.mu.RUnlock()
	if known || value == "" {
		return
	}
	b.held.Add(id.name, value) // first, since another caller returns once it is listed
	surplus := value
	b.mu.Lock()
	if values := b.values[id]; !slices.Contains(values, value) {
		if surplus = ""; len(values) == keptValues {
			surplus, values = values[0], values[1:]
		}
		b.values[id] = append(values, value)
	}
	b.mu.Unlock()
	b.held.Remove(id.name, surplus)
}

func (b *Broker) holds(name, field, value string) bool {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return slices.Contains(b.values[valueID{name, field, false}], value) || slices.Contains(b.values[valueID{name, field, true}], value)
}

// trimBlanks returns a secret without what cannot be seen around it. Servers
// differ in how much of that they drop, and every form that one takes holds the
// rest. A rest too short to be looked for keeps its blanks.
func trimBlanks(secret string) string {
	blank := func(r rune) bool {
		// A no-break space in Latin-1 is a byte that UTF-8 cannot read.
		return r <= ' ' || r > '~' && (r == utf8.RuneError || unicode.IsSpace(r) || unicode.Is(unicode.Cf, r))
	}
	if rest := strings.TrimFunc(secret, blank); len(rest) >= scan.MinHeld {
		return rest
	}
	return secret
}
