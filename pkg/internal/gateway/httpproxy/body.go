package httpproxy

import (
	"errors"
	"io"
	"strings"

	"github.com/weirproject/weir/pkg/internal/secrets/scan"
	"github.com/weirproject/weir/pkg/internal/wire/request"
)

// inbound is a request's body as it comes from the guest.
type inbound struct {
	io.Reader
	// unsized says that the first piece has yet to be tried as a DNS query.
	unsized bool
}

func (b *inbound) Read(p []byte) (int, error) {
	n, err := b.Reader.Read(p)
	if b.unsized && n > 0 {
		if b.unsized = false; scan.DoH(&request.Request{Body: request.Bytes(p[:n])}) {
			return 0, errDoH
		}
	}
	if err == nil || err == io.EOF {
		return n, err
	}
	if errors.Is(err, io.ErrUnexpectedEOF) || timedOut(err) || isReset(err) {
		return n, errLeft
	}
	if refused := malformed(err); refused != nil {
		return n, refused
	}
	return n, errLeft
}

// isReset knows by its text that an HTTP/2 client has given a stream up, since
// the library exports no type for it.
func isReset(err error) bool {
	text := err.Error()
	return strings.Contains(text, "CANCEL") || strings.Contains(text, "client disconnected") || strings.Contains(text, "body closed")
}

// ending is a body that has one more check to pass at its end.
type ending struct {
	io.Reader
	check func() error
}

func (e *ending) Read(p []byte) (int, error) {
	n, err := e.Reader.Read(p)
	if err == io.EOF {
		if refused := e.check(); refused != nil {
			return 0, refused
		}
	}
	return n, err
}
