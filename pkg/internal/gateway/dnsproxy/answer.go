package dnsproxy

import (
	"context"
	"encoding/binary"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/match"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/gateway/dial"
	"github.com/weirproject/weir/pkg/internal/policy"
)

const (
	// refusedTTL is short, so that a name works soon after a rule allows it.
	refusedTTL = time.Second
	// maxTTL is short for the same reason: a new rule may call for a stand-in.
	maxTTL        = 30 * time.Second
	maxAddresses  = 8
	lookupTimeout = 8 * time.Second
	headerSize    = 12
)

// canaries are the names whose absence tells Firefox and Apple's systems to
// keep to the network's own resolver.
var canaries = []string{"use-application-dns.net", "mask.icloud.com", "mask-h2.icloud.com"}

// reply answers and logs one message. It returns nil if there is no answer.
func (r *Resolver) reply(ctx context.Context, x exchange, raw []byte) []byte {
	start := time.Now()
	x.working.Lock()
	defer x.working.Unlock()
	ev := &api.Event{
		Kind: api.KindDNS, Verdict: api.VerdictAllow, Protocol: "udp",
		SrcIP: x.src.Addr().String(), SrcPort: x.src.Port(), DstIP: x.dst.Addr().String(), DstPort: x.dst.Port(),
	}
	if x.stream {
		ev.Protocol = "tcp"
	}
	var packed []byte
	if fault := x.guest.Protect(func() error { packed = r.respond(ctx, x, raw, ev); return nil }); fault != nil {
		refusal.As(fault).Describe(ev)
		if len(raw) >= headerSize {
			failure := dns.Msg{MsgHdr: dns.MsgHdr{Id: binary.BigEndian.Uint16(raw), Response: true, Rcode: dns.RcodeServerFailure}}
			packed, _ = failure.Pack() // a bare header always packs
			ev.RCode = dns.RcodeToString[failure.Rcode]
		}
	}
	ev.DurationMS = float64(time.Since(start).Microseconds()) / 1000
	if ev.ID != "" {
		x.guest.Conclude(ev)
	} else {
		x.guest.Log(ev)
	}
	return packed
}

// respond returns the answer to one message, or nil, and fills in its record.
func (r *Resolver) respond(ctx context.Context, x exchange, raw []byte, ev *api.Event) []byte {
	size := dns.MinMsgSize
	if x.stream {
		size = dns.MaxMsgSize
	}
	query, reply := new(dns.Msg), new(dns.Msg)
	malformed := query.Unpack(raw) != nil || len(raw) > MaxQuery || len(query.Question) != 1
	if len(raw) < headerSize || query.Response {
		refusal.New(api.ReasonProtocol, "what was sent to port 53 is not a DNS query").Describe(ev)
		return nil
	}
	reply.SetReply(query)
	reply.RecursionAvailable = true

	var err error
	edns := query.IsEdns0()
	switch {
	case malformed:
		reply.Question = nil
		reply.Rcode, err = dns.RcodeFormatError, refusal.New(api.ReasonProtocol, "a malformed DNS query")
	case query.Opcode != dns.OpcodeQuery || query.Question[0].Qclass != dns.ClassINET:
		reply.Rcode, err = dns.RcodeNotImplemented, refusal.New(api.ReasonProtocol, "only standard queries of class IN are answered")
	case edns != nil && edns.Version() != 0:
		reply.Rcode, err = dns.RcodeBadVers, refusal.New(api.ReasonProtocol, "an unknown version of EDNS")
	default:
		ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
		defer cancel()
		err = r.answer(ctx, x, reply, ev)
	}
	refused := refusal.As(err)
	if err != nil && refused == nil {
		refused = refusal.New(api.ReasonUpstream, "%v", err)
	}
	if refused != nil {
		refused.Describe(ev)
	}
	ev.RCode = dns.RcodeToString[reply.Rcode]

	if edns != nil && !malformed {
		size = max(size, min(int(edns.UDPSize()), MaxQuery))
		reply.SetEdns0(MaxQuery, false)
		if refused != nil {
			explain(reply, refused)
		}
	}
	reply.Truncate(size)
	packed, err := reply.Pack()
	if err != nil {
		r.log.Debug("cannot encode a DNS reply", "error", err)
		return nil
	}
	return packed
}

// explain gives the reason as an extended error (RFC 8914), which dig shows.
func explain(reply *dns.Msg, refused *refusal.Error) {
	code := dns.ExtendedErrorCodeBlocked
	switch {
	case refused.Reason == api.ReasonUpstream:
		code = dns.ExtendedErrorCodeNetworkError
	case len(reply.Answer) > 0:
		code = dns.ExtendedErrorCodeForgedAnswer
	}
	opt, text := reply.IsEdns0(), "weir: "+string(refused.Reason)
	if refused.Reason == api.ReasonNoRule && len(reply.Answer) == 0 && reply.Question[0].Qtype != dns.TypeAAAA {
		text += ": " + refused.Detail // no connection will follow, on which it could be said
	}
	opt.Option = append(opt.Option, &dns.EDNS0_EDE{InfoCode: code, ExtraText: text})
}

// answer fills in the reply to a well-formed question. An error says why the
// reply is not the true one.
func (r *Resolver) answer(ctx context.Context, x exchange, reply *dns.Msg, ev *api.Event) error {
	guest, q := x.guest, reply.Question[0]
	asked := strings.TrimSuffix(q.Name, ".")
	// The guest's spelling, in which a secret can be recognised and masked.
	ev.DstHost, ev.QType = asked, dns.Type(q.Qtype).String()

	host, err := match.NormalHost(asked)
	if _, notAddress := netip.ParseAddr(host); err != nil || notAddress == nil {
		reply.Rcode = dns.RcodeNameError
		return refusal.New(api.ReasonProtocol, "not a host name")
	}
	reach, via, refused := guest.JudgeName(host, asked)
	if reach.Rule != nil {
		ev.Rule, ev.RuleAt = reach.Rule.Name, reach.Rule.At
	}

	switch {
	case slices.Contains(canaries, host):
		reply.Rcode, ev.Severity = dns.RcodeNameError, api.SeverityInfo
		return refusal.New(api.ReasonDoH, "the client asked whether it may use encrypted DNS, and was told no")
	case q.Qtype == dns.TypeHTTPS || q.Qtype == dns.TypeSVCB || host == "resolver.arpa" || strings.HasSuffix(host, ".resolver.arpa"):
		if r := refusal.As(refused); r != nil && r.Reason == api.ReasonSecret {
			return refused
		}
		ev.Severity = api.SeverityInfo // browsers ask this of every host
		return refusal.New(api.ReasonDoH, "service bindings are withheld: they point to encrypted DNS, QUIC and encrypted hellos")
	case q.Qtype != dns.TypeA && !slices.Contains(reach.Types, q.Qtype):
		if name := dns.TypeToString[q.Qtype]; refused == nil && slices.Contains(policy.DNSTypes, name) {
			return refusal.New(api.ReasonNoRule, "records of this type need dns_types = [%q] in the allow for the name", name)
		}
		return refused // and empty either way
	case refused == nil:
		if refused = guest.SpendLabels(reach); refused == nil {
			refused = guest.Intend(ctx, ev)
		}
	}
	if refused != nil {
		if q.Qtype == dns.TypeA { // so that the client comes to the proxy, which can say why
			addAddresses(reply, refusedTTL, guest.Names().Refused(host))
		}
		return refused
	}

	defer x.await()()
	if q.Qtype == dns.TypeA {
		err = r.addresses(ctx, guest, host, reach, via, reply)
	} else {
		err = r.records(ctx, host, via, reply)
	}
	switch {
	case refusal.As(err) != nil:
		addAddresses(reply, refusedTTL, guest.Names().Refused(host))
		return err
	case errors.Is(err, dial.ErrNoSuchHost):
		reply.Rcode = dns.RcodeNameError
	case err != nil && !errors.Is(err, dial.ErrNoAddress):
		reply.Rcode = dns.RcodeServerFailure
		return err
	}
	return nil
}

// addresses gives the real ones where they are public and the protocol will
// name its host, and a stand-in otherwise.
func (r *Resolver) addresses(ctx context.Context, guest Sandbox, host string, reach policy.Reach, via *policy.Upstream, reply *dns.Msg) error {
	if !via.Proxied() {
		all, ttl, err := r.lookups.Lookup(ctx, host, via.NameServers())
		if err == nil {
			err = guest.JudgeAddresses(host, dial.Destinations(all...))
		}
		if err != nil {
			return err
		}
		var public []netip.Addr
		for _, addr := range all {
			if !reach.Nameless && addr.Is4() && len(public) < maxAddresses && dial.Public(addr) {
				public = append(public, addr)
			}
		}
		if public != nil {
			guest.Names().Answered(host, public)
			addAddresses(reply, ttl, public...)
			return nil
		}
	}
	addAddresses(reply, maxTTL, guest.StandIn(host))
	return nil
}

func (r *Resolver) records(ctx context.Context, host string, via *policy.Upstream, reply *dns.Msg) error {
	records, ttl, err := r.lookups.Records(ctx, host, reply.Question[0].Qtype, via.NameServers())
	for _, record := range records {
		record = dns.Copy(record)
		*record.Header() = header(reply, ttl)
		reply.Answer = append(reply.Answer, record)
	}
	return err
}

func addAddresses(reply *dns.Msg, ttl time.Duration, addrs ...netip.Addr) {
	for _, addr := range addrs {
		reply.Answer = append(reply.Answer, &dns.A{Hdr: header(reply, ttl), A: addr.AsSlice()})
	}
}

// header puts a record under the name that was asked, whatever aliases led to it.
func header(reply *dns.Msg, ttl time.Duration) dns.RR_Header {
	q := reply.Question[0]
	return dns.RR_Header{Name: q.Name, Rrtype: q.Qtype, Class: dns.ClassINET, Ttl: uint32(min(ttl, maxTTL).Seconds())}
}
