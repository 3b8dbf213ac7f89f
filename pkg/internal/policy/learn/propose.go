package learn

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/hcl/v2/hclwrite"
	"github.com/zclconf/go-cty/cty"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/policy"
)

// Proposal gathers flows, and writes the tightest policy that reads well and
// allows them. It takes in what was allowed or had no rule, and never what a
// deny, an approver or inspection stopped.
type Proposal struct {
	targets     map[target]*traffic
	credentials map[string]bool
	left        map[string]int // by reason
	flows       int
}

// target is what one allow is about.
type target struct {
	host        string
	protocol    policy.Protocol
	port        uint16
	passthrough bool
}

type traffic struct {
	paths     map[string]*tree // by method
	databases map[string]bool
	// specials has the upgrades or the commands that have to be named.
	specials map[string]bool
}

var methodName = regexp.MustCompile(`^[A-Z][A-Z-]{0,31}$`)

// Add takes in one event.
func (p *Proposal) Add(ev *api.Event) {
	_, q, ok := policy.Logged(ev)
	if !ok || ev.Open || ev.Verdict == api.VerdictHold {
		return
	}
	if p.targets == nil {
		p.targets, p.credentials, p.left = map[target]*traffic{}, map[string]bool{}, map[string]int{}
	}
	n := max(ev.Count, 1)
	var segments []string
	if q.HTTP != nil {
		segments, ok = split(q.HTTP.Path)
		ok = ok && methodName.MatchString(q.HTTP.Method)
	}
	switch {
	case ev.Verdict == api.VerdictDeny && ev.Reason != api.ReasonNoRule:
		p.left["refused as "+string(ev.Reason)] += n
		return
	case !ok || strings.Contains(q.Database, "*"):
		p.left["no exact pattern"] += n
		return
	}
	p.flows += n
	key := target{q.Host, q.Protocol, q.Port, q.Protocol == policy.HTTP && q.HTTP == nil}
	t := p.targets[key]
	if t == nil {
		t = &traffic{paths: map[string]*tree{}, databases: map[string]bool{}, specials: map[string]bool{}}
		p.targets[key] = t
	}
	if q.HTTP != nil {
		t.paths[q.HTTP.Method] = cmp.Or(t.paths[q.HTTP.Method], &tree{})
		t.paths[q.HTTP.Method].add(segments)
	}
	if q.Special != "" {
		t.specials[q.Special] = true
	}
	if q.Database != "" {
		t.databases[q.Database] = true
	}
	for _, name := range ev.Credentials {
		p.credentials[name] = true
	}
}

// Empty reports whether there is nothing to allow.
func (p *Proposal) Empty() bool { return p.flows == 0 }

// HCL returns the policy as a rule file.
func (p *Proposal) HCL(name string) []byte {
	var b strings.Builder
	fmt.Fprintf(&b, "# Proposed from %d flow(s). The agent chose them all, so read this before you use it.\n", p.flows)
	for _, why := range slices.Sorted(maps.Keys(p.left)) {
		fmt.Fprintf(&b, "# Left out: %d flow(s), %s.\n", p.left[why], strings.Trim(strconv.QuoteToASCII(why), `"`))
	}
	fmt.Fprintf(&b, "policy %s {\n", quote(name))
	if len(p.credentials) > 0 {
		fmt.Fprintf(&b, "# Beside their credential blocks, add:\n# credentials = %s\n\n", quoteAll(slices.Sorted(maps.Keys(p.credentials))))
	}
	targets := slices.SortedFunc(maps.Keys(p.targets), func(a, b target) int {
		return cmp.Or(cmp.Compare(a.host, b.host), cmp.Compare(a.port, b.port), cmp.Compare(a.protocol, b.protocol), cmp.Compare(fmt.Sprint(a), fmt.Sprint(b)))
	})
	w := writer{Builder: &b, names: map[string]int{}, spoken: map[target]policy.Protocol{}}
	for _, key := range targets {
		w.target(key, p.targets[key])
	}
	b.WriteString("}\n")
	return hclwrite.Format([]byte(b.String()))
}

type writer struct {
	*strings.Builder
	names  map[string]int
	spoken map[target]policy.Protocol // by host and TCP port
}

func (w *writer) target(key target, t *traffic) {
	if at := (target{host: key.host, port: key.port}); key.protocol != policy.UDP {
		if w.spoken[at] = cmp.Or(w.spoken[at], key.protocol); w.spoken[at] != key.protocol {
			fmt.Fprintf(w, "# Left out: %s to %s port %d, where %s is spoken.\n", key.protocol, key.host, key.port, w.spoken[at])
			return
		}
	}
	if len(t.paths) == 0 {
		w.open(key, string(key.protocol))
		if key.passthrough {
			w.WriteString("passthrough = true\n")
		}
		if len(t.databases) > 0 {
			fmt.Fprintf(w, "databases = %s\n", quoteAll(slices.Sorted(maps.Keys(t.databases))))
		}
		if len(t.specials) > 0 {
			fmt.Fprintf(w, "commands = %s\n", quoteAll(slices.Sorted(maps.Keys(t.specials))))
		}
		w.WriteString("}\n")
		return
	}
	// Methods share a rule only if they have the same paths, so that a POST is
	// never allowed where only a GET was seen.
	var order []string
	methods := map[string][]string{}
	for _, method := range slices.Sorted(maps.Keys(t.paths)) {
		paths := quoteAll(t.paths[method].patterns(method == "GET" || method == "HEAD"))
		if methods[paths] == nil {
			order = append(order, paths)
		}
		methods[paths] = append(methods[paths], method)
	}
	for _, paths := range order {
		w.open(key, strings.ToLower(methods[paths][0]))
		fmt.Fprintf(w, "methods = %s\n", quoteAll(methods[paths]))
		if len(t.specials) > 0 {
			fmt.Fprintf(w, "upgrades = %s # relayed unread\n", quoteAll(slices.Sorted(maps.Keys(t.specials))))
		}
		if len(paths) > 80 {
			paths = "[\n" + strings.ReplaceAll(paths[1:len(paths)-1], `", "`, "\",\n\"") + ",\n]"
		}
		fmt.Fprintf(w, "paths = %s\n}\n", paths)
	}
}

func (w *writer) open(key target, suffix string) {
	name := key.host[:min(len(key.host), 80)] + "-" + suffix
	if w.names[name]++; w.names[name] > 1 {
		name += fmt.Sprintf("#%d", w.names[name])
	}
	fmt.Fprintf(w, "allow %s {\n", quote(name))
	if key.protocol != policy.HTTP {
		fmt.Fprintf(w, "protocol = %q\n", key.protocol)
	}
	fmt.Fprintf(w, "hosts = [%s]\nports = [%d]\n", quote(key.host), key.port)
}

func quote(s string) string { return string(hclwrite.TokensForValue(cty.StringVal(s)).Bytes()) }

func quoteAll(list []string) string {
	quoted := make([]string, len(list))
	for i, s := range list {
		quoted[i] = quote(s)
	}
	return "[" + strings.Join(quoted, ", ") + "]"
}
