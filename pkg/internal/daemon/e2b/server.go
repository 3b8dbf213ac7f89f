// Package e2b serves the two protocols that E2B's SDKs speak: a JSON API about
// sandboxes, and the calls that E2B answers from inside one. It translates each
// request into calls of Weir's control API, made with the caller's own token,
// and runs in a confined process. It must not know how a sandbox is run or
// judged, and it decides nothing about who may do what.
package e2b

import (
	"cmp"
	"context"
	"crypto/cipher"
	"net"
	"net/http"
	"regexp"
	"strconv"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/client"
)

// Limits on what clients send.
const (
	maxRequests = 4096
	maxHeader   = 64 << 10
	maxBody     = 1 << 20
	// maxMessage bounds one message about a command or a file, such as a piece of input in base64.
	maxMessage = 16 << 20
	// readTimeout bounds the arrival of a request's head, and of a body for the API.
	readTimeout = 30 * time.Second
	// idleTimeout is longer than the SDKs keep a connection, so that they close it first.
	idleTimeout = 6 * time.Minute
)

// agentPort is where the SDKs expect E2B's agent. No server of the guest's is reached there.
const agentPort = 49983

// agentVersion makes the SDKs send all that they can, so that Weir says what it lacks.
const agentVersion = "0.6.4"

var (
	sandboxID   = regexp.MustCompile(`^sb-[0-9a-f]{12}$`)
	sandboxHost = regexp.MustCompile(`^(\d{1,5})-(sb-[0-9a-f]{12})\.`)
)

type server struct {
	templates map[string]api.SandboxSpec
	dial      func(context.Context) (net.Conn, error)
	log       hclog.Logger
	// sealer and nonceKey make access tokens.
	sealer   cipher.AEAD
	nonceKey []byte

	control, agent *http.ServeMux
	requests       chan struct{}
	streams        streams
	watchers       watchers
}

func newServer(s Settings, dial func(context.Context) (net.Conn, error), log hclog.Logger) (*server, error) {
	srv := &server{
		templates: s.Templates, dial: dial, log: log, requests: make(chan struct{}, maxRequests),
		control: http.NewServeMux(), agent: http.NewServeMux(),
	}
	if len(srv.templates) == 0 {
		srv.templates = map[string]api.SandboxSpec{"base": {}}
	}
	srv.routeSandboxes()
	srv.routeSnapshots()
	srv.routeCommands()
	srv.routeFiles()
	srv.routeWatches()
	srv.route("/", func(c *call) (any, error) { return nil, noRoute(c.r) })
	srv.agent.HandleFunc("GET /health", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) })
	srv.agent.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) { refuse(w, r, noRoute(r)) })
	return srv, srv.useKey(s.Key)
}

// ServeHTTP finds a request's sandbox in its host name, or else in its headers. One with neither is for the API.
func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	select {
	case s.requests <- struct{}{}:
		defer func() { <-s.requests }()
	default:
		refuse(w, r, failure(http.StatusTooManyRequests, "%d requests are under way, which is the limit", maxRequests))
		return
	}
	id, portText := r.Header.Get("E2b-Sandbox-Id"), cmp.Or(r.Header.Get("E2b-Sandbox-Port"), strconv.Itoa(agentPort))
	if m := sandboxHost.FindStringSubmatch(r.Host); m != nil {
		id, portText = m[2], m[1]
	}
	if id == "" {
		s.control.ServeHTTP(w, r)
		return
	}
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil || port == 0 {
		refuse(w, r, failure(http.StatusBadRequest, "%.20q is not a port", portText))
		return
	}
	g, err := s.enter(r, id, uint16(port))
	if err != nil {
		refuse(w, r, err)
		return
	}
	defer g.Close()
	if port == agentPort {
		w.Header().Set("X-Content-Type-Options", "nosniff")
		s.agent.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), guestKey{}, g)))
	} else {
		s.forward(w, r, g, uint16(port))
	}
}

// connect returns a client with a token's rights. The caller closes it.
func (s *server) connect(token string) *client.Client {
	c, _ := client.New(client.Options{Address: "its own socket", Token: token, Dial: s.dial, Reconnect: daemonPatience}) // only a URL can be wrong
	return c
}
