package broker

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/weirproject/weir/pkg/internal/secrets/source"
)

// Wallet is one sandbox's placeholders under one policy. It is safe for
// concurrent use.
type Wallet struct {
	broker   *Broker
	lineage  *lineage
	holdings []*Holding
	slots    []slot // every opt-in slot of the holdings
	missing  error
	current  atomic.Pointer[ticketList]
}

// A ticket is a placeholder that a request may carry.
type ticket struct {
	holding     *Holding
	placeholder string
	purpose     purpose
	field       string // where the real one is read, unless it was minted
	minted      string
}

// purpose says where a placeholder is swapped.
type purpose int

const (
	forSigning  purpose = iota // nowhere: it is a key, and never sent
	forHosts                   // in the credential's slots, at its hosts
	forExchange                // at its token URL
)

type ticketList struct {
	minted  *[]*minted // what it was made from
	tickets []*ticket
}

// Wallet returns the lineage's wallet for these credentials. A credential that
// the lineage has had before keeps its placeholders. For any other the secret
// is read now, and it is an error if it cannot be.
func (b *Broker) Wallet(ctx context.Context, lineageID string, credentials []Credential) (*Wallet, error) {
	return b.wallet(ctx, lineageID, credentials, false)
}

// restartPatience is how long a restart waits for a source, over all sandboxes.
const restartPatience = 2 * time.Second

// Reopen is Wallet for a sandbox that is already running, and does not depend
// on any source. A credential that has no placeholder yet and whose secret
// cannot be read is left out, and listed by Missing.
func (b *Broker) Reopen(ctx context.Context, lineageID string, credentials []Credential) (*Wallet, error) {
	return b.wallet(source.WithPatience(ctx, restartPatience), lineageID, credentials, true)
}

// Missing says which credentials Reopen left out, and why, or returns nil.
func (w *Wallet) Missing() error { return w.missing }

func (b *Broker) wallet(ctx context.Context, lineageID string, credentials []Credential, partial bool) (*Wallet, error) {
	l := b.lineage(lineageID)
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.load(); err != nil {
		return nil, fmt.Errorf("reading the sandbox's placeholders: %w", err)
	}
	w := &Wallet{broker: b, lineage: l}
	setBy := map[string]string{}
	for _, c := range credentials {
		h := &Holding{Credential: c, common: c.base(), wallet: w, placeholders: map[string]string{}}
		if err := c.provide(ctx, h); err != nil {
			if err = fmt.Errorf("credential %q: %w", c.Name(), err); !partial {
				return nil, err
			}
			w.missing = errors.Join(w.missing, err)
			continue
		}
		for _, assignment := range h.env {
			variable, _, _ := strings.Cut(assignment, "=")
			if other, taken := setBy[variable]; taken {
				return nil, fmt.Errorf("credentials %q and %q both set %s: give one another env or env_prefix", other, c.Name(), variable)
			}
			setBy[variable] = c.Name()
		}
		w.holdings = append(w.holdings, h)
		for _, s := range slices.Concat(h.common.slots, h.common.exchange.allSlots()) {
			if !slices.Contains(w.slots, s) {
				w.slots = append(w.slots, s)
			}
		}
	}
	if l.unsaved {
		if err := l.save(l.mintedNow()); err != nil {
			return nil, fmt.Errorf("storing the sandbox's placeholders: %w", err)
		}
		l.unsaved = false
	}
	return w, nil
}

// Env returns the guest's variables, as NAME=value.
func (w *Wallet) Env() (env []string) {
	for _, h := range w.holdings {
		env = append(env, h.env...)
	}
	return env
}

// Files returns the files that the guest needs. None holds a real secret.
func (w *Wallet) Files() (files []File) {
	for _, h := range w.holdings {
		files = append(files, h.files...)
	}
	return append(files, w.askPass()...)
}

// Holdings returns the wallet's credentials of one type that go to a host.
func (w *Wallet) Holdings(typ, host string) (list []*Holding) {
	for _, h := range w.holdings {
		if h.Type() == typ && h.Hosts().Match(host) {
			list = append(list, h)
		}
	}
	return list
}

func (w *Wallet) tickets() []*ticket {
	mintedNow := w.lineage.minted.Load()
	if list := w.current.Load(); list != nil && list.minted == mintedNow {
		return list.tickets
	}
	list := &ticketList{minted: mintedNow}
	for _, h := range w.holdings {
		for field, placeholder := range h.placeholders {
			list.tickets = append(list.tickets, &ticket{holding: h, placeholder: placeholder, purpose: h.purposes[field], field: field})
		}
		for _, m := range h.minted() {
			for i, placeholder := range m.Placeholders {
				t := &ticket{holding: h, placeholder: placeholder, minted: m.Secrets[i]}
				if len(m.Secrets) == 1 {
					t.purpose = forHosts
				}
				list.tickets = append(list.tickets, t)
			}
		}
	}
	w.current.Store(list)
	return list.tickets
}

// StandIn returns what replaces a real secret in this sandbox's replies. It is
// as long as the secret: the sandbox's placeholder if it has one, cut or padded
// should the secret have been rotated to another length. Where several of its
// credentials have that value, it takes the first of those that rank highest.
// Name is that credential's.
func (w *Wallet) StandIn(secret string, rank func(Credential) int) (text []byte, name string) {
	standIn, best := "REDACTED", math.MinInt
	for _, t := range w.tickets() {
		if t.minted != "" && trimBlanks(t.minted) == secret || t.minted == "" && w.broker.holds(t.holding.Name(), t.field, secret) {
			if r := rank(t.holding.Credential); r > best {
				standIn, name, best = t.placeholder, t.holding.Name(), r
			}
		}
	}
	text = bytes.Repeat([]byte{'*'}, len(secret))
	copy(text, standIn)
	return text, name
}

// maxPrefix is how far into a placeholder its marker can be, JWTs aside.
const maxPrefix = 20

// Own reports whether text, which looks like a secret, is a placeholder: this
// sandbox's, or one that an earlier sandbox left in a file or a chat.
func (w *Wallet) Own(text []byte) bool {
	s := string(text)
	if i := marked(s); i >= 0 && (i <= maxPrefix || s[i-1] == '.' && signedJWT.MatchString(s)) || w.broker.issued(s) {
		return true
	}
	// A detector may take in only a part. It has to be most of it: the first
	// line of a throwaway key is that of every key.
	return slices.ContainsFunc(w.tickets(), func(t *ticket) bool {
		return len(s) >= min(2*len(t.placeholder)/3, 64) && strings.Contains(t.placeholder, s)
	})
}
