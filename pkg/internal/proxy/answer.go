package proxy

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/flowlog"
	"github.com/weirproject/weir/pkg/internal/mcp"
	"github.com/weirproject/weir/pkg/internal/refusal"
	"github.com/weirproject/weir/pkg/internal/request"
	"github.com/weirproject/weir/pkg/internal/tenant"
)

// answer is a refusal in the client's own protocol.
type answer struct {
	refused *refusal.Error
	status  int
	header  http.Header
	body    []byte
	// trailer ends a gRPC stream that has begun.
	trailer http.Header
}

// wording is how a reason reads in HTTP, in RFC 9209 and in gRPC.
type wording struct {
	status     int
	proxyError string
	grpc       string
}

var (
	denied   = wording{http.StatusForbidden, "http_request_denied", "7"}
	wordings = map[api.Reason]wording{
		api.ReasonBudget:         {http.StatusTooManyRequests, "http_request_denied", "8"},
		api.ReasonLimit:          {http.StatusTooManyRequests, "connection_limit_reached", "8"},
		api.ReasonPrivateAddress: {http.StatusForbidden, "destination_ip_prohibited", "7"},
		api.ReasonProtocol:       {http.StatusBadRequest, "http_request_error", "13"},
		api.ReasonUpstream:       {http.StatusBadGateway, "destination_unavailable", "14"},
	}
)

func newAnswer(refused *refusal.Error, id string, r *request.Request) *answer {
	words, special := wordings[refused.Reason]
	if !special {
		words = denied
	}
	problem := api.Problem{
		Type: "about:blank", Title: http.StatusText(words.status), Status: words.status,
		Detail: "Weir: " + refused.Detail, Reason: refused.Reason, Rule: refused.Rule, ID: id,
	}
	a := &answer{refused: refused, status: words.status, header: http.Header{
		"Proxy-Status":  {fmt.Sprintf("weir; error=%s; details=%q", words.proxyError, refused.Reason)},
		"Cache-Control": {"no-store"}, "X-Content-Type-Options": {"nosniff"},
	}}
	kind, rpc := "application/problem+json", false
	if asked := r.Header.Get("Content-Type"); asked == "application/grpc" || strings.HasPrefix(asked, "application/grpc+") {
		message := fmt.Sprintf("%s (%s, flow %s)", problem.Detail, refused.Reason, id)
		a.trailer = http.Header{"Grpc-Status": {words.grpc}, "Grpc-Message": {url.PathEscape(message)}}
		a.header["Grpc-Status"], a.header["Grpc-Message"] = a.trailer["Grpc-Status"], a.trailer["Grpc-Message"]
		kind = asked
	} else if a.body, rpc = mcp.Refusal(r, problem); rpc {
		a.status, kind = http.StatusOK, "application/json"
	} else {
		a.body, _ = json.Marshal(problem)
		a.body = append(a.body, '\n')
	}
	a.header.Set("Content-Type", kind)
	if a.header.Set("Content-Length", strconv.Itoa(len(a.body))); r.Method == http.MethodHead {
		a.body = nil
	}
	return a
}

func (a *answer) send(t *tenant.Tenant, c client) {
	time.Sleep(t.Backoff(a.refused))
	c.begin(&http.Response{
		StatusCode: a.status, Status: fmt.Sprint(a.status, " ", http.StatusText(a.status)), Header: a.header, ContentLength: int64(len(a.body)),
	}, nil)
	c.write(a.body)
	_ = c.end(nil)
}

// reject logs and answers a request that cannot be put to the rules.
func (c *conn) reject(client client, req *http.Request, ev api.Event, refused *refusal.Error) {
	c.served.Store(true)
	ev.ID, ev.Kind = flowlog.NewID(), api.KindHTTP
	a := newAnswer(refused, ev.ID, &request.Request{Method: req.Method, Header: req.Header, Body: request.Bytes(nil)})
	refused.Describe(&ev)
	ev.Status = a.status
	c.tenant.Log(&ev)
	a.send(c.tenant, client)
}
