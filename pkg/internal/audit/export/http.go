package export

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/weirproject/weir/pkg/internal/base/hclfile"
	"github.com/weirproject/weir/pkg/internal/secrets/source"
)

// endpoint is a collector that takes JSON over HTTP.
type endpoint struct {
	url       string
	header    string // carries the token, after prefix
	prefix    string
	token     *source.Ref
	transport *http.Transport
}

// decodeEndpoint adds path to a URL that has none.
func decodeEndpoint(r *hclfile.Reader, path, scheme string) *endpoint {
	e := &endpoint{header: "Authorization", prefix: scheme + " "}
	e.transport = &http.Transport{TLSClientConfig: decodeTLS(r), Proxy: http.ProxyFromEnvironment, ForceAttemptHTTP2: true}
	if r.Has("token") {
		e.token = source.Attr(r, "token")
	}
	if !r.Require("url") {
		return e
	}
	u, err := url.Parse(r.String("url"))
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || u.User != nil {
		r.Conceal("url")
		r.Errorf("url", "url must start with https:// or http://, and hold no password")
		return e
	}
	if u.Path == "" || u.Path == "/" {
		u.Path = path
	}
	e.url = u.String()
	return e
}

// post returns the start of a success's body. A reply's text is never part of
// an error, since it may echo the token.
func (e *endpoint) post(ctx context.Context, body []byte) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, e.url, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", "application/json")
	if value, err := e.authorization(ctx); err != nil {
		return nil, err
	} else if value != "" {
		req.Header.Set(e.header, value)
	}
	resp, err := e.transport.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	reply, _ := io.ReadAll(io.LimitReader(resp.Body, 64<<10))
	why := fmt.Sprintf("the collector answered %d %s", resp.StatusCode, http.StatusText(resp.StatusCode))
	switch resp.StatusCode {
	case http.StatusOK, http.StatusCreated, http.StatusAccepted, http.StatusNoContent:
		return reply, nil
	case http.StatusBadRequest, http.StatusRequestEntityTooLarge, http.StatusUnsupportedMediaType, http.StatusUnprocessableEntity:
		return nil, &rejection{why: why}
	}
	// A wrong token or URL is no fault of the records, which wait for it to be put right.
	return nil, errors.New(why)
}

func (e *endpoint) authorization(ctx context.Context) (string, error) {
	if e.token == nil {
		return "", nil
	}
	token, err := e.token.Read(ctx)
	if err == nil && strings.ContainsAny(string(token), "\r\n\x00") {
		err = errors.New("the token has more than one line")
	}
	return e.prefix + string(token), err
}

// probe takes any answer for a sign of life.
func (e *endpoint) probe(ctx context.Context) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodHead, e.url, nil)
	if err != nil {
		return err
	}
	resp, err := e.transport.RoundTrip(req)
	if err != nil {
		return err
	}
	return resp.Body.Close()
}

func (e *endpoint) close() { e.transport.CloseIdleConnections() }
