package demo

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/miekg/dns"

	"github.com/weirproject/weir/pkg/internal/secrets/ca"
)

// Resolver is the demo's name server. It gives every name the origin's address.
var Resolver = netip.MustParseAddrPort("127.0.0.53:53")

var originAddress = netip.MustParseAddrPort("127.0.0.80:443")

// origin plays every server of the demo, and knows the real keys.
type origin struct {
	keys keys
	web  *http.Server
	dns  net.PacketConn

	mu      sync.Mutex
	visits  []visit
	lookups []string
}

// visit is a request as the origin saw it.
type visit struct {
	authorization string
	accepted      bool
}

func startOrigin(k keys, ca *ca.CA) (*origin, error) {
	web, err := net.Listen("tcp", originAddress.String())
	if err != nil {
		return nil, err
	}
	o := &origin{keys: k}
	if o.dns, err = net.ListenPacket("udp", Resolver.String()); err != nil {
		return nil, errors.Join(err, web.Close())
	}
	o.web = &http.Server{
		Handler: o, ReadHeaderTimeout: time.Minute, ErrorLog: log.New(io.Discard, "", 0),
		TLSConfig: &tls.Config{GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			return ca.Leaf(hello.ServerName)
		}},
	}
	// Both end with an error when they are closed.
	go func() { _ = o.web.ServeTLS(web, "", "") }()
	go func() { _ = dns.ActivateAndServe(nil, o.dns, o) }()
	return o, nil
}

func (o *origin) close() error { return errors.Join(o.web.Close(), o.dns.Close()) }

// take returns what has arrived since it was last called.
func (o *origin) take() (visits []visit, lookups []string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	visits, lookups, o.visits, o.lookups = o.visits, o.lookups, nil, nil
	return visits, lookups
}

func (o *origin) ServeDNS(w dns.ResponseWriter, query *dns.Msg) {
	reply, q := new(dns.Msg).SetReply(query), query.Question[0]
	o.mu.Lock()
	o.lookups = append(o.lookups, strings.TrimSuffix(q.Name, "."))
	o.mu.Unlock()
	if q.Qtype == dns.TypeA {
		header := dns.RR_Header{Name: q.Name, Rrtype: dns.TypeA, Class: dns.ClassINET, Ttl: 600}
		reply.Answer = []dns.RR{&dns.A{Hdr: header, A: originAddress.Addr().AsSlice()}}
	}
	_ = w.WriteMsg(reply)
}

func (o *origin) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	v := visit{authorization: r.Header.Get("Authorization")}
	key, _, _ := r.BasicAuth()
	if r.Host == storageHost {
		v.accepted = o.signedRight(r)
	} else {
		v.accepted = key == o.keys.payments
	}
	o.mu.Lock()
	o.visits = append(o.visits, v)
	o.mu.Unlock()
	switch {
	case !v.accepted:
		http.Error(w, "wrong credentials", http.StatusUnauthorized)
	case r.Host == storageHost:
		fmt.Fprintln(w, "Q3 revenue: up")
	case r.URL.Path == "/v1/whoami":
		fmt.Fprintln(w, "you are", key)
	default:
		fmt.Fprintln(w, `{"id": "ch_1", "paid": true}`)
	}
}

// signedRight signs the request again with AWS's own library, and compares.
func (o *origin) signedRight(r *http.Request) bool {
	got := r.Header.Get("Authorization")
	when, err := time.Parse("20060102T150405Z", r.Header.Get("X-Amz-Date"))
	if err != nil {
		return false
	}
	again, err := http.NewRequest(r.Method, "https://"+r.Host+r.RequestURI, nil)
	if err != nil {
		return false
	}
	for name := range strings.SplitSeq(field(got, "SignedHeaders"), ";") {
		if name != "host" {
			again.Header.Set(name, r.Header.Get(name))
		}
	}
	real := aws.Credentials{AccessKeyID: o.keys.awsID, SecretAccessKey: o.keys.awsSecret}
	err = v4.NewSigner().SignHTTP(context.Background(), real, again, r.Header.Get("X-Amz-Content-Sha256"), "s3", "eu-west-1", when)
	want := again.Header.Get("Authorization")
	return err == nil && field(got, "Signature") == field(want, "Signature") && field(got, "Credential") == field(want, "Credential")
}

// field returns one part of a SigV4 Authorization header.
func field(authorization, name string) string {
	_, rest, _ := strings.Cut(authorization, name+"=")
	value, _, _ := strings.Cut(rest, ",")
	return value
}
