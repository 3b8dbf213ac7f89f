package httpproxy

// A request takes one path, and this file follows it:
//
//	name the host → decide → claim → admit (inspect, hold, charge) → swap and sign → forward → scrub → log

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/gateway/dial"
	"github.com/weirproject/weir/pkg/internal/gateway/enforce"
	"github.com/weirproject/weir/pkg/internal/gateway/origin"
	"github.com/weirproject/weir/pkg/internal/policy"
	"github.com/weirproject/weir/pkg/internal/secrets/broker"
	"github.com/weirproject/weir/pkg/internal/secrets/scan"
	"github.com/weirproject/weir/pkg/internal/wire/coding"
	"github.com/weirproject/weir/pkg/internal/wire/http1"
	"github.com/weirproject/weir/pkg/internal/wire/llm"
	"github.com/weirproject/weir/pkg/internal/wire/request"
)

// detachedTimeout is how long an exchange whose reply Weir needs outlives its client.
const detachedTimeout = 10 * time.Minute

// client is the guest's side of an exchange, in either version of HTTP.
type client interface {
	// interim sends a 1xx reply, from any goroutine, unless begin has been called.
	interim(status int, header http.Header)
	// begin, write and end give the reply. What goes wrong shows in flush or end.
	begin(resp *http.Response, trailers []string)
	write(p []byte)
	flush() error
	end(trailer http.Header) error
	// abort breaks off a reply that has begun, with these trailers if it can.
	abort(trailer http.Header)
	// interrupt frees whoever waits for the client, from any goroutine.
	interrupt()
	// watch has left called if the client goes away, and gone asks whether it has.
	watch(left func())
	gone() bool
}

// exchange is one request and its reply.
type exchange struct {
	conn   *conn
	client client
	// http1 is the client, if it speaks that.
	http1 *client1
	// request is as the guest sent it and the rules judge it. Call has its own copy.
	request  request.Request
	query    policy.Query
	call     origin.Call
	body     inbound
	flow     *enforce.Flow
	admitted enforce.Admitted
	use      *broker.Use
	watch    scan.Watch
	// endpoint is the model API that is called, if one is. Meter is nil unless
	// the reply is read, and redaction unless the body was.
	endpoint  llm.Endpoint
	meter     *meter
	redaction *enforce.Redaction
	// guard scans a body that is streamed.
	guard io.ReadCloser
	// mcpRead says that the body has been read for MCP messages, listsTools that one asks
	// for the list of tools, and filtered that the reply is to lose those that are denied.
	mcpRead, listsTools, filtered bool
	// unread is the protocol that the request upgrades to, if Weir cannot read it.
	unread string
	// bareQuery says that the target ends in a question mark.
	bareQuery bool
	// sent and begun say that the request and the reply are on their way, and
	// complete that nothing more is to be said to the client.
	sent, begun, complete bool
	// detached says that the exchange goes on without its client.
	detached atomic.Bool
}

// exchange serves one request, and logs it.
func (c *conn) exchange(client client, req *http.Request, body io.Reader) {
	x, ev := &exchange{conn: c}, c.event
	x.call.Form = http1.HostFirst
	if x.http1, _ = client.(*client1); x.http1 != nil {
		x.call.Form = x.http1.body.Form
	}
	client, body = watchPush(client, req, body)
	x.client = client
	c.served.Store(true)
	if refused := x.read(req, body, &ev); refused != nil {
		c.reject(client, req, ev, refused)
		return
	}

	if x.endpoint = llm.Recognize(x.request.Method, x.request.Path); x.endpoint.Socket && !x.call.Upgrade || x.unread != "" {
		x.endpoint = llm.Endpoint{}
	}
	x.query = policy.Query{Protocol: policy.HTTP, Host: x.request.Host, Port: x.request.Port, HTTP: &x.request, Special: x.unread}
	f, err := c.sandbox.Open(context.Background(), &x.query, ev)
	x.flow = f
	f.KeepMemory() // while a refusal waits for the client
	defer f.DropBody()
	if err == nil {
		client.watch(x.left)
		f.OnEnd(client.interrupt)
	}
	err = f.Protect(func() error {
		if unread := x.readMCP(); err == nil { // a refused call is named too
			err = unread
		}
		if scan.DoH(&x.request) {
			return errDoH
		} else if short := refusal.As(x.request.Body.Err()); err != nil && short != nil && short.Reason == api.ReasonLimit {
			return short // which is why a rule could not read the body
		} else if err != nil {
			return err
		}
		return x.run()
	})
	if x.finish(err); errors.Is(err, enforce.ErrFault) {
		_ = c.Close() // it is not known how much of the request has been read
	}
}

func (x *exchange) run() error {
	if err := x.admit(); err != nil {
		return err
	}
	reply, err := x.forward()
	if err != nil {
		return err
	}
	return x.deliver(reply)
}

func (x *exchange) admit() (err error) {
	f, scanned := x.flow, false
	if x.use, err = f.View().Wallet.Claim(&x.request); err != nil {
		return err
	}
	x.admitted, err = f.Admit(x.use.Names(), func() error {
		err := x.inspect()
		_, scanned = x.request.Body.Buffered()
		return err
	})
	if err != nil {
		return err
	}
	err = x.request.Body.Err()
	if _, whole := x.request.Body.Buffered(); whole && !scanned {
		err = x.inspect() // it has been read since, for an approver or by a new rule
	}
	if err == nil && len(f.Decision().Asks) > 0 && x.client.gone() {
		err = errLeft
	}
	return err
}

// forward makes the request that leaves, and sends it.
func (x *exchange) forward() (*origin.Reply, error) {
	f, out := x.admitted, x.request
	if err := f.Memory().Take(exchangeSize + sizeOfHeader(out.Header)); err != nil {
		return nil, err
	}
	out.Header = out.Header.Clone()
	if _, whole := out.Body.Buffered(); !whole {
		x.guard = f.Guard(out.Body.Reader(), x.request.Header, x.watch)
		out.Body = out.Body.Through(&ending{x.guard, x.checkTrailer}, out.Body.Len())
	}
	coding.LimitAccepted(out.Header, x.conn.sandbox.Account().Short())
	if x.endpoint.API != llm.None || f.Metered() {
		x.meter = &meter{flow: x.flow, endpoint: x.endpoint}
		out.Header.Set("Accept-Encoding", "identity")
	}
	if x.filtered = x.hidesTools(); x.filtered {
		out.Header.Set("Accept-Encoding", "identity")
	}
	if err := f.Expect(headSize(&out) + max(0, out.Body.Len())); err != nil {
		return nil, err
	}
	if err := x.use.Apply(f.Context(), &out); err != nil {
		return nil, err
	}

	call := &x.call
	call.Request, call.Target, call.Exchange = &out, out.Path, x
	if out.Query != "" || x.bareQuery {
		call.Target += "?" + out.Query
	}
	call.Memory, call.Account = f.Memory(), x.conn.sandbox.Account()
	call.Via = x.conn.sandbox.Upstream(out.Host)
	reply, err := x.conn.share.pool.Do(f.Context(), call)
	if err != nil {
		return nil, err
	}
	// The request has had its effect, so a head of ordinary size is never refused.
	if err := f.Memory().Take(max(0, sizeOfHeader(reply.Header)+reply.Form.Size()-usualHeadSize)); err != nil {
		_ = reply.Body.Close()
		return nil, err
	}
	return reply, nil
}

// Dial makes a connection for the sandbox's pool.
func (x *exchange) Dial(ctx context.Context) (net.Conn, error) {
	return x.admitted.DialShared(ctx, "tcp", x.call.Via)
}

// Fault ends the flow for a panic on the goroutine that sends its body.
func (x *exchange) Fault(recovered any) error { return x.flow.Fault(recovered) }

// Sending is the moment from which a change of policy has a connection to cut.
func (x *exchange) Sending(server netip.Addr, abort func()) error {
	f := x.admitted
	if err := f.Use(x.call.Via, server); err != nil {
		return err
	}
	f.OnEnd(func() {
		abort()
		x.client.interrupt()
	})
	if x.sent {
		return f.Err()
	}
	size := headSize(x.call.Request)
	body, whole := x.call.Body.Buffered()
	if whole {
		size += int64(len(body))
	}
	if err := f.Send(int(size)); err != nil {
		return err
	}
	if x.sent = true; x.meter != nil && !x.call.Upgrade && !x.endpoint.Free {
		x.meter.ask(x.model(), max(int64(len(body)), x.call.Body.Len()))
	}
	x.detached.Store(x.use.Detached() || f.Metered())
	return nil
}

// Sent counts a piece of a streamed body, and ends the flow if it may not leave.
func (x *exchange) Sent(n int, err error) error {
	if err == nil || err == io.EOF {
		err = x.admitted.Send(n)
	}
	if err != nil {
		x.flow.End(err)
	}
	return err
}

// Interim passes on a reply such as 103 Early Hints.
func (x *exchange) Interim(status int, header http.Header) {
	dropHopByHop(header)
	x.flow.Scrubber().Header(header, x.flow.Scrubbed)
	x.client.interim(status, header)
}

// left ends the flow with its client, unless Weir itself needs the reply.
func (x *exchange) left() {
	if !x.detached.Load() {
		x.flow.End(errLeft)
		return
	}
	go func() {
		select {
		case <-x.flow.Context().Done():
			return
		case <-x.conn.ctx.Done():
		case <-time.After(detachedTimeout):
		}
		x.flow.End(errLeft)
	}()
}

// finish logs the exchange, and tells the client if err ended it.
func (x *exchange) finish(err error) {
	f := x.flow
	if x.guard != nil {
		_ = x.guard.Close()
	}
	if x.use != nil {
		x.use.Close()
	}
	if x.redaction != nil {
		x.redaction.Close()
	}
	if x.meter != nil {
		x.meter.close()
	}
	if x.endpoint.API != llm.None && (!x.sent || x.endpoint.Free) { // or else the meter has noted it
		model := x.model()
		f.Note(func(ev *api.Event) { ev.Model = cmp.Or(model, ev.Model) })
	}
	if cause := f.Err(); err != nil && cause != nil {
		err = cause
	}
	var answer *answer
	if refused := refusal.As(err); refused != nil {
		answer = newAnswer(f.ScrubRefusal(refused), f.ID(), &x.request)
	}
	if answer != nil && !x.begun {
		f.Note(func(ev *api.Event) { ev.Status = answer.status })
	}
	f.Close(err)
	switch {
	case err == nil || x.complete:
	case answer != nil && !x.begun:
		answer.send(x.conn.sandbox, x.client)
	case answer != nil:
		x.client.abort(answer.trailer)
	default:
		x.client.abort(nil)
	}
}

// model returns the model that the request names, as far as its body is in memory.
func (x *exchange) model() string {
	if x.endpoint.API == llm.None || x.endpoint.Model != "" {
		return x.endpoint.Model
	}
	body, _ := x.request.Body.Buffered()
	return llm.ModelOf(body)
}

// headSize is about what a request's line and headers take on the wire.
func headSize(r *request.Request) int64 {
	n := len(r.Method) + len(r.Path) + len(r.Query) + len(r.Authority) + len("  HTTP/1.1\r\nHost: \r\n\r\n")
	for name, values := range r.Header {
		for _, value := range values {
			n += len(name) + len(value) + len(": \r\n")
		}
	}
	return int64(n)
}

// unaddressed is a network's error without the addresses, which the record has already.
func unaddressed(err error) error {
	if err == nil || refusal.As(err) != nil {
		return err
	}
	return errors.New(dial.Cause(err))
}
