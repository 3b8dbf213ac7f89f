package origin

import (
	"errors"
	"io"
)

// metered is a streamed body, each piece of which the exchange may refuse.
type metered struct {
	body     io.Reader
	exchange Exchange
	// left is what is missing of a declared length.
	left int64
}

func newMetered(call *Call) *metered {
	return &metered{call.Body.Reader(), call.Exchange, call.Body.Len()}
}

func (m *metered) Read(p []byte) (n int, err error) {
	// This runs the scanner on a goroutine of its own, where a fault would end every sandbox's traffic.
	defer func() {
		if value := recover(); value != nil {
			n, err = 0, m.exchange.Fault(value)
		}
	}()
	n, err = m.body.Read(p)
	// A server acts on the last byte of a declared length, so that byte waits
	// for every check that comes with the body's end.
	if m.left >= 0 && int64(n) >= m.left {
		var extra [1]byte
		more := int(int64(n) - m.left)
		for more == 0 && err == nil {
			more, err = m.body.Read(extra[:])
		}
		if more > 0 {
			err = errors.New("the body is longer than its Content-Length")
		}
	}
	if m.left >= 0 {
		if m.left = max(0, m.left-int64(n)); m.left > 0 && err == io.EOF {
			err = io.ErrUnexpectedEOF
		}
	}
	if refused := m.exchange.Sent(n, err); refused != nil {
		return 0, refused
	}
	return n, err
}
