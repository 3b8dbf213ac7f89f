// Package client speaks Weir's control API, over the daemon's Unix socket or
// over TLS. A request that the daemon refuses gives an *api.Error.
package client

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weirproject/weir/pkg/api"
)

const connectTimeout = 10 * time.Second

// Options say where the daemon is.
type Options struct {
	// Address is a socket's path or an https:// URL. The default is
	// $WEIR_SOCKET, or else api.DefaultSocket.
	Address string
	// Token is needed at an https address. On a socket it narrows root's
	// rights to those of its role.
	Token string
	TLS   *tls.Config
	// Dial, if set, makes every connection.
	Dial func(context.Context) (net.Conn, error)
	// Reconnect is how long a command or a lease tries to reach a daemon that it has lost.
	// The default is api.DefaultReconnect, and the most api.MaxReconnect.
	Reconnect time.Duration
	// OnOutage, if set, is told when a command has been without the daemon for a second.
	OnOutage func(Outage)
}

// Client is safe for concurrent use.
type Client struct {
	address, base, token string
	transport            *http.Transport
	reconnect            time.Duration
	onOutage             func(Outage)
	// leases has the id of each sandbox whose lease this client would take up again.
	leases sync.Map
}

// New returns a client. It does not connect yet.
func New(o Options) (*Client, error) {
	c := &Client{address: cmp.Or(o.Address, os.Getenv("WEIR_SOCKET"), api.DefaultSocket), base: "http://weir", token: o.Token}
	c.reconnect, c.onOutage = cmp.Or(o.Reconnect, api.DefaultReconnect), o.OnOutage
	network, target := "unix", strings.TrimPrefix(c.address, "unix://")
	if strings.Contains(target, "://") {
		u, err := url.Parse(target)
		if err != nil || u.Scheme != "https" || u.Hostname() == "" || u.User != nil {
			return nil, errors.New("the daemon's address must be a socket's path or https://HOST:PORT")
		}
		network, target = "tcp", net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "443"))
		c.base = "https://" + u.Host
	}
	dial := o.Dial
	if dial == nil {
		dial = func(ctx context.Context) (net.Conn, error) {
			return (&net.Dialer{Timeout: connectTimeout}).DialContext(ctx, network, target)
		}
	}
	c.transport = &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			conn, err := dial(ctx)
			if err != nil {
				return nil, &UnreachableError{c.address, err}
			}
			return conn, nil
		},
		TLSClientConfig:     o.TLS,
		TLSHandshakeTimeout: connectTimeout,
		IdleConnTimeout:     30 * time.Second,
		DisableCompression:  true,
	}
	return c, nil
}

// Close drops the connections that are not in use.
func (c *Client) Close() { c.transport.CloseIdleConnections() }

// UnreachableError means that no connection to the daemon could be made.
type UnreachableError struct {
	Address string
	Err     error
}

func (e *UnreachableError) Error() string {
	cause := e.Err
	if sys, ok := errors.AsType[*os.SyscallError](cause); ok {
		cause = sys.Err
	}
	return fmt.Sprintf("cannot reach the daemon at %s: %v", e.Address, cause)
}

func (e *UnreachableError) Unwrap() error { return e.Err }

// Hint says what can be done about the error.
func (e *UnreachableError) Hint() string {
	if errors.Is(e.Err, os.ErrPermission) {
		return "the socket is for root and the group weir: use sudo, or have `usermod -aG weir YOU` run and log in again"
	}
	return "start it with `weir serve`, or say where it is with --socket or $WEIR_SOCKET"
}

// route joins the parts of a path under /v1, escaping each.
func route(parts ...string) string {
	path := "/v1"
	for _, part := range parts {
		// A server would resolve dots, and drop an empty part, and so find another route.
		path += "/" + cmp.Or(strings.ReplaceAll(url.PathEscape(part), ".", "%2E"), "%20")
	}
	return path
}

// send makes a request, and turns a failure's body into an error. The caller
// closes the body of a success.
func (c *Client) send(ctx context.Context, method, path string, header http.Header, body io.Reader) (*http.Response, error) {
	var connected atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }})
	req, err := http.NewRequestWithContext(ctx, method, c.base+path, body)
	if err != nil {
		return nil, err
	}
	if header != nil {
		req.Header = header
	}
	if c.token != "" {
		req.Header.Set("Authorization", "Bearer "+c.token)
	}
	resp, err := c.transport.RoundTrip(req)
	if _, ok := errors.AsType[*UnreachableError](err); ok {
		return nil, err
	} else if err != nil {
		if connected.Load() {
			err = &lostError{err}
		}
		return nil, fmt.Errorf("the daemon at %s: %w", c.address, err)
	}
	if resp.StatusCode < 300 {
		return resp, nil
	}
	defer resp.Body.Close()
	failure := &api.Error{}
	if json.NewDecoder(io.LimitReader(resp.Body, 16*api.MaxControlBody)).Decode(failure) != nil || failure.Detail == "" {
		failure.Detail = fmt.Sprintf("%s answered %s", c.address, resp.Status)
	}
	failure.Status = resp.StatusCode
	return nil, failure
}

// sendJSON is send with in, unless it is nil, as the body.
func (c *Client) sendJSON(ctx context.Context, method, path string, header http.Header, in any) (*http.Response, error) {
	if in == nil {
		return c.send(ctx, method, path, header, nil)
	}
	body, err := json.Marshal(in)
	if err != nil {
		return nil, err
	}
	header.Set("Content-Type", "application/json")
	return c.send(ctx, method, path, header, bytes.NewReader(body))
}

// do makes a request whose reply has no body.
func (c *Client) do(ctx context.Context, method, path string, in any) error {
	resp, err := c.sendJSON(ctx, method, path, http.Header{}, in)
	if err != nil {
		return err
	}
	return resp.Body.Close()
}

// call makes a request whose reply is a T.
func call[T any](ctx context.Context, c *Client, method, path string, in any) (out T, err error) {
	resp, err := c.sendJSON(ctx, method, path, http.Header{}, in)
	if err != nil {
		return out, err
	}
	return decode[T](c, resp)
}

// decode reads a reply that is a T, and closes it.
func decode[T any](c *Client, resp *http.Response) (out T, err error) {
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err == nil {
		err = json.Unmarshal(body, &out)
	}
	if err != nil {
		return out, fmt.Errorf("cannot read the reply from %s: %w", c.address, err)
	}
	return out, nil
}
