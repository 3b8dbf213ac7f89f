package dial

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"github.com/miekg/dns"

	"github.com/weirproject/weir/pkg/internal/base/match"
)

const (
	// MinTTL and MaxTTL bound how long an answer is kept. The floor also keeps
	// a guest from signalling to a name server by how often it asks.
	MinTTL = 5 * time.Second
	MaxTTL = 5 * time.Minute
	// MaxCached is how many answers are kept.
	MaxCached = 16384

	queryTimeout = 2 * time.Second
	queryRounds  = 2
	// ipv6Grace is how long IPv4 addresses wait for IPv6 ones.
	ipv6Grace  = 50 * time.Millisecond
	udpPayload = 1232
	maxAliases = 16
)

// ErrNoSuchHost means that a name does not exist, and ErrNoAddress that it
// exists without an address.
var (
	ErrNoSuchHost = errors.New("no such host")
	ErrNoAddress  = errors.New("the name has no address")
)

// Resolver looks names up in the host's hosts file, and then in the DNS.
type Resolver struct {
	given    []netip.AddrPort // the name servers, if they are not the host's
	settings atomic.Pointer[settings]

	mu    sync.Mutex
	cache *simplelru.LRU[question, *answer]
	// failed says when each server and proxy last gave no answer, so that a dead one is waited for once.
	failed map[string]time.Time
}

type question struct {
	host  string
	qtype uint16
	// servers is empty for the node's own.
	servers string
}

// answer is shared by all who ask, also while it is being fetched.
type answer struct {
	ready   chan struct{}
	records []dns.RR
	err     error
	expires time.Time
}

func newResolver(addresses []string, system System) (_ *Resolver, err error) {
	r := &Resolver{failed: map[string]time.Time{}}
	for _, address := range addresses {
		server, err := match.NameServer(address)
		if err != nil {
			return nil, err
		}
		r.given = append(r.given, server)
	}
	r.SetSystem(system)
	r.cache, err = simplelru.NewLRU[question, *answer](MaxCached, nil)
	return r, err
}

// Lookup returns at least one address of a host in normal form, and how long
// they hold. The caller must not change the slice. If any servers are given, no other is asked.
func (r *Resolver) Lookup(ctx context.Context, host string, servers []netip.AddrPort) ([]netip.Addr, time.Duration, error) {
	if addr, err := netip.ParseAddr(host); err == nil {
		return []netip.Addr{addr.Unmap()}, MaxTTL, nil
	}
	if addrs := r.settings.Load().hosts[host]; addrs != nil {
		return addrs, MinTTL, nil
	}

	four, six := r.ask(host, dns.TypeA, servers), r.ask(host, dns.TypeAAAA, servers)
	records, ttl, err := four.wait(ctx)
	if len(records) > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, ipv6Grace)
		defer cancel()
	}
	more, moreTTL, moreErr := six.wait(ctx)
	if len(records) == 0 {
		ttl, err = moreTTL, cmp.Or(err, moreErr, ErrNoAddress)
	}

	var addrs []netip.Addr
	for _, record := range slices.Concat(records, more) {
		var ip []byte
		switch record := record.(type) {
		case *dns.A:
			ip = record.A
		case *dns.AAAA:
			ip = record.AAAA
		}
		if addr, ok := netip.AddrFromSlice(ip); ok {
			addrs = append(addrs, addr.Unmap())
		}
	}
	if addrs == nil {
		return nil, 0, cmp.Or(err, ErrNoAddress)
	}
	return addrs, ttl, nil
}

// Records returns a host's records of one type, which the caller must not
// change, and how long they hold. Aliases are followed.
func (r *Resolver) Records(ctx context.Context, host string, qtype uint16, servers []netip.AddrPort) ([]dns.RR, time.Duration, error) {
	return r.ask(host, qtype, servers).wait(ctx)
}

func (a *answer) done() bool {
	select {
	case <-a.ready:
		return true
	default:
		return false
	}
}

func (a *answer) wait(ctx context.Context) ([]dns.RR, time.Duration, error) {
	if !a.done() {
		select {
		case <-a.ready:
		case <-ctx.Done():
			return nil, 0, errors.New("the name servers did not answer in time")
		}
	}
	return a.records, max(time.Until(a.expires), time.Second), a.err
}

// ask finds an answer in the cache, or starts to fetch it. The fetch belongs to
// no caller, so one that gives up does not fail the others.
func (r *Resolver) ask(host string, qtype uint16, servers []netip.AddrPort) *answer {
	q := question{host: host, qtype: qtype}
	if servers == nil {
		servers = r.settings.Load().servers
	} else {
		q.servers = fmt.Sprint(servers)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if a, ok := r.cache.Get(q); ok && (!a.done() || time.Now().Before(a.expires)) {
		return a
	}
	a := &answer{ready: make(chan struct{})}
	r.cache.Add(q, a)
	go func() {
		defer close(a.ready)
		var ttl time.Duration
		a.records, ttl, a.err = r.fetch(q, servers)
		a.expires = time.Now().Add(ttl)
	}()
	return a
}

func (r *Resolver) fetch(q question, servers []netip.AddrPort) (records []dns.RR, ttl time.Duration, err error) {
	for _, server := range slices.Repeat(liveFirst(r, servers), queryRounds) {
		var reply *dns.Msg
		reply, err = exchange(server, q)
		if r.noteOutcome(server, err); err != nil {
			continue
		}
		if reply.Rcode == dns.RcodeNameError {
			return nil, MinTTL, ErrNoSuchHost
		}
		records, ttl = extract(reply, q)
		return records, ttl, nil
	}
	return nil, time.Second, err
}

// exchange builds its query from the name alone: nothing else of a guest's leaves.
func exchange(server netip.AddrPort, q question) (*dns.Msg, error) {
	query := new(dns.Msg).SetQuestion(dns.Fqdn(q.host), q.qtype).SetEdns0(udpPayload, false)
	client := &dns.Client{Timeout: queryTimeout}
	reply, _, err := client.Exchange(query, server.String())
	if err == nil && reply.Rcode == dns.RcodeFormatError {
		query.Extra = nil // a server from before EDNS
		reply, _, err = client.Exchange(query, server.String())
	}
	if reply != nil && reply.Truncated {
		client.Net = "tcp"
		reply, _, err = client.Exchange(query, server.String())
	}
	switch {
	case err != nil:
		return nil, fmt.Errorf("no name server answered: %s", Cause(err))
	case reply.Rcode != dns.RcodeSuccess && reply.Rcode != dns.RcodeNameError:
		return nil, fmt.Errorf("the name server answered %s", dns.RcodeToString[reply.Rcode])
	case len(reply.Question) != 1 || reply.Question[0].Qtype != q.qtype || !strings.EqualFold(reply.Question[0].Name, query.Question[0].Name):
		return nil, errors.New("the name server answered another question")
	}
	return reply, nil
}

// extract keeps the records that answer the question, by way of its aliases.
func extract(reply *dns.Msg, q question) (records []dns.RR, ttl time.Duration) {
	name, ttl := dns.Fqdn(q.host), MaxTTL
	for range maxAliases {
		alias := ""
		for _, record := range reply.Answer {
			head := record.Header()
			if !strings.EqualFold(head.Name, name) {
				continue
			}
			ttl = min(ttl, time.Duration(head.Ttl)*time.Second)
			if head.Rrtype == q.qtype {
				records = append(records, record)
			} else if cname, ok := record.(*dns.CNAME); ok {
				alias = cname.Target
			}
		}
		if records != nil {
			return records, max(ttl, MinTTL)
		}
		if name = alias; alias == "" {
			break
		}
	}
	// Most hosts have no AAAA record: keep that for as long as the zone allows.
	for _, record := range reply.Ns {
		if soa, ok := record.(*dns.SOA); ok {
			return nil, max(MinTTL, min(ttl, time.Duration(min(soa.Minttl, soa.Hdr.Ttl))*time.Second))
		}
	}
	return nil, MinTTL
}
