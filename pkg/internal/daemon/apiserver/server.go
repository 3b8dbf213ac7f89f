// Package apiserver serves the control API: it says who is asking, checks that
// they may, and calls the node. Each file adds its own routes. It must not know
// how traffic is judged or how a guest is run.
package apiserver

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"reflect"
	"runtime/debug"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/daemon/gateways"
	"github.com/weirproject/weir/pkg/internal/daemon/node"
	"github.com/weirproject/weir/pkg/internal/daemon/token"
)

const (
	maxHeader = 32 << 10
	// readTimeout bounds the arrival of a request's head, and of a JSON body.
	readTimeout  = 30 * time.Second
	idleTimeout  = 2 * time.Minute
	closeTimeout = 3 * time.Second
	// byteOrderMark begins a file that some editors have saved.
	byteOrderMark = "\uFEFF"
)

// route is one operation. The OpenAPI description is made from these.
type route struct {
	method, path string
	// name is the operation's id, and also the name of its method in pkg/client.
	name, summary string
	// details goes on where the summary ends.
	details string
	// roles may use the route, besides admin.
	roles []api.Role
	// scope opens the route to developers.
	scope *scope
	// open routes need no token. Those for monitoring are also served, to
	// anyone, on the address for metrics.
	open, monitoring bool
	// query and headers describe the query parameters and the request's headers, by name.
	query, headers map[string]string
	// in and out are the types of the JSON bodies. inMedia and outMedia name
	// the media types of bodies that are not one JSON document.
	in, out           reflect.Type
	inMedia, outMedia string
	status            int
	// otherOut has the reply's other media types, each with the type of its JSON, if any.
	otherOut map[string]reflect.Type
	// frames are those of an upgraded connection.
	frames []frameUse
	// slow routes take as long as a guest or a client likes. After slowAfter, a drain treats the call as a stream.
	slow bool
	// maxBody bounds the request's body, if not api.MaxControlBody.
	maxBody int64
	// serve's error is sent to the client, unless the reply has begun.
	serve func(*call) error
}

func (r route) bodyLimit() int64 { return cmp.Or(r.maxBody, api.MaxControlBody) }

var routes []route

var (
	viewers = []api.Role{api.RoleViewer}
	anyRole = []api.Role{api.RoleViewer, api.RoleApprover}
)

// none stands for a missing body.
type none struct{}

// add adds a route whose bodies are JSON or none.
func add[In, Out any](r route, handle func(*call, In) (Out, error)) {
	r.in, r.out = bodyType[In](), bodyType[Out]()
	if r.out == nil {
		r.status = http.StatusNoContent
	} else if r.status == 0 {
		r.status = http.StatusOK
	}
	r.serve = func(c *call) error {
		var in In
		if r.in != nil {
			if err := c.decode(&in, api.MaxControlBody); err != nil {
				return err
			}
		}
		out, err := handle(c, in)
		if err != nil {
			return err
		}
		if r.out == nil {
			c.WriteHeader(r.status)
			return nil
		}
		c.reply(r.status, "application/json", out)
		return nil
	}
	routes = append(routes, r)
}

func bodyType[T any]() reflect.Type {
	if t := reflect.TypeFor[T](); t != reflect.TypeFor[none]() {
		return t
	}
	return nil
}

// call is one request, and the writer of its reply.
type call struct {
	http.ResponseWriter
	r      *http.Request
	ctx    context.Context
	node   *node.Node
	server *Server
	// actor says who is asking, for the flow log.
	actor string
	role  api.Role
	// who has the actor too and, for a developer, the owner and the allowance.
	who   node.Caller
	begun bool
}

func (c *call) WriteHeader(status int) { c.begun = true; c.ResponseWriter.WriteHeader(status) }

func (c *call) Write(p []byte) (int, error) { c.begun = true; return c.ResponseWriter.Write(p) }

// Unwrap is for http.ResponseController.
func (c *call) Unwrap() http.ResponseWriter { return c.ResponseWriter }

// id is the {id} in the route's path.
func (c *call) id() string { return c.r.PathValue("id") }

// decode reads the body, which must be one JSON value with no unknown field.
// An empty body leaves v as it is.
func (c *call) decode(v any, limit int64) error {
	rc := http.NewResponseController(c)
	_ = rc.SetReadDeadline(time.Now().Add(readTimeout))
	body := bufio.NewReader(http.MaxBytesReader(c.ResponseWriter, c.r.Body, limit))
	if start, _ := body.Peek(len(byteOrderMark)); string(start) == byteOrderMark {
		_, _ = body.Discard(len(byteOrderMark))
	}
	dec := json.NewDecoder(body)
	dec.DisallowUnknownFields()
	err := dec.Decode(v)
	if err == nil {
		if _, err = dec.Token(); err == nil {
			err = errors.New("there is more after the first value")
		}
	}
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return failure(http.StatusRequestEntityTooLarge, "the request's body is past the limit of %d MiB", limit>>20)
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && wrong.Field != "" {
		return failure(http.StatusBadRequest, "cannot read the request's body: %s takes %s, and has a JSON %s", wrong.Field, jsonForm(wrong.Type), wrong.Value)
	}
	if err != io.EOF {
		return failure(http.StatusBadRequest, "cannot read the request's body: %v", err)
	}
	_ = rc.SetReadDeadline(time.Time{})
	return nil
}

func (c *call) reply(status int, media string, v any) {
	c.Header().Set("Content-Type", media)
	c.WriteHeader(status)
	_ = json.NewEncoder(c).Encode(v) // fails only if the client has left
}

func failure(status int, format string, args ...any) *api.Error {
	return &api.Error{Status: status, Detail: fmt.Sprintf(format, args...)}
}

// problem gives an error its status.
func problem(err error) *api.Error {
	p := &api.Error{Status: http.StatusInternalServerError, Detail: err.Error(), Remedy: hint.Of(err)}
	switch known, ok := errors.AsType[*api.Error](err); {
	case ok:
		p.Status, p.Code = known.Status, known.Code
	case errors.Is(err, node.ErrKeyReused):
		p.Status = http.StatusUnprocessableEntity
	case errors.Is(err, errStopping):
		p.Status = http.StatusServiceUnavailable
	case errors.Is(err, errors.ErrUnsupported):
		p.Status = http.StatusNotImplemented
	case errors.Is(err, gateways.ErrDown):
		p.Status = http.StatusServiceUnavailable
	case errors.Is(err, node.ErrNotFound):
		p.Status = http.StatusNotFound
	case errors.Is(err, node.ErrInvalid):
		p.Status = http.StatusBadRequest
	case errors.Is(err, node.ErrForbidden):
		p.Status = http.StatusForbidden
	case errors.Is(err, node.ErrQuota):
		p.Status = http.StatusTooManyRequests
	case errors.Is(err, node.ErrConflict):
		p.Status = http.StatusConflict
	}
	p.Title = http.StatusText(p.Status)
	return p
}

// Server serves one node, on any number of listeners.
type Server struct {
	tokens *token.Set
	node   *node.Node
	log    hclog.Logger
	mux    *http.ServeMux
	stop   context.CancelCauseFunc
	// serve checks a call and carries it out. In the front, which has no node, it passes the call on.
	serve func(*call, route) error
	// front is nil unless this server has started one.
	front *frontProcess
	// e2b is nil unless this server keeps an E2B process running.
	e2b *helper

	http, monitoring *http.Server
	activity         *activity
	// upgrades is nil but in `weir serve`.
	upgrades Upgrades
	// group is nil unless a group's members may use the socket.
	group *uint32
	// ownCalls counts the calls under way, by owner.
	ownCalls sync.Map
}

var errStopping = node.ErrStopping

// New returns a server that does not listen yet.
func New(n *node.Node, log hclog.Logger) *Server {
	s := newServer(log, nil)
	s.node, s.tokens, s.serve = n, n.Tokens().Set, s.admit
	return s
}

func newServer(log hclog.Logger, serve func(*call, route) error) *Server {
	ctx, stop := context.WithCancelCause(context.Background())
	s := &Server{serve: serve, log: log, mux: http.NewServeMux(), stop: stop, activity: newActivity()}
	monitoring := http.NewServeMux()
	for _, r := range routes {
		s.mux.HandleFunc(r.method+" "+r.path, s.handler(r))
		if r.monitoring {
			r.open = true
			monitoring.HandleFunc(r.method+" "+r.path, s.handler(r))
		}
	}
	s.mux.HandleFunc("/", s.handler(route{roles: anyRole, scope: unowned, serve: s.noRoute}))
	server := func(h http.Handler) *http.Server {
		return &http.Server{
			Handler:           h,
			BaseContext:       func(net.Listener) context.Context { return ctx },
			ConnContext:       withConn,
			ConnState:         s.activity.track,
			MaxHeaderBytes:    maxHeader,
			ReadHeaderTimeout: readTimeout,
			IdleTimeout:       idleTimeout,
			ErrorLog:          log.StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Debug}),
		}
	}
	s.http, s.monitoring = server(s.mux), server(monitoring)
	s.monitoring.ReadTimeout, s.monitoring.WriteTimeout = readTimeout, readTimeout
	return s
}

// Serve answers on l until Close, and then returns nil.
func (s *Server) Serve(l net.Listener) error {
	if err := s.http.Serve(l); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// Close stops listening, cancels the requests under way, and gives them a
// moment to say so.
func (s *Server) Close() {
	s.releaseE2B()
	s.stop(errStopping)
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	_ = s.monitoring.Close()
	if s.http.Shutdown(ctx) != nil {
		_ = s.http.Close()
	}
	if s.front != nil {
		s.front.close()
	}
}

func (s *Server) protect(c *call, r route) (err error) {
	defer func() {
		if p := recover(); p != nil {
			s.log.Error("a request panicked", "route", c.r.Pattern, "panic", p, "stack", string(debug.Stack()))
			err = errors.New("this is a bug in Weir, whose log has the details")
		}
	}()
	return s.serve(c, r)
}

func (s *Server) handler(operation route) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", "no-store")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		if s.activity.draining.Load() {
			w.Header().Set("Connection", "close")
		}
		c := &call{ResponseWriter: w, r: r, ctx: r.Context(), node: s.node, server: s}
		if operation.slow {
			defer time.AfterFunc(slowAfter, c.becomeStream).Stop()
		}
		err := s.protect(c, operation)
		if err == nil {
			return
		}
		p := problem(err)
		if c.begun {
			s.log.Debug("a reply broke off", "route", r.Pattern, "error", err)
			panic(http.ErrAbortHandler) // so that the client cannot take it for whole
		}
		switch p.Status {
		case http.StatusUnauthorized:
			w.Header().Set("WWW-Authenticate", "Bearer")
			w.Header().Set("Connection", "close")
			// Or the server would wait for the rest of a stranger's body.
			_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(time.Second))
		case http.StatusInternalServerError:
			s.log.Error("a request failed", "route", r.Pattern, "actor", c.actor, "error", err)
		}
		c.reply(p.Status, "application/problem+json", p)
	}
}

func (s *Server) noRoute(c *call) error {
	var allowed []string
	for _, method := range []string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodDelete} {
		if _, pattern := s.mux.Handler(&http.Request{Method: method, URL: c.r.URL}); pattern != "/" {
			allowed = append(allowed, method)
		}
	}
	if allowed != nil {
		c.Header().Set("Allow", strings.Join(allowed, ", "))
		return failure(http.StatusMethodNotAllowed, "%q does not take %s", c.r.URL.Path, c.r.Method)
	}
	return hint.With(failure(http.StatusNotFound, "there is no route %q", c.r.URL.Path),
		"GET /v1/openapi.json lists them; the daemon may be older than its client")
}
