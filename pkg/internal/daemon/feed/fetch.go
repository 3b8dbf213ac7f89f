package feed

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/gateway/dial"
	"github.com/weirproject/weir/pkg/internal/policy"
	"github.com/weirproject/weir/pkg/internal/policy/hostlist"
)

const (
	// FetchTimeout bounds one fetch, with its body.
	FetchTimeout = 2 * time.Minute
	maxRedirects = 5
)

// validators let a server say that a list is as it was.
type validators struct{ etag, modified string }

var everyNetwork = []netip.Prefix{netip.MustParsePrefix("0.0.0.0/0"), netip.MustParsePrefix("::/0")}

// fetch returns old if the server says that nothing has changed. Its errors leave out the URL, which may hold a key.
func (k *Keeper) fetch(ctx context.Context, rules *policy.Rules, l *policy.List, old *hostlist.Set, v *validators) (*hostlist.Set, error) {
	ctx, cancel := context.WithTimeout(ctx, FetchTimeout)
	defer cancel()
	client, err := k.client(rules, l.URL)
	if err != nil {
		return nil, err
	}
	req := (&http.Request{Method: http.MethodGet, URL: l.URL, Header: http.Header{"User-Agent": {"Weir"}}}).WithContext(ctx)
	for name, value := range map[string]string{"If-None-Match": v.etag, "If-Modified-Since": v.modified} {
		if value != "" && (name == "If-None-Match" || v.etag == "") {
			req.Header.Set(name, value)
		}
	}
	if l.Authorization != nil {
		value, err := l.Authorization.Read(ctx)
		if err != nil {
			return nil, fmt.Errorf("its authorization: %w", err)
		}
		req.Header.Set("Authorization", string(value))
	}
	resp, err := client.Do(req)
	if failed, ok := errors.AsType[*url.Error](err); ok {
		why := dial.Cause(failed.Err)
		if refused := refusal.As(err); refused != nil {
			why = refused.Detail
		}
		return nil, fmt.Errorf("cannot fetch it from %s: %s", l.URL.Host, why)
	}
	defer resp.Body.Close()
	switch {
	case resp.StatusCode == http.StatusNotModified && old != nil:
		return old, nil
	case resp.StatusCode != http.StatusOK:
		return nil, fmt.Errorf("%s answered %d %s", l.URL.Host, resp.StatusCode, http.StatusText(resp.StatusCode))
	}
	set, err := hostlist.Read(resp.Body, resp.ContentLength)
	if err != nil {
		return nil, fmt.Errorf("cannot fetch it from %s: %s", l.URL.Host, dial.Cause(err))
	}
	*v = validators{etag: resp.Header.Get("Etag")}
	// A list that changes again within the second would keep its time.
	if modified, err := http.ParseTime(resp.Header.Get("Last-Modified")); err == nil && time.Since(modified) > time.Minute {
		v.modified = resp.Header.Get("Last-Modified")
	}
	return set, nil
}

// client goes by the rules' upstream blocks. The host that the operator named may have
// any address, and one that it redirects to only those that a sandbox's request might.
func (k *Keeper) client(rules *policy.Rules, named *url.URL) (*http.Client, error) {
	dialer, err := dial.New(k.cfg.Resolvers, dial.ReadSystem())
	if err != nil {
		return nil, err
	}
	plain := func(ctx context.Context, _, address string) (net.Conn, error) {
		host, portText, _ := net.SplitHostPort(strings.ToLower(address)) // the transport has joined it
		port, _ := strconv.ParseUint(portText, 10, 16)
		via := *cmp.Or(rules.Upstream(host), &policy.Upstream{})
		if strings.EqualFold(host, named.Hostname()) {
			via.Networks = everyNetwork
		}
		return dialer.Dial(ctx, "tcp", host, uint16(port), &via)
	}
	secure := func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := plain(ctx, network, address)
		if err != nil {
			return nil, err
		}
		host, _, _ := net.SplitHostPort(strings.ToLower(address))
		return tls.Client(conn, dial.TLSConfig(host, rules.Upstream(host))), nil
	}
	return &http.Client{
		Transport: &http.Transport{DialContext: plain, DialTLSContext: secure, DisableKeepAlives: true},
		CheckRedirect: func(next *http.Request, earlier []*http.Request) error {
			if next.Header.Del("Referer"); len(earlier) > maxRedirects {
				return errors.New("it redirects too often")
			} else if named.Scheme == "https" && next.URL.Scheme != "https" {
				return errors.New("it redirects to plain HTTP")
			}
			return nil
		},
	}, nil
}
