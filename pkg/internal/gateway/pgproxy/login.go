package pgproxy

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/gateway/enforce"
)

// login says how Weir opens the server's leg.
type login struct {
	*opening
	flow enforce.Admitted
	// password is empty for a role that is to need none.
	password                       string
	allowPlaintext, requireBinding bool
}

// server is the server's leg of a connection.
type server struct {
	peer
	*pgconn.HijackedConn
	// cancel asks the server, on a new connection, to stop the running query.
	cancel func(context.Context) error
}

func (l *login) connect(ctx context.Context) (*server, error) {
	// Every setting is given, so that the host's PG* variables and files count for nothing.
	config, err := pgconn.ParseConfig("host=weir port=5432 user=weir password=none sslmode=disable sslnegotiation=postgres " +
		"target_session_attrs=any connect_timeout=0 min_protocol_version=3.0 max_protocol_version=3.0 channel_binding=prefer")
	if err != nil {
		return nil, refusal.New(api.ReasonUpstream, "the PG variables in Weir's own environment are wrong")
	}
	config.User, config.Database, config.RuntimeParams, config.Password = l.user, l.database, l.settings, l.password
	config.RequireAuth, config.MaxProtocolMessageBodyLen = "!gss", maxOpening
	if l.password == "" {
		config.RequireAuth = "none"
	}
	if l.requireBinding {
		config.ChannelBinding = "require"
	}
	config.LookupFunc = func(_ context.Context, host string) ([]string, error) { return []string{host}, nil }
	dial := l.flow.Dial
	config.DialFunc = func(ctx context.Context, _, _ string) (net.Conn, error) { return l.open(ctx, dial) }
	conn, err := pgconn.ConnectConfig(ctx, config)
	if err == nil {
		if err = conn.SyncConn(ctx); err != nil {
			_ = conn.Close(ctx)
		}
	}
	if err != nil {
		return nil, err
	}
	raw, err := conn.Hijack()
	if err != nil {
		return nil, err
	}
	dial = l.flow.Redial // for requests to cancel, which may follow the end of the flow
	return &server{newPeer(raw.Conn), raw, conn.CancelRequest}, nil
}

// open dials, and secures the connection before anything of the guest's is sent.
func (l *login) open(ctx context.Context, dial func(context.Context, string) (net.Conn, error)) (_ net.Conn, err error) {
	conn, err := dial(ctx, "tcp")
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	defer func() {
		if err != nil {
			_ = conn.Close()
		}
	}()
	answer := make([]byte, 1)
	if _, err = conn.Write(encode(&pgproto3.SSLRequest{})); err == nil {
		_, err = io.ReadFull(conn, answer)
	}
	switch {
	case err != nil:
		return nil, err
	case bytes.Equal(answer, []byte("N")) && l.allowPlaintext:
		return conn, nil
	case !bytes.Equal(answer, []byte("S")):
		return nil, refusal.New(api.ReasonUpstream, "the database offers no TLS, and its credential does not say allow_plaintext")
	}
	config := l.flow.TLSConfig()
	config.NextProtos = []string{"postgresql"}
	secured := tls.Client(conn, config)
	if err := secured.HandshakeContext(ctx); err != nil {
		return nil, refusal.New(api.ReasonUpstream, "TLS with the database failed: %v", err)
	}
	return secured, nil
}

// loginFailure turns an error of connect into a refusal, and the server's SQLSTATE if it gave one.
func loginFailure(err error) (r *refusal.Error, state string) {
	if r := refusal.As(err); r != nil {
		return r, ""
	}
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		return refusal.New(api.ReasonUpstream, "%s", e.Message), e.Code
	}
	// The outer errors name only the stand-in for the host.
	for range 2 {
		if joined, ok := errors.Unwrap(err).(interface{ Unwrap() []error }); ok {
			err = joined.Unwrap()[0]
		} else if inner := errors.Unwrap(err); inner != nil {
			err = inner
		}
	}
	return refusal.New(api.ReasonUpstream, "cannot log in to the database: %v", err), ""
}
