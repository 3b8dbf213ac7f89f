package origin

// Some servers ask for a new handshake and then answer without waiting for it, which the
// TLS library takes for a fault. A request that can be repeated is sent to those once more,
// on a connection that declines the handshake.

import (
	"crypto/tls"
	"errors"
	"net"
)

const (
	unexpectedMessage = tls.AlertError(10)
	noRenegotiation   = tls.AlertError(100)
)

// sentAlert knows an alert by its text, since its type is not exported.
func sentAlert(err error, alert tls.AlertError) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "local error" && op.Err.Error() == alert.Error()
}

// declining reads on after the library has declined. It can send nothing more.
type declining struct{ net.Conn }

func (d declining) Read(p []byte) (int, error) {
	n, err := d.Conn.Read(p)
	if sentAlert(err, noRenegotiation) {
		return d.Conn.Read(p)
	}
	return n, err
}
