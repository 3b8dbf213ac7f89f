package credential

import (
	"bytes"
	"context"
	"encoding/json"
	"strings"

	"github.com/weirproject/weir/pkg/internal/request"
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
func (u *Use) SwapMessage(message []byte) ([]byte, error) {
	for _, s := range u.wallet.slots {
		if s.kind != inWebSocket {
			continue
		}
		for _, t := range u.wallet.tickets() {
			if t.purpose != forHosts || !t.fits(s) || !bytes.Contains(message, []byte(t.placeholder)) {
				continue
			}
			var err error
			if message, err = u.swapInMessage(message, s, t); err != nil {
				return nil, err
			}
		}
	}
	return message, nil
}

func (u *Use) swapInMessage(message []byte, s slot, t *ticket) (_ []byte, err error) {
	swapped := false
	swap := func(value string) string {
		if swapped || !strings.Contains(value, t.placeholder) {
			return value
		}
		swapped = true
		var secret string
		if err = u.permits(t.holding, forHosts); err == nil {
			secret, err = t.real(context.Background()) // a source bounds its own time
		}
		return strings.Replace(value, t.placeholder, secret, 1)
	}
	switch {
	case s.name != "":
		message, _ = editJSON(message, matching([]string{s.name}, swap))
	case json.Valid(message):
		message, _ = editJSON(message, matching([]string{"**"}, swap))
	default:
		message = []byte(swap(string(message)))
	}
	return message, err
}
