package broker

import (
	"context"
	"net/http"
	"slices"
	"strings"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/wire/request"
	"github.com/weirproject/weir/pkg/internal/wire/sign"
)

// A step is something to do to a request on its way out.
type step func(context.Context, *request.Request) error

// Use is what credentials have to do for one exchange. Its methods follow the
// exchange: Claim, Apply, Reply, Close. Names, Expected and SwapMessage may be
// called beside the others.
type Use struct {
	wallet  *Wallet
	request *request.Request // as it was judged
	tickets []*ticket
	here    []*Holding // those that go to this host
	used    []*Holding
	names   []string

	settled  []slot   // those that a signature accounts for
	expected []string // see Expected
	aws      *sign.AWS
	awsErr   error

	// Apply runs these in order. A check sees the request as the guest sent
	// it, and a signer as it will leave.
	checks, swaps, signers []step
	replies                []func(*http.Response) error
	cleanups               []func()
	// replyBody is set once one of replies has read it.
	replyBody       []byte
	bodyEdited      bool
	keeps, detached bool
}

// Claim finds the credentials that an allowed request carries, and refuses it
// if one is out of place. It may peek at the body, or replace an aws-chunked
// one with its payload. It reads no real secret. The Use is never nil.
func (w *Wallet) Claim(r *request.Request) (*Use, error) {
	u := &Use{wallet: w, request: r, tickets: w.tickets()}
	for _, h := range w.holdings {
		if c := h.common; c.http && (c.hosts.Match(r.Host) || c.exchange != nil && c.exchange.host == r.Host) {
			u.here = append(u.here, h)
		}
	}
	u.aws, u.awsErr = sign.ParseAWS(r)
	for _, h := range w.holdings {
		if c, ok := h.Credential.(claimer); ok {
			if err := c.claim(u, h, r); err != nil {
				return u, err
			}
		}
	}
	if err := u.judgePresigned(r); err != nil {
		return u, err
	}
	if err := u.judgeSlots(r); err != nil {
		return u, err
	}
	return u, u.judgeMinting(r)
}

// admit records that the request uses h, if it may.
func (u *Use) admit(h *Holding, p purpose) error {
	err := u.permits(h, p)
	if err == nil && !slices.Contains(u.used, h) {
		u.used, u.names = append(u.used, h), append(u.names, h.Name())
	}
	return err
}

func (u *Use) permits(h *Holding, p purpose) error {
	r, c := u.request, h.common
	switch {
	case p == forExchange && !c.exchange.matches(r):
		return outOfScope("credential %q is traded for a token with POST %s, and goes nowhere else", c.name, c.exchange.url)
	case p != forExchange && !c.hosts.Match(r.Host) && mayAskForRegistryToken(r):
		return outOfScope("credential %q goes only to %s: for a registry, its hosts must have the token service too", c.name, c.hosts)
	case p != forExchange && !c.hosts.Match(r.Host):
		return outOfScope("credential %q is not for this host: it goes only to %s", c.name, c.hosts)
	case !r.TLS && !c.allowPlaintext:
		return outOfScope("credential %q is not sent over plain HTTP: use https", c.name)
	case r.Method == http.MethodTrace:
		return outOfScope("credential %q is not sent with TRACE, which would echo it", c.name)
	}
	return nil
}

func outOfScope(format string, args ...any) error {
	return refusal.New(api.ReasonCredentialScope, format, args...)
}

// settle says that a credential's own claim has judged a slot.
func (u *Use) settle(s slot) { u.settled = append(u.settled, s) }

// Names returns the credentials in use. For a WebSocket they include those
// that its messages may use.
func (u *Use) Names() []string { return u.names }

// Expected reports whether text, which looks like a secret, belongs in this
// request: it is part of its signature, or came from the host that it goes to.
func (u *Use) Expected(text []byte) bool {
	s := string(text)
	within := func(value string) bool { return strings.Contains(value, s) }
	return slices.ContainsFunc(u.expected, within) || u.returning(s)
}

// Apply puts the real credentials into r, a copy of the claimed request with a
// header of its own, and signs it. Nothing may change r afterwards. If Apply
// fails r must not be sent, and an error from reading r's body is a refusal too.
func (u *Use) Apply(ctx context.Context, r *request.Request) error {
	if u.keeps {
		// The reply has to come whole, in a form that Reply can read.
		u.swaps = append(u.swaps, func(_ context.Context, r *request.Request) error {
			r.Header.Set("Accept-Encoding", "identity")
			r.Header.Del("Range")
			return nil
		})
	}
	for _, steps := range [][]step{u.checks, u.swaps, u.signers} {
		for _, do := range steps {
			if err := do(ctx, r); err != nil {
				return err
			}
		}
	}
	return nil
}

// Detached reports whether the exchange has to run to its Reply even if the
// guest hangs up, because that reply may hold the only copy of a secret.
func (u *Use) Detached() bool { return u.detached }

// Reply keeps the credentials that a reply mints, and remembers the cookies and
// tokens that it hands out. It comes before scrubbing, and may replace the
// body. If it fails, the reply must not be delivered.
func (u *Use) Reply(resp *http.Response) error {
	for _, do := range u.replies {
		if err := do(resp); err != nil {
			return err
		}
	}
	return u.remember(resp)
}

// Close releases what the exchange held. A second call does nothing.
func (u *Use) Close() {
	for _, do := range u.cleanups {
		do()
	}
	u.cleanups = nil
}
