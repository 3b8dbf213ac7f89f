package export

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"html"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/weirproject/weir/pkg/internal/base/hclfile"
	"github.com/weirproject/weir/pkg/internal/base/printable"
	"github.com/weirproject/weir/pkg/internal/secrets/source"
)

// endpoint is a collector that takes JSON over HTTP.
type endpoint struct {
	url       string
	header    string // carries the token, after prefix
	prefix    string
	token     *source.Ref
	more      http.Header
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

// answer is a collector's refusal of a request.
type answer struct {
	status int
	body   []byte
	// words are the collector's own, made fit for a log.
	words string
	// wait is how long it has asked to be left alone.
	wait time.Duration
}

func (a *answer) Error() string {
	return strings.TrimSuffix(fmt.Sprintf("the collector answered %d %s: %s", a.status, http.StatusText(a.status), a.words), ": ")
}

const (
	maxWords = 300
	// maxWait bounds what a Retry-After can ask for.
	maxWait = 5 * time.Minute
)

// post returns the start of a success's body, or an *answer.
func (e *endpoint) post(ctx context.Context, url string, body []byte) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", "application/json")
	maps.Copy(req.Header, e.more)
	proof, err := e.authorization(ctx)
	if err != nil {
		return nil, err
	} else if proof != "" {
		req.Header.Set(e.header, proof)
	}
	resp, err := e.transport.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	reply, _ := io.ReadAll(io.LimitReader(resp.Body, 64<<10))
	if resp.StatusCode/100 == 2 {
		return reply, nil
	}
	a := &answer{status: resp.StatusCode, body: reply, words: wordsOf(reply, strings.TrimPrefix(proof, e.prefix))}
	if seconds, err := strconv.ParseUint(resp.Header.Get("Retry-After"), 10, 16); err == nil {
		a.wait = min(time.Duration(seconds)*time.Second, maxWait)
	} else if at, err := http.ParseTime(resp.Header.Get("Retry-After")); err == nil {
		a.wait = min(time.Until(at), maxWait)
	}
	return nil, a
}

// wordsOf finds the message in a reply, and takes out the token, which it may echo.
func wordsOf(reply []byte, token string) string {
	var message struct{ Text, Message string }
	_ = json.Unmarshal(reply, &message) // or else all of it is the message
	text := cmp.Or(message.Text, message.Message, string(reply))
	for _, form := range []string{token, url.QueryEscape(token), html.EscapeString(token), strings.ReplaceAll(token, "/", `\/`)} {
		if form != "" {
			text = strings.ReplaceAll(text, form, "[token]")
		}
	}
	return printable.Text(strings.Join(strings.Fields(text), " "), maxWords)
}

// blame turns the answers with some statuses into a *rejection, as ones that a record may be the cause of.
func blame(err error, statuses ...int) error {
	if a, ok := errors.AsType[*answer](err); ok && slices.Contains(statuses, a.status) {
		return &rejection{why: a.Error(), answer: a}
	}
	return err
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

func (e *endpoint) close() { e.transport.CloseIdleConnections() }
