package httpproxy

import "net/http"

const (
	// requestSize is a request's goroutine and buffers on the guest's side, and
	// exchangeSize those with which it is forwarded and its reply passed on.
	requestSize, exchangeSize = 24 << 10, 48 << 10
	// usualHeadSize is the part of exchangeSize that is for the reply's headers.
	usualHeadSize = 8 << 10
	// fieldSize is what a header takes in a map, beside its text.
	fieldSize = 96
	// http2Size is what the library keeps for a connection, beside its window.
	http2Size = 64 << 10
)

// sizeOfRequest is about what a request holds from its arrival until it has been answered.
func sizeOfRequest(req *http.Request) int {
	return requestSize + 2*len(req.RequestURI) + sizeOfHeader(req.Header)
}

func sizeOfHeader(h http.Header) (n int) {
	for name, values := range h {
		for _, value := range values {
			n += fieldSize + len(name) + len(value)
		}
	}
	return n
}

// receiveWindow returns how much of its bodies an HTTP/2 connection may send
// ahead of Weir's reading. That counts against the sandbox, sent or not.
func (c *conn) receiveWindow() (int, error) {
	lease := c.sandbox.ConnectionMemory(c)
	if lease.TakeSpare(http2Size + wideWindow) {
		return wideWindow, nil
	}
	return narrowWindow, lease.TakeFirst(http2Size + narrowWindow)
}
