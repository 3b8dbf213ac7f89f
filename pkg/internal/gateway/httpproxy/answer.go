package httpproxy

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/flowid"
	"github.com/weirproject/weir/pkg/internal/base/memory"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/gateway/enforce"
	"github.com/weirproject/weir/pkg/internal/wire/k8s"
	"github.com/weirproject/weir/pkg/internal/wire/llm"
	"github.com/weirproject/weir/pkg/internal/wire/mcp"
	"github.com/weirproject/weir/pkg/internal/wire/request"
)

// answer is a refusal in the client's own protocol.
type answer struct {
	refused *refusal.Error
	problem problem
	status  int
	// phrase replaces the status's usual name.
	phrase string
	header http.Header
	body   []byte
	// bodiless says that the request was a HEAD.
	bodiless bool
	// trailer ends a gRPC stream that has begun.
	trailer http.Header
	// gitResult is the media type that git awaits, and pushed is what the rules read of its request.
	gitResult string
	pushed    []byte
	lease     *memory.Lease
}

const problemType = "application/problem+json"

// problem is api.Problem with the members in which clients look for an error.
type problem struct {
	api.Problem
	// Message is one printable line with the detail, the reason and the flow's id.
	Message string `json:"message"`
	Error   any    `json:"error,omitempty"`
	AWSType string `json:"__type,omitempty"`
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

func wordingOf(reason api.Reason) wording { return cmp.Or(wordings[reason], denied) }

// final reports whether trying again soon is of no use.
func final(reason api.Reason) bool { return reason != api.ReasonLimit && reason != api.ReasonUpstream }

func newProblem(refused *refusal.Error, id string) problem {
	status := wordingOf(refused.Reason).status
	return problem{
		Problem: api.Problem{
			Type: "about:blank", Title: http.StatusText(status), Status: status,
			Detail: "Weir: " + refused.Detail, Reason: refused.Reason, Rule: refused.Rule, ID: id,
		},
		Message: refused.Line(id),
	}
}

// newAnswer returns the problem as JSON, with the status of its reason. A client that
// would not show that, and says who it is, gets what it does show.
func newAnswer(refused *refusal.Error, id string, r *request.Request) *answer {
	words := wordingOf(refused.Reason)
	a := &answer{refused: refused, problem: newProblem(refused, id), status: words.status, bodiless: r.Method == http.MethodHead}
	a.header = http.Header{
		"Proxy-Status": {fmt.Sprintf("weir; error=%s; details=%q", words.proxyError, refused.Reason)},
		"Weir-Flow":    {id}, "Cache-Control": {"no-store"}, "X-Content-Type-Options": {"nosniff"},
	}
	if final(refused.Reason) {
		a.header.Set("X-Should-Retry", "false")
	}
	agent, asked := r.Header.Get("User-Agent"), r.Header.Get("Content-Type")
	rpcErrors, isRPC := mcp.Refusal(r, a.problem.Problem)
	switch endpoint := llm.Recognize(r.Method, r.Path); {
	case asked == "application/grpc" || strings.HasPrefix(asked, "application/grpc+"):
		a.trailer = http.Header{"Grpc-Status": {words.grpc}, "Grpc-Message": {url.PathEscape(a.problem.Message)}}
		maps.Copy(a.header, a.trailer)
		a.set(asked, nil)
	case isRPC:
		a.status = http.StatusOK
		a.set("application/json", rpcErrors)
	case fromGit(r.Header):
		a.forGit(r)
	case strings.HasPrefix(agent, "git-lfs/"):
		a.setProblem("application/vnd.git-lfs+json")
	case k8s.FromClient(agent):
		a.set("application/json", k8s.Status(a.status, a.problem.Message))
	case strings.HasPrefix(agent, "pip/"):
		a.forPip(r)
	case strings.HasPrefix(agent, "npm/"):
		a.problem.Error = a.problem.Message
		a.setProblem(problemType)
	case fromAWSSDK(r):
		a.forAWS(r)
	case endpoint.API != llm.None:
		a.forModel(r, endpoint)
	default:
		a.setProblem(problemType)
	}
	return a
}

// forPip uses the only two parts of a reply that pip prints: the status line of a failed
// download, and the type of an index page that it skips. It ignores an index's errors.
func (a *answer) forPip(r *request.Request) {
	line := strings.Map(func(c rune) rune {
		switch {
		case c == '"':
			return '\''
		case c == '\\' || c > unicode.MaxASCII:
			return '?'
		}
		return c
	}, a.problem.Message)
	if strings.Contains(r.Header.Get("Accept"), "text/html") {
		a.status = http.StatusOK
		a.setProblem(problemType + `; refused="` + line + `"`)
		return
	}
	a.phrase = line
	a.setProblem(problemType)
}

func (a *answer) setProblem(contentType string) {
	body, _ := json.Marshal(a.problem)
	a.set(contentType, append(body, '\n'))
}

func (a *answer) set(contentType string, body []byte) {
	a.header.Set("Content-Type", contentType)
	a.header.Set("Content-Length", strconv.Itoa(len(body)))
	if !a.bodiless {
		a.body = body
	}
}

func (a *answer) send(sb *enforce.Sandbox, c client) {
	time.Sleep(sb.Backoff(a.refused))
	if a.gitResult != "" {
		a.reportToGit(c)
	}
	c.begin(&http.Response{
		StatusCode: a.status, Status: fmt.Sprint(a.status, " ", cmp.Or(a.phrase, http.StatusText(a.status))),
		Header: a.header, ContentLength: int64(len(a.body)),
	}, nil)
	c.write(a.body)
	_ = c.end(nil)
}

// reject logs and answers a request that cannot be put to the rules.
func (c *conn) reject(client client, req *http.Request, ev api.Event, refused *refusal.Error) {
	c.served.Store(true)
	ev.ID, ev.Kind = flowid.New(), api.KindHTTP
	r := &request.Request{Method: req.Method, Header: req.Header, Body: request.Bytes(nil)}
	r.Path, r.Query, _ = strings.Cut(req.RequestURI, "?")
	a := newAnswer(refused, ev.ID, r)
	ev.Status = a.status
	c.sandbox.Refuse(ev, refused)
	a.send(c.sandbox, client)
}
