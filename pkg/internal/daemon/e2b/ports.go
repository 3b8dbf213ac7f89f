package e2b

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httputil"

	"github.com/hashicorp/go-hclog"

	"github.com/weirproject/weir/pkg/api"
)

// maxReplyHeader bounds the head of a guest's reply.
const maxReplyHeader = 256 << 10

// forward passes a request to a server in the guest, on a connection of its own. The guest sees no access token.
func (s *server) forward(w http.ResponseWriter, r *http.Request, g *guest, port uint16) {
	proxy := &httputil.ReverseProxy{
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.URL.Scheme, p.Out.URL.Host, p.Out.URL.RawQuery = "http", "guest", p.In.URL.RawQuery
			p.SetXForwarded()
			p.Out.Header.Del("X-Forwarded-For") // the client's address is none of the guest's business
			p.Out.Header.Del(string(usePorts))
			if s.unseal(r, g.id, useAll) != "" { // or the header is the server's own
				p.Out.Header.Del(string(useAll))
			}
		},
		Transport: &http.Transport{
			DialContext:       func(ctx context.Context, _, _ string) (net.Conn, error) { return g.Forward(ctx, g.id, port) },
			DisableKeepAlives: true, DisableCompression: true, MaxResponseHeaderBytes: maxReplyHeader,
		},
		FlushInterval: -1,
		ErrorLog:      s.log.StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Trace}),
		ErrorHandler: func(w http.ResponseWriter, r *http.Request, err error) {
			err = g.explain(r.Context(), err)
			if known, ok := errors.AsType[*api.Error](err); !ok {
				err = failure(http.StatusBadGateway, "the server on port %d gave no answer: %.200v", port, err)
			} else if known.Status == http.StatusConflict {
				err = failure(http.StatusBadGateway, "the sandbox is running, but the port is not open: %v", err)
			}
			refuse(w, r, err)
		},
	}
	_ = s.streams.with(r.Context(), g.id, func(ctx context.Context) error { // it fails only if the client has left
		proxy.ServeHTTP(w, r.WithContext(ctx))
		return nil
	})
}
