package httpproxy

import (
	"io"
	"net"
	"net/http"
	"net/textproto"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/match"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/wire/http1"
	"github.com/weirproject/weir/pkg/internal/wire/request"
)

// read puts a request of either version into the one form that is both judged
// and sent, and describes it in ev.
func (x *exchange) read(req *http.Request, body io.Reader, ev *api.Event) *refusal.Error {
	r, c := &x.request, x.conn
	*r = request.Request{
		Method: req.Method, TLS: c.secure, Port: ev.DstPort, Authority: req.Host, Header: req.Header, Trailer: req.Trailer,
	}
	target := req.RequestURI
	if req.ProtoMajor == 1 && req.URL != nil && req.URL.Scheme != "" && req.URL.Host != "" {
		// The form that is meant for a proxy. Its host is in req.Host.
		_, target, _ = strings.Cut(target, "://")
		if target = target[strings.IndexAny(target+"/", "/?"):]; !strings.HasPrefix(target, "/") {
			target = "/" + target
		}
	}
	var marked bool
	r.Path, r.Query, marked = strings.Cut(target, "?")
	x.bareQuery = marked && r.Query == ""
	ev.Kind, ev.Method, ev.Path = api.KindHTTP, r.Method, r.Path

	switch {
	case !httpguts.ValidHeaderFieldName(r.Method):
		return refusal.New(api.ReasonProtocol, "the method is not a token")
	case r.Method == http.MethodConnect:
		return refusal.New(api.ReasonProtocol, "CONNECT is not carried; Weir needs no proxy settings, so connect to the host itself")
	case !strings.HasPrefix(target, "/") && (target != "*" || r.Method != http.MethodOptions):
		return refusal.New(api.ReasonProtocol, "the request's target is not a path")
	case strings.ContainsAny(target, " #"):
		return refusal.New(api.ReasonAmbiguous, "the request's target holds a space or a #, which servers read in different ways; percent-encode it")
	}
	if refused := x.name(ev); refused != nil {
		return refused
	}
	if refused := checkHeader(r.Header, req.ContentLength); refused != nil {
		return refused
	}

	websocket := req.ProtoMajor == 1 && r.Method == http.MethodGet && req.ContentLength == 0 &&
		httpguts.HeaderValuesContainsToken(r.Header["Connection"], "upgrade") && httpguts.HeaderValuesContainsToken(r.Header["Upgrade"], "websocket")
	var upgrade []string
	if x.unread = unreadUpgrade(req); x.unread != "" {
		upgrade, ev.Args = r.Header["Upgrade"], []string{x.unread}
	}
	trailers := httpguts.HeaderValuesContainsToken(r.Header["Te"], "trailers")
	if dropHopByHop(r.Header); trailers {
		r.Header["Te"] = []string{"trailers"}
	}
	if websocket {
		// Compressed messages would have to be inflated to be read, at no gain on this leg.
		delete(r.Header, "Sec-Websocket-Extensions")
		upgrade = []string{"websocket"}
	}
	if upgrade != nil {
		r.Header["Upgrade"] = upgrade
	}
	x.call.HTTP2, x.call.Upgrade, x.call.Announced = req.ProtoMajor == 2, upgrade != nil, http1.Announced(r.Trailer)
	if refused := checkTrailer(r.Trailer); refused != nil {
		return refused
	}
	if len(r.Trailer) > 0 {
		// Announced names leave with the head, so they are scanned with it.
		r.Header["Trailer"] = x.call.Announced
	}
	x.body = inbound{Reader: body, unsized: req.ContentLength < 0}
	r.Body = request.Stream(&x.body, req.ContentLength)
	return nil
}

// name settles which host the request is for. Over TLS that is the one whose
// certificate the client was given, and Host has to agree.
func (x *exchange) name(ev *api.Event) *refusal.Error {
	r, c := &x.request, x.conn
	if other := r.Header["Host"]; other != nil {
		if delete(r.Header, "Host"); len(other) != 1 || !strings.EqualFold(other[0], r.Authority) {
			return refusal.New(api.ReasonHostMismatch, "the request names one host in :authority and another in Host")
		}
	}
	if r.Authority == "" {
		r.Authority = c.host()
	}
	if r.Host = c.event.DstHost; r.Authority != r.Host {
		name, port := r.Authority, ""
		if strings.Contains(name, ":") {
			name, port, _ = net.SplitHostPort(name)
		}
		var err error
		if r.Host, err = match.NormalHost(name); err != nil || !httpguts.ValidHostHeader(r.Authority) {
			return refusal.New(api.ReasonProtocol, "the Host header is not a host name")
		}
		if port != "" && port != strconv.Itoa(int(r.Port)) {
			return refusal.New(api.ReasonHostMismatch, "the Host header names another port than the connection's, which is %d", r.Port)
		}
	}
	if c.secure && r.Host != c.host() {
		return refusal.New(api.ReasonHostMismatch, "the Host header names another host than the TLS handshake did; open a connection for that host")
	}
	ev.DstHost = r.Host
	return nil
}

func checkHeader(header http.Header, length int64) *refusal.Error {
	for name, values := range header {
		switch {
		case !httpguts.ValidHeaderFieldName(name):
			return refusal.New(api.ReasonAmbiguous, "a header's name holds a space, or another character that it may not")
		case strings.EqualFold(name, "Content_Length"), strings.EqualFold(name, "Transfer_Encoding"):
			return refusal.New(api.ReasonAmbiguous, "some servers would take the header %s for the request's framing", name)
		}
		for i, value := range values {
			values[i] = textproto.TrimString(value)
		}
	}
	if declared := header["Content-Length"]; declared != nil {
		if n, err := strconv.ParseUint(declared[0], 10, 63); err != nil || len(declared) > 1 || int64(n) != length {
			return refusal.New(api.ReasonAmbiguous, "Content-Length is not the length of the body")
		}
	}
	return nil
}

// checkTrailer refuses what a server might read as a header that was never judged.
func checkTrailer(trailer http.Header) *refusal.Error {
	for name := range trailer {
		if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidTrailerHeader(name) {
			return refusal.New(api.ReasonAmbiguous, "a trailer has a name that belongs only among the headers")
		}
	}
	return nil
}

// dropHopByHop removes the headers that are about one connection (RFC 9110, 7.6.1).
func dropHopByHop(header http.Header) {
	for _, list := range header["Connection"] {
		for name := range strings.SplitSeq(list, ",") {
			if name = textproto.TrimString(name); !strings.EqualFold(name, "keep-alive") && !strings.EqualFold(name, "Content-Length") {
				header.Del(name)
			}
		}
	}
	for _, name := range []string{"Connection", "Keep-Alive", "Proxy-Connection", "Te", "Trailer", "Transfer-Encoding", "Upgrade"} {
		delete(header, name)
	}
}
