package broker

import (
	"bytes"
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/weirproject/weir/pkg/internal/wire/request"
)

// admitWebSocket counts as used the credentials that messages may carry, so
// that the log names them and a revocation ends the connection.
func (u *Use) admitWebSocket(r *request.Request, owners []*Holding) {
	if r.Header.Get("Sec-Websocket-Version") == "" && !strings.EqualFold(r.Header.Get("Upgrade"), "websocket") {
		return
	}
	for _, h := range owners {
		_ = u.admit(h, forHosts) // SwapMessage refuses, should a message need it
	}
}

// SwapMessage puts real credentials into a WebSocket message from the guest.
// It returns the message itself if there is nothing to swap.
func (u *Use) SwapMessage(message []byte) (_ []byte, err error) {
	for _, s := range u.wallet.slots {
		if s.kind != inWebSocket {
			continue
		}
		m := &messageSlot{use: u, slot: s, owners: u.owners(s)}
		for _, t := range u.wallet.tickets() {
			if t.purpose == forHosts && t.fits(s) && bytes.Contains(message, []byte(t.placeholder)) {
				m.found = append(m.found, t)
			}
		}
		if m.found == nil && (m.owners == nil || s.name == "" && !bytes.Contains(message, []byte(marker))) {
			continue
		}
		change := func(value string) string {
			if err == nil {
				value, err = m.swap(value)
			}
			return value
		}
		switch {
		case s.name != "":
			message, _ = editJSON(message, matching([]string{s.name}, change))
		case json.Valid(message):
			message, _ = editJSON(message, matching([]string{"**"}, change))
		default:
			message = []byte(change(string(message)))
		}
		if err != nil {
			return nil, err
		}
	}
	return message, nil
}

// A messageSlot is one slot of one message.
type messageSlot struct {
	use            *Use
	slot           slot
	owners         []*Holding
	found, swapped []*ticket
}

// swap is judgeSlot and its swap at once, since a message is not held.
func (m *messageSlot) swap(value string) (string, error) {
	u, rest := m.use, value
	for _, t := range m.found {
		if !strings.Contains(rest, t.placeholder) {
			continue
		}
		if rest = strings.ReplaceAll(rest, t.placeholder, " "); slices.Contains(m.swapped, t) {
			continue
		}
		if err := u.permits(t.holding, forHosts); err != nil {
			return "", err
		}
		secret, err := t.real(context.Background()) // a source bounds its own time
		if err != nil {
			return "", err
		}
		value, m.swapped = strings.Replace(value, t.placeholder, secret, 1), append(m.swapped, t)
	}
	switch {
	case m.owners == nil:
	case u.wallet.broker.recognises(rest):
		return "", notOurs(m.slot)
	case m.slot.name != "" && rest == value && !u.accepted(m.slot, tokensIn(m.slot, value), m.owners):
		return value, foreign(m.slot.String(), m.owners)
	}
	return value, nil
}
