package mysqlproxy

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"

	"github.com/go-mysql-org/go-mysql/client"
	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/server"
	"github.com/pingcap/tidb/pkg/parser/charset"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/secrets/broker"
)

const (
	// defaultVersion is what a guest is told, since it is greeted before the server is dialled.
	defaultVersion = "8.0.11-Weir"
	// utf8mb4 is a collation that every server has.
	utf8mb4     = 45
	maxGreeting = 16 << 10
	// mirrored are the capabilities that the server's leg takes from the guest's.
	mirrored = mysql.CLIENT_FOUND_ROWS | mysql.CLIENT_IGNORE_SPACE | mysql.CLIENT_MULTI_STATEMENTS | mysql.CLIENT_MULTI_RESULTS |
		mysql.CLIENT_PS_MULTI_RESULTS | mysql.CLIENT_SESSION_TRACK
)

// greeting is a guest's login to Weir, up to the last packet.
type greeting struct {
	server.EmptyHandler
	holdings []*broker.Holding
	refuse   func(*refusal.Error) (id string)
	refused  bool

	holding      *broker.Holding
	database     string
	capabilities uint32
	collation    uint16
	number       uint32
	stream       net.Conn
	sequence     uint8
}

func (g *greeting) greet(conn net.Conn, config *tls.Config) error {
	version := defaultVersion
	if len(g.holdings) > 0 {
		version = cmp.Or(g.holdings[0].Credential.(*broker.Login).ServerVersion, version)
	}
	s := server.NewServer(version, utf8mb4, mysql.AUTH_NATIVE_PASSWORD, nil, config)
	s.MaxAllowedPacket = maxGreeting
	err := errors.Join(
		s.SetCapability(mysql.CLIENT_FOUND_ROWS|mysql.CLIENT_MULTI_STATEMENTS), s.UnsetCapability(mysql.CLIENT_DEPRECATE_EOF),
		s.SetInitialStatus(mysql.SERVER_STATUS_AUTOCOMMIT),
	)
	if err == nil {
		_, err = s.NewCustomizedConn(conn, g, g)
	}
	return err
}

// GetCredential implements server.AuthenticationHandler.
func (g *greeting) GetCredential(user string) (server.Credential, bool, error) {
	why := refusal.New(api.ReasonCredentialScope, "this sandbox has no mysql credential for this host")
	for _, h := range g.holdings {
		if h.Credential.(*broker.Login).User == user {
			g.holding = h
			return server.Credential{Passwords: []string{h.Placeholder("password")}, AuthPluginName: mysql.AUTH_NATIVE_PASSWORD}, true, nil
		}
		why = refusal.New(api.ReasonForeignCredential, "this host is reached with the credential %q, which is for another user", h.Name())
	}
	g.refused = true
	return server.Credential{}, false, myError(why, g.refuse(why))
}

// OnAuthFailure implements server.AuthenticationHandler.
func (g *greeting) OnAuthFailure(*server.Conn, error) {
	if g.holding != nil {
		g.refused = true
		g.refuse(refusal.New(api.ReasonBadSignature, "the password is not the one that this sandbox was given"))
	}
}

// UseDB implements server.Handler.
func (g *greeting) UseDB(name string) error {
	g.database = name
	return nil
}

// OnAuthSuccess takes the connection from the library, whose OK would come before the rules' answer and the server's.
func (g *greeting) OnAuthSuccess(c *server.Conn) error {
	g.capabilities, g.collation, g.number, g.sequence = c.Capability(), c.CollationID(), c.ConnectionID(), c.Sequence
	g.stream, c.Conn.Conn = c.Conn.Conn, muted{c.Conn.Conn}
	return nil
}

type muted struct{ net.Conn }

func (muted) Write(p []byte) (int, error) { return len(p), nil }

// connect logs in to the server.
func (s *session) connect(ctx context.Context, database string, dial func(context.Context, string) (net.Conn, error)) (*client.Conn, error) {
	login := s.greeting.holding.Credential.(*broker.Login)
	password, err := s.greeting.holding.Secret(ctx, "password")
	if err != nil {
		return nil, err
	}
	conn, err := dial(ctx, "tcp")
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	dialled := func(context.Context, string, string) (net.Conn, error) { return conn, nil }
	c, err := client.ConnectWithDialer(ctx, "tcp", s.query.Host, login.User, password, database, dialled, func(c *client.Conn) error {
		c.BufferSize = 4 << 10
		if !login.AllowPlaintext {
			c.SetTLSConfig(s.flow.TLSConfig())
		}
		c.UnsetCapability(mysql.CLIENT_QUERY_ATTRIBUTES | mysql.CLIENT_DEPRECATE_EOF)
		for bit := uint32(1); bit != 0; bit <<= 1 {
			if s.greeting.capabilities&mirrored&bit != 0 {
				_ = c.SetCapability(bit) // it knows each of them
			}
		}
		collation, err := charset.GetCollationByID(int(s.greeting.collation))
		if err != nil {
			return refusal.New(api.ReasonProtocol, "the client's character set is unknown")
		}
		return c.SetCollation(collation.Name)
	})
	if err != nil && refusal.As(err) == nil {
		text := s.flow.Scrubber().Bytes([]byte(err.Error()), s.flow.Scrubbed)
		return nil, refusal.New(api.ReasonUpstream, "cannot log in to the database: %s", text)
	}
	return c, err
}

// logIn opens the server's leg, tells the guest so, and returns the server's number for the connection.
func (s *session) logIn(ctx context.Context) (uint32, error) {
	c, err := s.connect(ctx, s.query.Database, s.flow.Dial)
	if err != nil {
		return 0, err
	}
	s.server, s.serverConn = newPeer(c.Conn.Conn), c.Conn.Conn
	var status byte
	if c.IsAutoCommit() {
		status = byte(mysql.SERVER_STATUS_AUTOCOMMIT)
	}
	if err := s.restrict(); err != nil {
		return 0, err
	}
	return c.GetConnectionID(), s.guest.send([]byte{mysql.OK_HEADER, 0, 0, status, 0, 0, 0})
}

// kill ends a running statement, from a new connection.
func (s *session) kill(thread uint32) {
	ctx, cancel := context.WithTimeout(context.Background(), lastWords)
	defer cancel()
	if c, err := s.connect(ctx, "", s.flow.Redial); err == nil {
		defer c.Close()
		defer context.AfterFunc(ctx, func() { _ = c.Close() })()
		_, _ = c.Execute(fmt.Sprint("KILL ", thread)) // it may have ended meanwhile
	}
}
