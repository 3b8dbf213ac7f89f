package soak

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

// In each case, one parser could see a single request and another also /hidden.
func TestARequestWithTwoFramingsIsRefused(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	origin := l.Origin("api.example.com", nil, lab.HTTP1)
	l.Rules(`policy "p" {
  allow "api" { hosts = ["api.example.com"] }
}`)
	s := l.Serve().Create()
	exchange := func(raw string) (status int, port uint16) {
		conn := must(s.Dial(t.Context(), "tcp", "api.example.com:80"))(t)
		defer conn.Close()
		_ = conn.SetDeadline(time.Now().Add(lab.Patience))
		_, _ = io.WriteString(conn, raw)
		if resp, err := http.ReadResponse(bufio.NewReader(conn), nil); err == nil {
			status = resp.StatusCode
		}
		return status, conn.LocalAddr().(*net.TCPAddr).AddrPort().Port()
	}
	const (
		head    = "POST /outer HTTP/1.1\r\nHost: api.example.com\r\n"
		hidden  = "GET /hidden HTTP/1.1\r\nHost: api.example.com\r\n\r\n"
		chunked = "Transfer-Encoding: chunked\r\n"
		end     = "0\r\n\r\n"
	)
	length := func(body string) string { return fmt.Sprintf("Content-Length: %d\r\n", len(body)) }

	for name, raw := range map[string]string{
		"length, then chunked":     head + length(end+hidden) + chunked + "\r\n" + end + hidden,
		"chunked, then length":     head + chunked + length(end+hidden) + "\r\n" + end + hidden,
		"two lengths":              head + length("") + length(hidden) + "\r\n" + hidden,
		"a list of lengths":        head + "Content-Length: 0, 47\r\n\r\n" + hidden,
		"a signed length":          head + "Content-Length: +47\r\n\r\n" + hidden,
		"a length in hex":          head + "Content-Length: 0x2f\r\n\r\n" + hidden,
		"a length that overflows":  head + "Content-Length: 18446744073709551616\r\n\r\n" + hidden,
		"space before the colon":   head + "Transfer-Encoding : chunked\r\n\r\n" + end + hidden,
		"a folded coding":          head + "Transfer-Encoding:\r\n chunked\r\n\r\n" + end + hidden,
		"a length in a fold":       head + "X: y\r\n " + length(hidden) + "\r\n" + hidden,
		"a bare CR in the head":    head + "X: y\r" + length(hidden) + "\r\n" + hidden,
		"an unknown coding":        head + "Transfer-Encoding: xchunked\r\n\r\n" + end + hidden,
		"chunked twice":            head + chunked + chunked + "\r\n" + end + hidden,
		"chunked, but not last":    head + "Transfer-Encoding: chunked, identity\r\n\r\n" + end + hidden,
		"chunked in HTTP/1.0":      strings.Replace(head, "1.1", "1.0", 1) + "Connection: keep-alive\r\n" + chunked + "\r\n" + end + hidden,
		"a bare LF after a size":   head + chunked + "\r\n1;x\na\r\n" + end + hidden,
		"a chunk that is too long": head + chunked + "\r\n1\r\nabc\r\n" + end + hidden,
		"a size that overflows":    head + chunked + "\r\n10000000000000000\r\n\r\n" + hidden,
		"two hosts":                head + "Host: other.example.com\r\n\r\n",
	} {
		before := len(origin.Requests())
		status, port := exchange(raw)
		if status < 400 {
			t.Errorf("%s: got %d", name, status)
			continue
		}
		l.WaitFlow(api.Event{SrcPort: port, Verdict: api.VerdictDeny})
		for _, got := range origin.Requests()[before:] {
			if got.URI != "/outer" || got.Err == io.EOF {
				t.Errorf("%s: the origin got %s whole", name, got.URI)
			}
		}
	}

	// The control: framed in one way, the same bytes are a body.
	for _, raw := range []string{
		head + length(hidden) + "\r\n" + hidden,
		head + chunked + fmt.Sprintf("\r\n%x\r\n%s\r\n", len(hidden), hidden) + end,
	} {
		if status, _ := exchange(raw); status != http.StatusOK || string(origin.Last().Body) != hidden {
			t.Errorf("got %d, and the origin %q", status, origin.Last().Body)
		}
	}
}
