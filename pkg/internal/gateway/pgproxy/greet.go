package pgproxy

import (
	"bufio"
	"bytes"
	"cmp"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"net"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/xdg-go/scram"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
)

// The codes with which a connection can open.
const (
	codeCancel = 80877102
	codeTLS    = 80877103
	codeGSS    = 80877104

	tlsHandshake = 0x16
	// maxName is the length to which the server would cut a name, making it another.
	maxName = 63

	scramPlain, scramBound = "SCRAM-SHA-256", "SCRAM-SHA-256-PLUS"
)

// guest is the guest's leg of a connection.
type guest struct {
	peer
	conn net.Conn
	// leaf is what Weir presented, and nil without TLS.
	leaf *tls.Certificate
}

// opening is what a guest asks for: a session, or that another's query be cancelled.
type opening struct {
	user, database string
	settings       map[string]string
	cancel         []byte
}

// greet reads a guest's opening, and secures the connection if it is asked to.
// leaf is given the name in the handshake, which may be empty.
func (g *guest) greet(leaf func(serverName string) (*tls.Certificate, error)) (*opening, error) {
	if first, err := g.r.Peek(1); err != nil {
		return nil, err
	} else if first[0] == tlsHandshake {
		if err := g.secure(leaf); err != nil {
			return nil, err
		}
	}
	for range 3 { // GSS, TLS, and the opening itself
		head, err := g.r.Peek(4)
		if err != nil {
			return nil, err
		}
		size := binary.BigEndian.Uint32(head)
		if size < 8 || size > maxOpening {
			return nil, refusal.New(api.ReasonProtocol, "this is not the PostgreSQL protocol")
		}
		packet, err := g.take(int(size))
		if err != nil {
			return nil, err
		}
		switch code := binary.BigEndian.Uint32(packet[4:]); {
		case code == codeCancel:
			return &opening{cancel: bytes.Clone(packet[8:])}, nil
		case code == codeTLS && g.leaf == nil:
			if _, err = g.conn.Write([]byte("S")); err == nil {
				err = g.secure(leaf)
			}
		case code == codeGSS:
			_, err = g.conn.Write([]byte("N"))
		case code>>16 == 3:
			return g.startup(code, string(packet[8:]))
		default:
			return nil, refusal.New(api.ReasonProtocol, "only version 3 of the PostgreSQL protocol is spoken")
		}
		if err != nil {
			return nil, err
		}
	}
	return nil, errMalformed
}

// secure feeds what is already buffered to the handshake, so that nothing sent
// in clear can pass for part of the secured stream.
func (g *guest) secure(leaf func(string) (*tls.Certificate, error)) error {
	var presented *tls.Certificate
	var refused error
	conn := tls.Server(buffered{g.conn, g.r}, &tls.Config{
		NextProtos: []string{"postgresql"}, SessionTicketsDisabled: true,
		GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			presented, refused = leaf(hello.ServerName)
			return presented, refused
		},
	})
	if err := conn.Handshake(); err != nil {
		return cmp.Or[error](refused, refusal.New(api.ReasonProtocol, "the client's TLS handshake failed"))
	}
	g.conn, g.peer, g.leaf = conn, newPeer(conn), presented
	return nil
}

type buffered struct {
	net.Conn
	r *bufio.Reader
}

func (b buffered) Read(p []byte) (int, error) { return b.r.Read(p) }

func (g *guest) startup(version uint32, text string) (*opening, error) {
	words := strings.Split(text, "\x00")
	if len(words)%2 != 0 || words[len(words)-1] != "" || words[len(words)-2] != "" {
		return nil, errMalformed
	}
	o := &opening{settings: map[string]string{}}
	var extensions []string
	for pair := range slices.Chunk(words[:len(words)-2], 2) {
		// Names are folded, so that no spelling gets around a setting that Weir fixes.
		switch name, value := strings.ToLower(pair[0]), pair[1]; {
		case name == "":
			return nil, errMalformed
		case name == "user":
			o.user = value
		case name == "database":
			o.database = value
		case name == "replication":
			if !slices.Contains([]string{"false", "off", "no", "0"}, value) {
				return nil, refusal.New(api.ReasonProtocol, "replication connections are not supported")
			}
		case strings.HasPrefix(name, "_pq_."):
			extensions = append(extensions, pair[0])
		default:
			o.settings[name] = value
		}
	}
	if o.database = cmp.Or(o.database, o.user); o.user == "" || len(o.user) > maxName || len(o.database) > maxName {
		return nil, refusal.New(api.ReasonProtocol, "the names of the user and the database must have from 1 to %d bytes", maxName)
	}
	if version == pgproto3.ProtocolVersion30 && extensions == nil {
		return o, nil
	}
	return o, g.send(&pgproto3.NegotiateProtocolVersion{NewestMinorProtocol: pgproto3.ProtocolVersion30, UnrecognizedOptions: extensions})
}

// ask sends a request for authentication, and returns the body of the answer.
func (g *guest) ask(request pgproto3.Message) ([]byte, error) {
	if err := g.send(request); err != nil {
		return nil, err
	}
	m, err := g.read(maxOpening)
	if err != nil {
		return nil, err
	} else if m.kind() != 'p' {
		return nil, errMalformed
	}
	return m.body(), nil
}

// askPassword is for a role that Weir holds no credential for.
func (g *guest) askPassword() (string, error) {
	body, err := g.ask(&pgproto3.AuthenticationCleartextPassword{})
	password, _, _ := strings.Cut(string(body), "\x00")
	return password, err
}

// prove has the guest show by SCRAM that it knows the placeholder, bound to
// Weir's certificate if the client can do that.
func (g *guest) prove(placeholder string) error {
	offer := &pgproto3.AuthenticationSASL{AuthMechanisms: []string{scramPlain}}
	var binding scram.ChannelBinding
	if g.leaf != nil {
		leaf, err := x509.ParseCertificate(g.leaf.Certificate[0])
		if err == nil {
			binding, err = scram.NewTLSServerEndpointBinding(&tls.ConnectionState{PeerCertificates: []*x509.Certificate{leaf}})
		}
		if err != nil {
			return err
		}
		offer.AuthMechanisms = []string{scramBound, scramPlain}
	}
	body, err := g.ask(offer)
	if err != nil {
		return err
	}
	var first pgproto3.SASLInitialResponse
	if first.Decode(body) != nil || !slices.Contains(offer.AuthMechanisms, first.AuthMechanism) {
		return errMalformed
	}

	// Neither constructor fails on a placeholder, which is ASCII.
	client, _ := scram.SHA256.NewClientUnprepped("", placeholder, "")
	server, _ := scram.SHA256.NewServer(func(string) (scram.StoredCredentials, error) {
		return client.GetStoredCredentialsWithError(scram.KeyFactors{Salt: rand.Text(), Iters: 4096})
	})
	talk := server.NewConversationWithChannelBinding(binding)
	challenge, err := talk.Step(string(first.Data))
	if err != nil {
		return errMalformed
	}
	if body, err = g.ask(&pgproto3.AuthenticationSASLContinue{Data: []byte(challenge)}); err != nil {
		return err
	}
	final, err := talk.Step(string(body))
	if err != nil || !talk.Valid() {
		return refusal.New(api.ReasonBadSignature, "password authentication failed: use the password that this sandbox was given")
	}
	return g.send(&pgproto3.AuthenticationSASLFinal{Data: []byte(final)})
}
