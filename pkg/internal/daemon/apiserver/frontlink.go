package apiserver

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/base/rpc"
	"github.com/weirproject/weir/pkg/internal/daemon/token"
)

// What the daemon asks of the front. Both are always the same binary.
var (
	startFront  = rpc.Method[frontSettings, rpc.None]{Name: "start"}
	drainFront  = rpc.Method[rpc.None, rpc.None]{Name: "drain"}
	finishFront = rpc.Method[rpc.None, rpc.None]{Name: "finish"}
	pingFront   = rpc.Method[rpc.None, rpc.None]{Name: "ping"}
)

// All that the front may ask of the daemon, which does not trust it: without a
// token it gets no more than any stranger does.
var (
	readCertificate = rpc.Method[rpc.None, pemPair]{Name: "certificate"}
	checkCaller     = rpc.Method[frontCaller, frontAnswer]{Name: "check", Limit: 4 << 10}
	openCall        = rpc.Method[frontCall, frontAnswer]{Name: "open", Limit: 8 * maxHeader}
)

type frontSettings struct {
	// API says that the first listener is the control API's. Any other is for metrics.
	API, Console bool
	LogLevel     hclog.Level
}

type frontCaller struct {
	// Route is a route's name, or "" if none matched.
	Route string
	Token token.Digest
	// Monitoring says that the call came to the address for metrics.
	Monitoring bool
}

type frontCall struct {
	frontCaller
	Path    map[string]string
	Query   url.Values
	Accept  string
	Upgrade bool
	// Headers has the first value of each that the route declares.
	Headers map[string]string
	// Length is that of the body, which follows on the call's socket. Raw bytes come in chunks, and have none.
	Length int64
}

// frontAnswer has a problem or, for openCall, the call's socket.
type frontAnswer struct {
	rpc.Attached
	Problem *api.Error
}

var errDaemonGone = failure(http.StatusServiceUnavailable, "the daemon is stopping")

func (a frontAnswer) failure(unanswered error) error {
	if unanswered != nil {
		return errDaemonGone
	}
	err := failure(a.Problem.Status, "%s", a.Problem.Detail)
	if a.Problem.Remedy != "" {
		return hint.With(err, "%s", a.Problem.Remedy)
	}
	return err
}

var wildcard = regexp.MustCompile(`\{(\w+)\}`)

// frontLink is the daemon's side of the link to one front process.
type frontLink struct {
	*frontProcess
	conn atomic.Pointer[rpc.Conn]
}

func (l *frontLink) handlers() rpc.Handlers {
	h := rpc.Handlers{}
	readCertificate.Handle(h, func(context.Context, rpc.None) (pemPair, error) { return l.cfg.KeyPair.read() })
	checkCaller.Handle(h, func(_ context.Context, who frontCaller) (answer frontAnswer, _ error) {
		if _, err := l.authorise(who); err != nil {
			answer.Problem = problem(err)
		}
		return answer, nil
	})
	openCall.Handle(h, func(ctx context.Context, request frontCall) (answer frontAnswer, _ error) {
		socket, err := l.open(ctx, request)
		if err != nil {
			return frontAnswer{Problem: problem(err)}, nil
		}
		answer.Files = []*os.File{socket}
		return answer, nil
	})
	return h
}

// anonymous believes that a call came to the address for metrics only if there is one.
func (l *frontLink) anonymous(who frontCaller) bool { return who.Monitoring && l.cfg.Metrics != nil }

func (l *frontLink) authorise(who frontCaller) (route, error) {
	r := route{roles: anyRole, scope: unowned}
	if i := slices.IndexFunc(routes, func(r route) bool { return r.name == who.Route }); i >= 0 {
		r = routes[i]
	}
	if r.open || r.monitoring && l.anonymous(who) {
		return r, nil
	}
	holder, err := l.server.holderOf(context.Background(), who.Token)
	if err != nil {
		return r, err
	}
	defer holder.leave()
	return r, holder.may(r)
}

// open starts a call, and returns the socket on which the front sends its body
// and reads its reply. The request's head is written here, so the front cannot
// send one of its own.
func (l *frontLink) open(ctx context.Context, request frontCall) (*os.File, error) {
	r, err := l.authorise(request.frontCaller)
	if err != nil {
		return nil, err
	}
	if r.name == "" || request.Length < 0 || request.Length > 0 && r.in == nil && r.inMedia == "" {
		return nil, failure(http.StatusBadRequest, "the call is malformed")
	}
	path := wildcard.ReplaceAllStringFunc(r.path, func(name string) string {
		return strings.ReplaceAll(url.PathEscape(request.Path[strings.Trim(name, "{}")]), ".", "%2E")
	})
	header := http.Header{"Host": {"weir"}, "Connection": {"close"}, "Content-Length": {fmt.Sprint(request.Length)}, "Accept": {request.Accept}}
	for name := range r.headers {
		if value, given := request.Headers[name]; given {
			header.Set(name, value)
		}
	}
	if r.inMedia == bytesMedia {
		header.Del("Content-Length")
		header.Set("Transfer-Encoding", "chunked")
	}
	if request.Upgrade {
		header.Set("Upgrade", api.ExecProtocol)
	}
	head := bytes.NewBufferString(r.method + " " + path + "?" + request.Query.Encode() + " HTTP/1.1\r\n")
	_ = header.Write(head) // it replaces line ends in values
	head.WriteString("\r\n")

	select {
	case l.calls <- struct{}{}:
	default:
		return nil, failure(http.StatusServiceUnavailable, "%d calls are under way, which is the limit", cap(l.calls))
	}
	release := sync.OnceFunc(func() { <-l.calls })
	near, far, err := socketPair()
	if err != nil {
		release()
		return nil, err
	}
	conn := &frontConn{Conn: near, in: io.MultiReader(head, near), token: request.Token, anonymous: l.anonymous(request.frontCaller), link: l, release: release}
	if l.listener.offer(ctx, conn) != nil {
		_, _ = conn.Close(), far.Close()
		return nil, errDaemonGone
	}
	return far, nil
}

// frontConn is the daemon's end of one call that came through the front.
type frontConn struct {
	net.Conn
	in        io.Reader
	token     token.Digest
	anonymous bool
	link      *frontLink
	release   func()
	// cancel ends the call, once it has begun.
	cancel atomic.Pointer[context.CancelCauseFunc]
}

func (c *frontConn) Read(p []byte) (int, error) {
	n, err := c.in.Read(p)
	return n, c.explain(err)
}

func (c *frontConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	return n, c.explain(err)
}

func (c *frontConn) Close() error {
	c.release()
	return c.Conn.Close()
}

// explain tells the front's death from a client that has left on purpose, which
// would hang up its command or end its lease.
func (c *frontConn) explain(err error) error {
	cancel := c.cancel.Load()
	if err == nil || cancel == nil || errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, net.ErrClosed) {
		return err
	}
	ctx, stop := context.WithTimeout(context.Background(), 5*time.Second)
	defer stop()
	if _, unanswered := pingFront.Call(ctx, c.link.conn.Load(), rpc.None{}); unanswered != nil {
		(*cancel)(errStopping)
	}
	return err
}
