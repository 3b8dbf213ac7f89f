package broker

import (
	"bytes"
	"context"
	"errors"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/weirproject/weir/pkg/internal/wire/request"
)

// judgeSlots looks at every slot that the request fills.
func (u *Use) judgeSlots(r *request.Request) error {
	for name := range r.Header {
		if defaultHeaders[name] {
			if err := u.judgeSlot(r, slot{inHeader, name}, u.here); err != nil {
				return err
			}
		}
	}
	for _, s := range u.wallet.slots {
		owners := u.owners(s)
		if s.kind == inWebSocket {
			u.admitWebSocket(r, owners)
			continue
		}
		if s.fitsBody(r) {
			if len(owners) == 0 && !u.bodyHasPlaceholder(r) {
				continue
			}
			if _, err := wholeBody(r, "look for credentials in it"); err != nil {
				return err
			}
		}
		if err := u.judgeSlot(r, s, owners); err != nil {
			return err
		}
	}
	return nil
}

// owners returns the credentials that have an opt-in slot in this request.
func (u *Use) owners(s slot) (list []*Holding) {
	for _, h := range u.here {
		c, r := h.common, u.request
		if slices.Contains(c.slots, s) && c.hosts.Match(r.Host) || c.exchange.matches(r) && slices.Contains(c.exchange.slots, s) {
			list = append(list, h)
		}
	}
	return list
}

// bodyHasPlaceholder spares other hosts' requests the cost of parsing.
func (u *Use) bodyHasPlaceholder(r *request.Request) bool {
	if n := r.Body.Len(); n < 0 || n > request.WholeLimit {
		return false
	}
	body, _, _ := r.Body.Peek(request.WholeLimit)
	return slices.ContainsFunc(u.tickets, func(t *ticket) bool {
		// The end has no prefix whose punctuation a form would escape.
		end := strings.TrimRight(t.placeholder, "=")
		return t.purpose != forSigning && bytes.Contains(body, []byte(end[len(end)-minRandom:]))
	})
}

// judgeSlot is the table of the four things that a slot can hold. owners are
// the credentials that expect to find their own placeholder there.
func (u *Use) judgeSlot(r *request.Request, s slot, owners []*Holding) error {
	if slices.Contains(u.settled, s) {
		return nil
	}
	for _, value := range s.values(r) {
		rest, ours := value, false
		for _, t := range u.tickets {
			spelling := t.spelledIn(rest)
			if spelling == "" {
				continue
			}
			rest = strings.ReplaceAll(rest, spelling, " ")
			if !t.fits(s) && len(owners) == 0 {
				continue // not one of its slots, so only text
			}
			if err := u.planSwap(s, t, spelling); err != nil {
				return err
			}
			ours = true
		}
		if u.wallet.broker.recognises(rest) {
			return notOurs(s)
		}
		if err := u.judgeForeign(s, rest, ours, owners); err != nil {
			return err
		}
	}
	return nil
}

func notOurs(s slot) error {
	return outOfScope("%s holds a placeholder that is not this sandbox's, or not of its policy: use the one in its environment", s)
}

// spelledIn returns the placeholder as value has it, or "". OAuth clients
// escape a secret before they put it into Basic, and browsers a cookie.
func (t *ticket) spelledIn(value string) string {
	if strings.Contains(value, t.placeholder) {
		return t.placeholder
	}
	if strings.Contains(value, "%") {
		plain := url.QueryEscape(t.placeholder)
		for _, escaped := range []string{plain, strictEscapes.Replace(plain)} {
			if strings.Contains(value, escaped) {
				return escaped
			}
		}
	}
	return ""
}

var strictEscapes = strings.NewReplacer("-", "%2D", ".", "%2E", "_", "%5F", "~", "%7E")

func (t *ticket) fits(s slot) bool {
	if t.purpose == forExchange {
		return s.isDefault() || slices.Contains(t.holding.common.exchange.allSlots(), s)
	}
	return s.isDefault() || slices.Contains(t.holding.common.slots, s)
}

func (t *ticket) real(ctx context.Context) (string, error) {
	if t.minted != "" {
		return t.minted, nil
	}
	if t.field == refreshToken {
		return t.holding.refreshToken(ctx)
	}
	return t.holding.Secret(ctx, t.field)
}

func (u *Use) planSwap(s slot, t *ticket, spelling string) error {
	h := t.holding
	if t.purpose == forSigning {
		return outOfScope("the placeholder of credential %q is not sent in %s: sign or log in with it", h.Name(), s)
	}
	if err := u.admit(h, t.purpose); err != nil {
		return err
	}
	if !t.fits(s) {
		return outOfScope("%s is not a slot of credential %q", s, h.Name())
	}
	u.swaps = append(u.swaps, func(ctx context.Context, r *request.Request) error {
		secret, err := t.real(ctx)
		if err != nil {
			return err
		}
		if spelling != t.placeholder {
			secret = url.QueryEscape(secret)
		}
		if (s.kind == inHeader || s.kind == inCookie) && !httpguts.ValidHeaderFieldValue(secret) {
			return h.unavailable(errors.New("its secret has a line break or a control character, and cannot go into a header"))
		}
		// Once only: a second copy is not there to authenticate.
		swapped := false
		return u.edit(r, s, func(value string) string {
			if swapped || !strings.Contains(value, spelling) {
				return value
			}
			swapped = true
			return strings.Replace(value, spelling, secret, 1)
		})
	})
	return nil
}

// edit changes a slot of the request that is about to leave.
func (u *Use) edit(r *request.Request, s slot, change func(string) string) error {
	if s.fitsBody(r) {
		if _, err := wholeBody(r, "put a credential into it"); err != nil {
			return err
		}
		u.bodyEdited = true
	}
	s.edit(r, change)
	return nil
}
