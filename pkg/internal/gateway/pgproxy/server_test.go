package pgproxy

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"
)

// Sessions are tested against a real server, in test/interop.

// played is a connection on which a guest has said all that it will.
type played struct {
	net.Conn
	said io.Reader
}

func (p played) Read(b []byte) (int, error) { return p.said.Read(b) }
func (played) Write(b []byte) (int, error)  { return len(b), nil }

func FuzzGuest(f *testing.F) {
	startup := encode(&pgproto3.StartupMessage{ProtocolVersion: pgproto3.ProtocolVersion30, Parameters: map[string]string{"user": "agent"}})
	f.Add([]byte(append(startup, encode(&pgproto3.SASLInitialResponse{AuthMechanism: scramPlain, Data: []byte("n,,n=,r=abc")})...)))
	f.Add([]byte(append(encode(&pgproto3.GSSEncRequest{}), startup...)))
	f.Fuzz(func(t *testing.T, said []byte) {
		conn := played{said: bytes.NewReader(said)}
		g := &guest{peer: newPeer(conn), conn: conn}
		o, err := g.greet(func(string) (*tls.Certificate, error) { return nil, errors.New("no TLS") })
		if err != nil || o.cancel != nil {
			return
		}
		if o.user == "" || len(o.database) > maxName || o.settings["user"] != "" {
			t.Fatalf("accepted %+v", o)
		}
		if g.prove("placeholder") == nil {
			t.Fatal("a guest proved a password without hearing the challenge")
		}
	})
}

func TestAFailedParseIsNotRemembered(t *testing.T) {
	var l ledger
	harmless, harmful := &prepared{text: "SELECT"}, &prepared{text: "DELETE"}
	for _, c := range []*call{{kind: 'P', name: "a", prepared: harmful}, {kind: 'S'}, {kind: 'P', name: "a", prepared: harmless}, {kind: 'B'}, {kind: 'S'}} {
		_, _ = l.add(c)
	}
	for _, kind := range []byte("1ZEZ") {
		if _, _, err := l.answer(kind, nil); err != nil {
			t.Fatal(err)
		}
	}
	if _, _, err := l.answer('Z', nil); l.known["a"] != harmful || len(l.calls) > 0 || err == nil {
		t.Errorf("it knows %+v, awaits %d, and an answer out of turn gave %v", l.known["a"], len(l.calls), err)
	}
}
