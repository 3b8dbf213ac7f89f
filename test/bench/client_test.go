//go:build bench

package bench

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/weirproject/weir/test/internal/lab"
)

// tunnelled asks a forward proxy for a way to the origin.
func tunnelled(dial func() (net.Conn, error)) func() (net.Conn, error) {
	return func() (net.Conn, error) {
		c, err := dial()
		if err != nil {
			return nil, err
		}
		_, _ = fmt.Fprintf(c, "CONNECT %s:443 HTTP/1.1\r\nHost: %[1]s:443\r\n\r\n", host)
		_, err = http.ReadResponse(bufio.NewReader(c), &http.Request{Method: http.MethodConnect})
		return c, err
	}
}

// config has one key exchange, which every proxy has, and resumes no session.
func (r route) config(protocol string) *tls.Config {
	return &tls.Config{ServerName: host, RootCAs: r.roots, NextProtos: []string{protocol}, CurvePreferences: []tls.CurveID{tls.X25519}}
}

// conn is an HTTP/1.1 client that leaves most of the processor to the proxy.
type conn struct {
	*tls.Conn
	replies *bufio.Reader
}

func (r route) connect() (*conn, error) {
	raw, err := r.dial()
	if err != nil {
		return nil, err
	}
	c := tls.Client(raw, r.config("http/1.1"))
	return &conn{c, bufio.NewReader(c)}, c.SetDeadline(time.Now().Add(10 * lab.Patience))
}

func (c *conn) exchange(request []byte, size int64) error {
	if _, err := c.Write(request); err != nil {
		return err
	}
	resp, err := http.ReadResponse(c.replies, nil)
	if err != nil {
		return err
	}
	return drain(resp, size)
}

// drain reads a reply, which must be a success of that size.
func drain(resp *http.Response, size int64) error {
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		text, _ := io.ReadAll(resp.Body)
		return fmt.Errorf("%s: %.500s", resp.Status, text)
	}
	if n, err := io.Copy(io.Discard, resp.Body); err != nil || n != size {
		return fmt.Errorf("%d of %d bytes arrived: %v", n, size, err)
	}
	return nil
}

func (r route) head(method, path string, length int) []byte {
	head := fmt.Appendf(nil, "%s %s HTTP/1.1\r\nHost: %s\r\nUser-Agent: bench/1.0\r\nAccept: */*\r\nAuthorization: Bearer %s\r\n", method, path, host, r.key)
	if length > 0 {
		head = fmt.Appendf(head, "Content-Type: application/json\r\nContent-Length: %d\r\n", length)
	}
	return append(head, "\r\n"...)
}

func smallGet(r route) []byte { return r.head("GET", "/v1/things/1", 0) }

func posted(body func() []byte) func(route) []byte {
	return func(r route) []byte { return append(r.head("POST", "/v1/messages", len(body())), body()...) }
}
