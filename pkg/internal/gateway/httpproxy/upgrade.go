package httpproxy

import (
	"io"
	"net"
	"net/http"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/gateway/origin"
	"github.com/weirproject/weir/pkg/internal/policy"
	"github.com/weirproject/weir/pkg/internal/wire/request"
)

// unreadUpgrade returns the protocol that a request asks for, if it is one that Weir can only relay.
func unreadUpgrade(req *http.Request) string {
	asked := req.Header["Upgrade"]
	if req.ProtoMajor != 1 || len(asked) != 1 || req.ContentLength < 0 || req.ContentLength > request.WholeLimit ||
		!httpguts.HeaderValuesContainsToken(req.Header["Connection"], "upgrade") || policy.CheckUpgrade(asked[0]) != nil {
		return ""
	}
	return strings.ToUpper(asked[0])
}

// relayUpgraded carries a connection unread. What comes back is still scrubbed.
func (x *exchange) relayUpgraded(reply *origin.Reply) error {
	f, guest := x.admitted, x.http1
	f.Note(func(ev *api.Event) { ev.Uninspected = true })
	reply.Header["Upgrade"] = x.request.Header["Upgrade"]
	x.begun, x.complete = true, true
	if guest.begin(reply.Response, nil); guest.flush() != nil {
		return errLeft
	}
	guest.watch(nil)
	x.detached.Store(false)
	if err := f.Memory().Take(2 * len(buffer{})); err != nil {
		return err
	}
	scrubbed := f.Scrubber().Reader(reply.Conn, f.Scrubbed)
	return splice(f, ends{guest.in, guest.stream}, ends{scrubbed, reply.Stream})
}

// ends are how one side of a relay is read and written.
type ends struct {
	from io.Reader
	to   net.Conn
}
