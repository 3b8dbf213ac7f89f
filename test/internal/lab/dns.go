package lab

import (
	"net/netip"
	"slices"
	"strings"
	"sync"

	"github.com/miekg/dns"
)

// DNS is the lab's name server. A name that it was not given does not exist.
type DNS struct {
	lab *Lab

	mu      sync.Mutex
	records map[string][]dns.RR
	queries []Query
}

// Query is a question that reached the lab's name server.
type Query struct {
	// Name is spelled as it arrived, without the final dot.
	Name    string
	Type    uint16
	Message *dns.Msg
}

// NewDNS starts a name server with records of its own.
func (l *Lab) NewDNS(at netip.Addr) *DNS {
	d := &DNS{lab: l, records: map[string][]dns.RR{}}
	l.Internet.Add(at)
	address := netip.AddrPortFrom(at, 53).String()
	for _, server := range []*dns.Server{
		{PacketConn: l.Internet.ListenPacket(address), UDPSize: dns.MaxMsgSize},
		{Listener: l.Internet.Listen(address)},
	} {
		server.Handler = dns.HandlerFunc(d.answer)
		go func() { _ = server.ActivateAndServe() }()
	}
	return d
}

// Set replaces all of a name's records by addresses with a TTL of one minute.
// "*.example.com" stands for every name below that has no records of its own.
func (d *DNS) Set(name string, addresses ...netip.Addr) {
	d.mu.Lock()
	delete(d.records, dns.CanonicalName(name))
	d.mu.Unlock()
	for _, a := range addresses {
		typ := " 60 A "
		if a.Is6() {
			typ = " 60 AAAA "
		}
		d.Add(dns.Fqdn(name) + typ + a.String())
	}
}

// Add adds a record written as in a zone file: `a.example.com. 5 CNAME b.example.com.`
func (d *DNS) Add(record string) {
	d.lab.T.Helper()
	rr, err := dns.NewRR(record)
	d.lab.check(err)
	name := dns.CanonicalName(rr.Header().Name)
	d.mu.Lock()
	defer d.mu.Unlock()
	d.records[name] = append(d.records[name], rr)
}

// Queries returns every question so far.
func (d *DNS) Queries() []Query {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clone(d.queries)
}

// Asked reports whether any question's name contained text, in any case.
func (d *DNS) Asked(text string) bool {
	return slices.ContainsFunc(d.Queries(), func(q Query) bool {
		return strings.Contains(strings.ToLower(q.Name), strings.ToLower(text))
	})
}

func (d *DNS) answer(w dns.ResponseWriter, query *dns.Msg) {
	q := query.Question[0]
	reply := new(dns.Msg).SetReply(query)
	reply.RecursionAvailable = true

	d.mu.Lock()
	d.queries = append(d.queries, Query{strings.TrimSuffix(q.Name, "."), q.Qtype, query})
	for name, hops := q.Name, 0; name != "" && hops < 8; hops++ {
		records, alias := d.find(dns.CanonicalName(name)), ""
		if records == nil {
			reply.Rcode = dns.RcodeNameError
		}
		for _, rr := range records {
			if cname, ok := rr.(*dns.CNAME); ok {
				alias = cname.Target
			} else if rr.Header().Rrtype != q.Qtype {
				continue
			}
			rr = dns.Copy(rr)
			rr.Header().Name = name
			reply.Answer = append(reply.Answer, rr)
		}
		name = alias
	}
	d.mu.Unlock()

	if w.LocalAddr().Network() == "udp" {
		size := dns.MinMsgSize
		if edns := query.IsEdns0(); edns != nil {
			size = int(edns.UDPSize())
		}
		reply.Truncate(size)
	}
	_ = w.WriteMsg(reply)
}

func (d *DNS) find(name string) []dns.RR {
	records := d.records[name]
	for records == nil && name != "" {
		_, name, _ = strings.Cut(name, ".")
		records = d.records["*."+name]
	}
	return records
}
