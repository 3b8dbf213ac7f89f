package policy

import (
	"fmt"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/agext/levenshtein"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/match"
	"github.com/weirproject/weir/pkg/internal/base/protocol"
	"github.com/weirproject/weir/pkg/internal/policy/expr"
	"github.com/weirproject/weir/pkg/internal/wire/redis"
	"github.com/weirproject/weir/pkg/internal/wire/request"
)

// maxMisses is how many near misses are listed.
const maxMisses = 10

// Miss is a rule that nearly matched a query, or that matched and lost.
type Miss struct {
	Rule *Rule
	Why  []string
}

// NearMisses lists the rules that were closest to changing a decision: those
// for the query's host, and those that differ only by a similar host.
func (p *Policy) NearMisses(s *Sandbox, q *Query, d Decision) (misses []Miss) {
	q = p.routed(s, q)
	v := &view{facts: &facts{policy: p, sandbox: s, query: q}}
	if q.HTTP != nil {
		v.method, v.path = q.HTTP.Method, match.Escaped(q.HTTP.Path)
	}
	for _, r := range p.rules {
		acted := d.Rule != nil && r.String() == d.Rule.String() && r.At == d.Rule.At || slices.Contains(d.Asks, r) || slices.Contains(d.Monitored, r) ||
			slices.ContainsFunc(d.Charges, func(c Charge) bool { return c.Budget == r.budget })
		if acted {
			continue
		}
		why := r.differences(v)
		switch here := r.anyHost() || r.hosts.Match(q.Host) || r.listsHost(q.Host) || r.Kind != KindAllow && r.hosts.Covers(q.Host); {
		case !here && len(why) == 0 && similar(r.hosts, q.Host):
			why = []string{fmt.Sprintf("its hosts are %s", r.hosts)}
		case !here:
			continue
		case len(why) > 0:
		case d.Refusal == nil:
			why = []string{"it matches too"}
		case d.Refusal.Reason == api.ReasonNoRule:
			why = []string{"it matches, but only an allow lets anything out"}
		case d.Refusal.Reason == api.ReasonAmbiguous:
			why = []string{"it matches the request as it is written"}
		default:
			why = []string{"it matches, but the refusal wins"}
		}
		misses = append(misses, Miss{r, why})
	}
	slices.SortStableFunc(misses, func(a, b Miss) int { return len(a.Why) - len(b.Why) })
	return misses[:min(len(misses), maxMisses)]
}

func similar(hosts *match.Hosts, host string) bool {
	return slices.ContainsFunc(hosts.Patterns(), func(h *match.Host) bool {
		name := h.Suffix()
		return name != "" && (name == host || strings.HasSuffix(host, "."+name) || strings.HasSuffix(name, "."+host) ||
			levenshtein.Distance(name, host, nil) <= 2)
	})
}

// differences says how a view differs from what a rule matches, its host aside.
func (r *Rule) differences(v *view) (why []string) {
	q := v.query
	differs := func(is bool, format string, args ...any) {
		if is {
			why = append(why, fmt.Sprintf(format, args...))
		}
	}
	if r.protocol != "" && r.protocol != q.Protocol {
		return []string{fmt.Sprintf("its protocol is %s", r.protocol)}
	}
	differs(!v.inTime(r), "it %s", r.outOfTime(v.now()))
	differs(!r.ports.has(q.Port), "its ports are %s", r.ports)
	differs(r.Kind == KindAllow && r.passthrough && !v.unread(), "it passes only TLS connections through")
	differs(r.Kind == KindAllow && !r.passthrough && v.unread(), "the connection is passed through unread")
	differs(r.Kind == KindAllow && !r.namesSpecial(q), "its %s do not have %s", q.SpecialAttribute(), q.Special)
	differs(!r.hasDatabase(q), "its databases are %s", strings.Join(r.databases, ", "))
	differs(r.methods != nil && !slices.Contains(r.methods, v.method), "its methods are %s", strings.Join(r.methods, ", "))
	differs(r.paths != nil && !r.paths.MatchReading(v.path) && (r.Kind == KindAllow || !r.paths.Covers(v.path)), "its paths are %s", r.paths)
	if len(why) > 0 {
		return why
	}
	switch r.holds(v) {
	case false:
		return []string{"its condition is false: " + r.whenText}
	case expr.Unknown:
		return []string{"its condition is unknown, since " + unreadable + ": " + r.whenText}
	case expr.Later:
		return []string{"its condition needs more than is known here: " + r.whenText}
	}
	return nil
}

// Logged returns the sandbox and the query of a flow that the rules judged, as
// far as the log has them. It returns false for any other event.
func Logged(ev *api.Event) (*Sandbox, *Query, bool) {
	host, err := match.NormalHost(ev.DstHost)
	if ev.DstHost == "" {
		host, err = match.NormalHost(ev.DstIP)
	}
	q := &Query{Protocol: Protocol(ev.Protocol), Host: host, Port: ev.DstPort, Database: ev.Database, logged: true}
	logged, named := protocol.Of(ev), protocol.Named(q.Protocol)
	switch {
	case ev.Kind == api.KindHTTP && ev.Method != "":
		q.Protocol = HTTP
		q.HTTP = &request.Request{Method: ev.Method, TLS: ev.DstPort != 80, Host: host, Port: q.Port, Path: ev.Path, Header: http.Header{}, Body: request.Bytes(nil)}
		if len(ev.Args) == 1 && CheckUpgrade(ev.Args[0]) == nil {
			q.Special = ev.Args[0]
		}
	case logged != nil && logged.Name != HTTP && !logged.Unread:
		q.Protocol = logged.Name
		if words, err := redis.Parse(ev.Method); err == nil && q.Protocol == Redis && commandName.MatchString(ev.Method) {
			_, q.Special = DescribeRedis(redis.Describe(words))
		}
	case ev.Kind != api.KindConn && ev.Kind != api.KindPacket:
		return nil, nil, false
	case ev.Uninspected && (named == nil || !named.Unread):
		q.Protocol = HTTP
	case named == nil || named.Name == HTTP:
		return nil, nil, false
	}
	// These come before the rules are asked.
	early := []api.Reason{api.ReasonSpoofed, api.ReasonProtocol, api.ReasonHostMismatch, api.ReasonLimit, api.ReasonCutOff, api.ReasonNarrowed, api.ReasonDNSTunnel}
	if err != nil || q.Port == 0 || slices.Contains(early, ev.Reason) {
		return nil, nil, false
	}
	s := &Sandbox{ID: ev.Sandbox, Labels: ev.Labels, Tags: ev.Tags, Now: ev.Time}
	if ev.RuleAt == "" && strings.HasPrefix(ev.Rule, GrantPrefix) {
		if g, err := NewGrant(ev.Rule, net.JoinHostPort(host, strconv.Itoa(int(q.Port))), "", ""); err == nil {
			s.Grants = []*Grant{g}
		}
	}
	return s, q, true
}
