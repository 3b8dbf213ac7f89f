package lab

import (
	"bytes"
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"sync"
)

// MaxRecorded is how much of one body or stream an origin keeps.
const MaxRecorded = 16 << 20

// Option changes where or how an origin serves.
type Option func(*placement)

type placement struct {
	unrecorded         bool
	address            netip.Addr
	private, v6        bool
	http1, http2       bool
	plainPort, tlsPort uint16
	adjust             func(*tls.Config)
}

var (
	// Private puts an origin in PrivateNetwork.
	Private Option = func(p *placement) { p.private = true }
	// IPv6 gives it an IPv6 address and no other.
	IPv6 Option = func(p *placement) { p.v6 = true }
	// HTTP1 and HTTP2 have it speak only that version.
	HTTP1 Option = func(p *placement) { p.http1 = true }
	HTTP2 Option = func(p *placement) { p.http2 = true }
)

// At chooses the address.
func At(a netip.Addr) Option { return func(p *placement) { p.address = a } }

// Ports replaces 80 and 443.
func Ports(plain, tls uint16) Option {
	return func(p *placement) { p.plainPort, p.tlsPort = plain, tls }
}

// TLS changes the origin's TLS settings, its certificate included.
func TLS(adjust func(*tls.Config)) Option { return func(p *placement) { p.adjust = adjust } }

// Address gives a name a new address on the Internet, for a server that the test
// starts itself. A name that is an address gets that one.
func (l *Lab) Address(name string, options ...Option) netip.Addr {
	l.T.Helper()
	return l.place(name, options).address
}

func (l *Lab) place(name string, options []Option) placement {
	l.T.Helper()
	p := placement{plainPort: 80, tlsPort: 443}
	literal, err := netip.ParseAddr(name)
	p.address = literal
	for _, option := range options {
		option(&p)
	}
	l.mu.Lock()
	l.addresses++
	number := l.addresses
	l.mu.Unlock()
	switch {
	case p.address.IsValid():
	case number >= 200:
		l.T.Fatal("the lab is out of addresses: let one origin serve a wildcard")
	case p.v6:
		p.address = netip.AddrFrom16([16]byte{0x20, 0x01, 0x0d, 0xb8, 0, 1, 15: byte(number)})
	case p.private:
		p.address = netip.AddrFrom4([4]byte{10, 20, 1, byte(number)})
	default:
		p.address = netip.AddrFrom4([4]byte{203, 0, 113, byte(number)})
	}
	l.Internet.Add(p.address)
	if err != nil {
		l.DNS.Set(name, p.address)
	}
	return p
}

// Origin is a web server that records what it gets.
type Origin struct {
	Name    string
	Address netip.Addr

	lab         *Lab
	mu          sync.Mutex
	requests    []*Request
	connections int
}

// Request is what an origin got. URI is the target as it arrived.
type Request struct {
	Method, Host, URI, Proto string
	Header, Trailer          http.Header
	TLS                      *tls.ConnectionState
	RemoteAddr               string
	// Body is what the handler has read so far, up to MaxRecorded of Size bytes.
	Body []byte
	Size int64
	// Err is io.EOF once the body has arrived whole, or else what cut it short.
	Err error
}

// Unrecorded has an origin keep none of its requests.
func Unrecorded(p *placement) { p.unrecorded = true }

// Origin serves name, which may be a wildcard, over HTTP on port 80 and over
// HTTPS, with HTTP/2, on 443. A nil handler reads the body and answers "ok\n".
func (l *Lab) Origin(name string, handler http.Handler, options ...Option) *Origin {
	l.T.Helper()
	p := l.place(name, options)
	o := &Origin{Name: name, Address: p.address, lab: l}
	if handler == nil {
		handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			_, _ = io.WriteString(w, "ok\n")
		})
	}
	if !p.unrecorded {
		handler = o.record(handler)
	}
	protocols := new(http.Protocols)
	protocols.SetHTTP1(!p.http2)
	protocols.SetHTTP2(!p.http1)
	protocols.SetUnencryptedHTTP2(!p.http1)
	serve := func(port uint16, config *tls.Config) {
		listener := l.Internet.Listen(netip.AddrPortFrom(p.address, port).String())
		server := &http.Server{
			Handler: handler, TLSConfig: config, Protocols: protocols,
			ConnState: o.count, ErrorLog: log.New(io.Discard, "", 0),
		}
		l.T.Cleanup(func() { _ = server.Close() })
		if config == nil {
			go func() { _ = server.Serve(listener) }()
		} else {
			go func() { _ = server.ServeTLS(listener, "", "") }()
		}
	}
	config := &tls.Config{Certificates: []tls.Certificate{l.CA.Issue(name, p.address.String())}}
	if p.adjust != nil {
		p.adjust(config)
	}
	serve(p.plainPort, nil)
	serve(p.tlsPort, config)
	return o
}

func (o *Origin) count(_ net.Conn, state http.ConnState) {
	if state == http.StateNew {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.connections++
	}
}

func (o *Origin) record(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		got := &Request{
			Method: r.Method, Host: r.Host, URI: r.RequestURI, Proto: r.Proto,
			Header: r.Header.Clone(), TLS: r.TLS, RemoteAddr: r.RemoteAddr,
		}
		o.mu.Lock()
		o.requests = append(o.requests, got)
		o.mu.Unlock()
		body := r.Body
		r.Body = &recordedBody{body, o, r, got}
		next.ServeHTTP(w, r)
		r.Body = body // the server looks at its type
	})
}

type recordedBody struct {
	io.ReadCloser
	origin *Origin
	from   *http.Request
	to     *Request
}

func (b *recordedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.origin.mu.Lock()
	defer b.origin.mu.Unlock()
	b.to.Body = append(b.to.Body, p[:min(n, MaxRecorded-len(b.to.Body))]...)
	b.to.Size += int64(n)
	if err != nil && b.to.Err == nil {
		b.to.Err, b.to.Trailer = err, b.from.Trailer.Clone()
	}
	return n, err
}

// Requests returns every request whose head has arrived.
func (o *Origin) Requests() []Request {
	o.mu.Lock()
	defer o.mu.Unlock()
	all := make([]Request, len(o.requests))
	for i, r := range o.requests {
		all[i] = *r
	}
	return all
}

// Last returns the latest request. There must be one.
func (o *Origin) Last() Request {
	o.lab.T.Helper()
	all := o.Requests()
	if len(all) == 0 {
		o.lab.T.Fatalf("%s got no request", o.Name)
	}
	return all[len(all)-1]
}

// Connections counts the connections so far.
func (o *Origin) Connections() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.connections
}

// Raw is a TCP or UDP server.
type Raw struct {
	Address netip.Addr
	// Got is all that it has read, from any client.
	Got Buffer
}

// TCP calls serve for each connection, and then closes it. A nil serve echoes.
func (l *Lab) TCP(name string, port uint16, serve func(net.Conn), options ...Option) *Raw {
	l.T.Helper()
	raw := &Raw{Address: l.Address(name, options...)}
	if serve == nil {
		serve = func(c net.Conn) { _, _ = io.Copy(c, c) }
	}
	listener := l.Internet.Listen(netip.AddrPortFrom(raw.Address, port).String())
	go func() {
		for {
			c, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer c.Close()
				serve(recordedConn{c, &raw.Got})
			}()
		}
	}()
	return raw
}

type recordedConn struct {
	net.Conn
	got *Buffer
}

func (c recordedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	_, _ = c.got.Write(p[:n])
	return n, err
}

func (c recordedConn) CloseWrite() error { return c.Conn.(*net.TCPConn).CloseWrite() }

// UDP echoes datagrams.
func (l *Lab) UDP(name string, port uint16, options ...Option) *Raw {
	l.T.Helper()
	raw := &Raw{Address: l.Address(name, options...)}
	conn := l.Internet.ListenPacket(netip.AddrPortFrom(raw.Address, port).String())
	go func() {
		packet := make([]byte, 1<<16)
		for {
			n, from, err := conn.ReadFrom(packet)
			if err != nil {
				return
			}
			_, _ = raw.Got.Write(packet[:n])
			_, _ = conn.WriteTo(packet[:n], from)
		}
	}()
	return raw
}

// Buffer collects up to MaxRecorded bytes, and may be read while it does.
type Buffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *Buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.text.Write(p[:min(len(p), MaxRecorded-b.text.Len())])
	return len(p), nil
}

func (b *Buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}
