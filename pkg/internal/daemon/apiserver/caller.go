package apiserver

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/user"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/hint"
)

// caller is who made a request.
type caller struct {
	actor string
	role  api.Role
	// ctx ends with the request, or with the caller's right to make it.
	ctx   context.Context
	leave func()
}

type connKey struct{}

func withConn(ctx context.Context, conn net.Conn) context.Context {
	return context.WithValue(ctx, connKey{}, conn)
}

// identify asks the kernel about a Unix socket's peer. Anyone else needs TLS
// and a token. Root, if it gives a token, has only that token's role.
func (s *Server) identify(r *http.Request) (*caller, error) {
	conn, local := r.Context().Value(connKey{}).(*net.UnixConn)
	if local {
		peer, err := peerOf(conn)
		if err != nil {
			return nil, err
		}
		if peer.Uid != 0 {
			return nil, hint.With(failure(http.StatusForbidden, "the socket is for root only"), "use sudo")
		}
		if r.Header.Get("Authorization") == "" {
			return &caller{actorOf(peer), api.RoleAdmin, r.Context(), func() {}}, nil
		}
	}
	scheme, secret, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !local && r.TLS == nil || !strings.EqualFold(scheme, "Bearer") {
		return nil, hint.With(failure(http.StatusUnauthorized, "this address needs a token"),
			"make one on the host with `weir token add`, and set $WEIR_TOKEN")
	}
	use, err := s.node.Tokens().Use(r.Context(), strings.TrimSpace(secret))
	if err != nil {
		return nil, failure(http.StatusUnauthorized, "%v", err)
	}
	return &caller{"token:" + use.ID, use.Role, use.Context, use.End}, nil
}

func peerOf(conn *net.UnixConn) (peer *unix.Ucred, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	if failed := raw.Control(func(fd uintptr) {
		peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
	}); failed != nil {
		return nil, failed
	}
	return peer, err
}

// actorOf names the person behind sudo too: the login uid outlasts it.
func actorOf(peer *unix.Ucred) string {
	const unset = "4294967295"
	login, err := os.ReadFile(fmt.Sprintf("/proc/%d/loginuid", peer.Pid))
	name := string(login)
	if err != nil || name == unset || name == "0" {
		return "root"
	}
	if u, err := user.LookupId(name); err == nil {
		name = u.Username
	}
	return name + " as root"
}
