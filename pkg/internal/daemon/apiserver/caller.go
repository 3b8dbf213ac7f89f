package apiserver

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/daemon/node"
	"github.com/weirproject/weir/pkg/internal/daemon/token"
)

// caller is who made a request.
type caller struct {
	node.Caller
	role api.Role
	// ctx ends with the request, or with the caller's right to make it.
	ctx   context.Context
	leave func()
}

type connKey struct{}

func withConn(ctx context.Context, conn net.Conn) context.Context {
	return context.WithValue(ctx, connKey{}, conn)
}

// may says why the caller may not use a route, if so.
func (who *caller) may(r route) error {
	switch {
	case slices.Contains(r.allRoles(), who.role):
		return nil
	case who.role == api.RoleDeveloper:
		return hint.With(failure(http.StatusForbidden, "a developer may not do this"), "ask the operator of the host")
	}
	return failure(http.StatusForbidden, "a token with the role %s may not do this", who.role)
}

// allRoles lists those that may use the route.
func (r route) allRoles() []api.Role {
	roles := append([]api.Role{api.RoleAdmin}, r.roles...)
	if r.scope != nil {
		roles = append(roles, api.RoleDeveloper)
	}
	return roles
}

// viaFront returns the connection of a request that came to a TCP address, or nil.
func viaFront(r *http.Request) *frontConn {
	conn, _ := r.Context().Value(connKey{}).(*frontConn)
	return conn
}

// identify asks the kernel about a Unix socket's peer. Anyone else comes through
// the front, with a token. A peer that gives a token has only that token's role.
func (s *Server) identify(ctx context.Context, r *http.Request) (*caller, error) {
	if conn := viaFront(r); conn != nil {
		return s.holderOf(ctx, conn.token)
	}
	if _, anybody := r.Context().Value(connKey{}).(tokenConn); anybody {
		return s.bearerOf(ctx, r)
	}
	conn, local := r.Context().Value(connKey{}).(*net.UnixConn)
	if !local {
		return nil, failure(http.StatusForbidden, "the daemon itself answers on Unix sockets only")
	}
	peer, err := peerOf(conn)
	if err != nil {
		return nil, err
	}
	member := peer.Uid == 0
	if !member && s.group != nil {
		if member, err = inGroup(conn, peer, *s.group); err != nil {
			return nil, err
		}
	}
	switch {
	case !member:
		return nil, hint.With(failure(http.StatusForbidden, "the socket is for root and for the members of its group"), "use sudo, or ask to be added to the group")
	case r.Header.Get("Authorization") != "":
	case peer.Uid == 0:
		return &caller{node.Caller{Actor: actorOf(peer)}, api.RoleAdmin, ctx, func() {}}, nil
	default:
		who, err := s.node.Member(node.UserName(fmt.Sprint(peer.Uid)))
		return &caller{who, api.RoleDeveloper, ctx, func() {}}, err
	}
	return s.bearerOf(ctx, r)
}

func (s *Server) bearerOf(ctx context.Context, r *http.Request) (*caller, error) {
	secret, err := bearer(r)
	if err != nil {
		return nil, err
	}
	return s.holderOf(ctx, token.DigestOf(secret))
}

func bearer(r *http.Request) (string, error) {
	scheme, secret, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return "", hint.With(failure(http.StatusUnauthorized, "this address needs a token"),
			"make one on the host with `weir token add`, and set $WEIR_TOKEN")
	}
	return strings.TrimSpace(secret), nil
}

func (s *Server) holderOf(ctx context.Context, digest token.Digest) (*caller, error) {
	use, err := s.tokens.Use(ctx, digest)
	if err != nil {
		return nil, failure(http.StatusUnauthorized, "%v", err)
	}
	return &caller{s.node.Holder(use.Token), use.Role, use.Context, use.End}, nil
}

// admit serves a call, if its caller may use the route.
func (s *Server) admit(c *call, r route) error {
	if conn := viaFront(c.r); conn != nil {
		ctx, cancel := context.WithCancelCause(c.ctx)
		defer cancel(nil)
		c.ctx = ctx
		conn.cancel.Store(&cancel)
		r.open = r.open || r.monitoring && conn.anonymous
	}
	if r.open {
		c.limitStranger()
		return r.serve(c)
	}
	who, err := s.identify(c.ctx, c.r)
	if err != nil {
		return err
	}
	defer who.leave()
	if err := who.may(r); err != nil {
		return err
	}
	c.ctx, c.who, c.actor, c.role = who.ctx, who.Caller, who.Actor, who.role
	if c.who.Developer() {
		return s.serveDeveloper(c, r)
	}
	return r.serve(c)
}

// limitStranger keeps a caller with no token from holding a connection with a body that never comes.
func (c *call) limitStranger() {
	_ = http.NewResponseController(c).SetReadDeadline(time.Now().Add(readTimeout))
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
	return node.UserName(name) + " as root"
}
