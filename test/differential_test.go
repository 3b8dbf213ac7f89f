package test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/weirproject/weir/test/internal/lab"
)

// generated makes the parts of one exchange from its number.
type generated struct{ *rand.Rand }

func generate(number int, side uint64) generated {
	return generated{rand.New(rand.NewPCG(uint64(number), side))}
}

func pick[T any](g generated, choices ...T) T { return choices[g.IntN(len(choices))] }

func (g generated) header(names ...string) http.Header {
	h := http.Header{}
	for range g.IntN(6) {
		h.Add(pick(g, names...), pick(g, "", "no-cache", "a, b", `"quoted; text"`, "caf\xc3\xa9", "x=1; y=2", strings.Repeat("long ", 900)+"end"))
	}
	return h
}

func (g generated) body() []byte {
	body := make([]byte, pick(g, 0, 1, 100, 4096, 16<<10, 70_000, 200_000, pick(g, 5, 1<<20, 1<<20+1)))
	text := g.IntN(2) == 0
	for i := range body {
		if body[i] = byte(g.Uint32()); text {
			body[i] = "ab cd\r\n{}\"%"[body[i]%11]
		}
	}
	return body
}

func (g generated) request(base string, number int) *http.Request {
	u, _ := url.Parse(base)
	u.Opaque = "/"
	for range g.IntN(4) {
		u.Opaque += pick(g, "a/", "%2F", "%c3%a9", "b//", "../", ";x=1", "~!$&'()*+,=:@", "%41", "{|}")
	}
	u.RawQuery, u.ForceQuery = pick(g, "", "", "a=1&a=2", "b=%zz", "c=d;e", "?", "q=a+b%20c"), g.IntN(4) == 0
	req := &http.Request{
		Method: pick(g, "GET", "GET", "HEAD", "POST", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "PROPFIND"), URL: u,
		Header: g.header("Accept", "X-One", "X_two", "If-None-Match", "X-Forwarded-For", "Via", "Cache-Control"),
	}
	req.Header.Set("Case", strconv.Itoa(number))
	req.Header["User-Agent"] = pick(g, nil, []string{"agent/1"})
	if g.IntN(3) == 0 {
		req.Header.Set("Accept-Encoding", pick(g, "gzip", "gzip, deflate, br", "identity"))
	}
	if body := g.body(); req.Method[0] == 'P' && len(body) > 0 {
		req.Body, req.ContentLength = io.NopCloser(bytes.NewReader(body)), pick(g, int64(len(body)), -1)
		if req.ContentLength < 0 && g.IntN(2) == 0 {
			req.Trailer = http.Header{"X-Sum": {"sum"}}
		}
	}
	return req
}

func (g generated) reply(w http.ResponseWriter, r *http.Request) {
	if g.IntN(8) == 0 {
		w.Header().Set("Link", "</early.css>; rel=preload")
		w.WriteHeader(http.StatusEarlyHints)
	}
	w.Header()["Date"], w.Header()["Content-Type"] = pick(g, nil, []string{"Sun, 09 Sep 2001 01:46:40 GMT"}), pick(g, nil, []string{"text/plain"})
	for name, values := range g.header("Set-Cookie", "Etag", "X-One", "Alt-Svc", "Location", "Vary", "Www-Authenticate") {
		w.Header()[name] = values
	}
	status, body := pick(g, 200, 200, 200, 201, 204, 301, 304, 401, 404, 418, 500, 503), g.body()
	if status == 204 || status == 304 {
		w.WriteHeader(status)
		return
	}
	if g.IntN(4) == 0 {
		w.Header().Set("Content-Encoding", "gzip")
		body = []byte(inCoding("gzip", string(body)))
		w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	} else if g.IntN(2) == 0 {
		w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	} else if g.IntN(2) == 0 && r.Method != "HEAD" {
		w.Header().Set("Trailer", "X-Done")
		defer w.Header().Set("X-Done", "yes")
	}
	w.WriteHeader(status)
	for _ = http.NewResponseController(w).Flush(); len(body) > 0; _ = http.NewResponseController(w).Flush() {
		n := 1 + g.IntN(len(body))
		_, _ = w.Write(body[:n])
		body = body[n:]
	}
}

// observed is one message as its receiver saw it.
type observed struct {
	Line, Body      string
	Header, Trailer http.Header
	Interim         []string
}

func observe(line string, header http.Header, body io.Reader, trailer *http.Header) observed {
	all, err := io.ReadAll(body)
	header = header.Clone()
	// The documented rewrite: what is about one connection, and the length of nothing.
	if header.Del("Connection"); header.Get("Content-Length") == "0" {
		header.Del("Content-Length")
	}
	o := observed{Line: line, Header: header, Body: fmt.Sprintf("%d bytes, %x, %v", len(all), sha256.Sum256(all), err)}
	if len(*trailer) > 0 {
		o.Trailer = *trailer
	}
	return o
}

func TestAnExchangeMeansTheSameThroughWeir(t *testing.T) {
	l, s := inspectionLab(t, "") // with a secret to scrub for
	t.Parallel()
	var arrived sync.Map
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		number, _ := strconv.Atoi(r.Header.Get("Case"))
		arrived.Store(number, observe(r.Method+" "+r.Host+r.RequestURI, r.Header, r.Body, &r.Trailer))
		generate(number, 2).reply(w, r)
	})
	old, both := l.Origin("paste.example.com", handler, lab.HTTP1), l.Origin("api.example.com", handler)

	exchange := func(t *testing.T, via http.RoundTripper, base string, number int) [2]observed {
		var interim []string
		ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{Got1xxResponse: func(status int, h textproto.MIMEHeader) error {
			interim = append(interim, fmt.Sprint(status, h))
			return nil
		}})
		resp, err := via.RoundTrip(generate(number, 1).request(base, number).WithContext(ctx))
		if err != nil {
			t.Fatalf("case %d: %v", number, err)
		}
		defer resp.Body.Close()
		reply := observe(resp.Status, resp.Header, resp.Body, &resp.Trailer)
		reply.Interim = interim
		request, _ := arrived.LoadAndDelete(number)
		if request == nil {
			t.Fatalf("case %d did not arrive: %+v", number, reply)
		}
		return [2]observed{request.(observed), reply}
	}

	number := 0
	eachHTTPVersion(t, s, func(t *testing.T, client *http.Client) {
		for base, origin := range map[string]*lab.Origin{"https://" + old.Name: old, "https://" + both.Name: both} {
			direct := &http.Transport{
				DisableCompression: true, TLSClientConfig: &tls.Config{RootCAs: l.CA.Pool}, ForceAttemptHTTP2: origin == both && strings.HasSuffix(t.Name(), "2"),
				DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
					return l.Host.Dial(ctx, network, origin.Address.String()+":443")
				},
			}
			defer direct.CloseIdleConnections()
			for n := range 150 {
				if diff := cmp.Diff(exchange(t, direct, base, number+n), exchange(t, client.Transport, base, number+n)); diff != "" {
					t.Fatalf("case %d at %s (-direct +through Weir):\n%.3000s", number+n, base, diff)
				}
			}
		}
		number += 150
	})
}
