package dial

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/policy"
)

const (
	// maxProxyReply bounds the head of a proxy's answer to CONNECT.
	maxProxyReply = 64 << 10
	// proxyPatience is how long a proxy may take while another is left to try.
	proxyPatience = 5 * time.Second
)

// tunnel reaches a host through an upstream's proxy.
func (d *Dialer) tunnel(ctx context.Context, network, host string, port uint16, via *policy.Upstream) (net.Conn, error) {
	if network != "tcp" {
		return nil, refusal.New(api.ReasonUpstream, "%s is reached through a proxy, which carries only TCP", host)
	}
	var err error
	for i, proxy := range liveFirst(d.Resolver, via.Proxies) {
		patience := DialTimeout
		if i < len(via.Proxies)-1 {
			patience = proxyPatience
		}
		var conn net.Conn
		conn, err = d.tryProxy(ctx, patience, net.JoinHostPort(host, strconv.Itoa(int(port))), proxy, via)
		status, answered := errors.AsType[proxyStatus](err)
		if !answered && ctx.Err() == nil {
			d.noteOutcome(proxy, err)
		}
		if err == nil {
			return conn, nil
		} else if answered && status < http.StatusInternalServerError || ctx.Err() != nil {
			break // a proxy's refusal is not to be tried at another
		}
	}
	return nil, refusal.New(api.ReasonUpstream, "cannot reach %s through the proxy of upstream %q: %s", host, via.Name, Cause(err))
}

func (d *Dialer) tryProxy(ctx context.Context, patience time.Duration, target string, proxy policy.Proxy, via *policy.Upstream) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	conn, err := d.dialProxy(ctx, proxy, via)
	if err != nil {
		return nil, err
	}
	if err := connect(ctx, conn, target, via); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}

// proxyStatus is an answer to CONNECT other than success.
type proxyStatus int

func (s proxyStatus) Error() string {
	return fmt.Sprintf("it answered %d %s", int(s), http.StatusText(int(s)))
}

// dialProxy has no address guard: the operator chose the proxy.
func (d *Dialer) dialProxy(ctx context.Context, proxy policy.Proxy, via *policy.Upstream) (net.Conn, error) {
	secure, usual := proxy.Scheme == "https", "80"
	if secure {
		usual = "443"
	}
	port, err := strconv.ParseUint(cmp.Or(proxy.Port(), usual), 10, 16)
	if err != nil {
		return nil, err
	}
	addrs, _, err := d.Lookup(ctx, strings.ToLower(proxy.Hostname()), proxy.Resolvers)
	if err != nil {
		return nil, err
	}
	conn, err := race(ctx, "tcp", addrs, uint16(port))
	if err != nil {
		return nil, err
	}
	if conn = d.count(conn); !secure {
		return conn, nil
	}
	secured := tls.Client(conn, &tls.Config{ServerName: proxy.Hostname(), RootCAs: roots(via), MinVersion: tls.VersionTLS12})
	if err := secured.HandshakeContext(ctx); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return secured, nil
}

func connect(ctx context.Context, conn net.Conn, target string, via *policy.Upstream) error {
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: target}, Host: target, Header: http.Header{"User-Agent": {"Weir"}}}
	if via.ProxyAuth != nil {
		login, err := via.ProxyAuth.Read(ctx)
		if err != nil {
			return errors.New("its proxy_auth cannot be read")
		}
		request.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString(login))
	}

	stop := context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Unix(1, 0)) })
	defer stop()
	if err := request.Write(conn); err != nil {
		return err
	}
	// Byte by byte, since a server that speaks first may be right behind the reply.
	reply, err := http.ReadResponse(bufio.NewReader(io.LimitReader(trickle{conn}, maxProxyReply)), request)
	switch {
	case !stop():
		return ctx.Err()
	case err != nil: // its text would quote the proxy, which has seen the password
		return errors.New("it did not answer in HTTP")
	case reply.StatusCode/100 != 2:
		return proxyStatus(reply.StatusCode)
	}
	return nil
}

type trickle struct{ io.Reader }

func (t trickle) Read(p []byte) (int, error) { return t.Reader.Read(p[:min(len(p), 1)]) }
