package policy

import (
	"cmp"
	"maps"
	"slices"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/hclfile"
	"github.com/weirproject/weir/pkg/internal/base/match"
	"github.com/weirproject/weir/pkg/internal/base/protocol"
)

// presetPrefix starts the file name of a built-in ruleset.
const presetPrefix = "preset:"

// kinds is the order in which rules are applied.
var kinds = []string{KindDeny, KindAllow, KindAsk, KindBudget}

// ruleset is the rules of a ruleset block, or a policy's own.
type ruleset struct {
	block     *hclfile.Reader
	rules     []*Rule
	reactions []*Reaction
}

func (l *loader) ruleset(b *hclfile.Reader) *ruleset {
	set, taken := &ruleset{block: b}, map[string]string{}
	for _, kind := range kinds {
		for _, child := range b.Blocks(kind, "name") {
			claim(taken, child)
			set.rules = append(set.rules, l.rule(child))
		}
	}
	for _, child := range b.Blocks(KindReact, "name") {
		claim(taken, child)
		set.reactions = append(set.reactions, l.reaction(child))
	}
	return set
}

// find returns a ruleset of the files, or else a preset.
func (l *loader) find(name string) (*ruleset, error) {
	if set := l.rulesets[name]; set != nil {
		return set, nil
	}
	if src, err := Preset(name); err == nil {
		l.hash(src)
		for _, b := range l.source.Parse(presetPrefix+name+".hcl", src).Blocks("ruleset", "name") {
			l.rulesets[name] = l.ruleset(b)
		}
		return l.rulesets[name], nil
	}
	if l.broken {
		return nil, nil
	}
	return nil, oneOf("ruleset", name, slices.AppendSeq(Presets(), maps.Keys(l.rulesets)))
}

// gather adds a ruleset to seen, and all that it uses. A circle does no harm.
func (l *loader) gather(set *ruleset, seen map[*ruleset]bool) {
	if set == nil || seen[set] {
		return
	}
	if seen[set] = true; set.block == nil {
		return
	}
	for _, name := range set.block.Strings("use") {
		used, err := l.find(name)
		if err != nil {
			set.block.Errorf("use", "%v", err)
		}
		l.gather(used, seen)
	}
}

func (l *loader) policy(b *hclfile.Reader) *Policy {
	p := l.compose(b.Name(), l.ruleset(b), l.baselines, b.Strings("credentials")...)
	p.labelBudget, p.Syscalls = labelBudget(b, DefaultLabelBudget), syscalls(b.Block("syscalls"))
	p.ForbidsSudo = !b.Bool("sudo", true)
	if own := l.inspect(b); own != nil {
		p.Inspect, p.setsSecrets = p.floor(own.applyTo(DefaultInspect)), own.Secrets != ""
		l.lintFloor(p, own, b.Range(""))
	}
	setBy := map[string]string{}
	for _, name := range union(nil, b.Strings("credentials")) {
		if err := l.checkCredential(name); err != nil {
			b.Errorf("credentials", "%v", err)
		} else if c := l.Credentials[name]; c != nil {
			p.Credentials = append(p.Credentials, c)
			for _, variable := range c.Variables() {
				if first := setBy[variable]; first != "" && first != name && variable != "" {
					b.Errorf("credentials", "credentials %q and %q both set %s in the guest", first, name, variable)
				}
				setBy[variable] = name
			}
		}
	}
	return p
}

// compose makes a policy of a ruleset, those that it uses, and baselines.
func (l *loader) compose(name string, own *ruleset, baselines []*baseline, credentials ...string) *Policy {
	p := &Policy{Name: name, labelBudget: DefaultLabelBudget, baselines: baselines}
	if p.Inspect = p.floor(DefaultInspect); own.block != nil {
		p.where = own.block.Range("")
	}
	sets := map[*ruleset]bool{}
	l.gather(own, sets)
	maps.Copy(l.used, sets)
	for _, base := range baselines {
		sets[base.ruleset] = true
	}
	for set := range sets {
		for _, r := range set.rules {
			ranked := *r
			if r.hostsOf != "" {
				if ranked.hosts = l.hostsOf(r.hostsOf, credentials); ranked.hosts == nil {
					continue
				}
			}
			p.rules = append(p.rules, &ranked)
		}
		p.Reactions = append(p.Reactions, set.reactions...)
	}
	slices.SortFunc(p.rules, byRank)
	slices.SortFunc(p.Reactions, func(a, b *Reaction) int { return byRank(&a.Rule, &b.Rule) })

	// What budgets and reactions have counted is kept under their names.
	counters := map[string]*Rule{}
	unique := func(r *Rule) {
		if first := counters[r.String()]; first != nil && len(sets) > 1 {
			if name == "" {
				l.source.Errorf(r.where, "another baseline has a %s, at %s", r, first.At)
			} else if r.Baseline == "" || first.Baseline == "" {
				l.source.Errorf(r.where, "policy %q has another %s, at %s", name, r, first.At)
			}
		}
		counters[r.String()] = r
	}
	for rank, r := range p.rules {
		p.takeNotes(r)
		if r.rank = rank; r.Kind == KindBudget {
			unique(r)
		}
	}
	for _, r := range p.Reactions {
		unique(&r.Rule)
		p.takeNotes(&r.Rule)
	}
	p.index = newIndex(p.rules)
	l.composed = append(l.composed, p)
	return p
}

// hostsOf returns the hosts of the credentials of one type, or nil if there are none.
func (l *loader) hostsOf(typ string, credentials []string) *match.Hosts {
	var patterns []string
	for _, name := range credentials {
		if c := l.Credentials[name]; c != nil && c.Type() == typ {
			patterns = union(patterns, c.Hosts().Strings())
		}
	}
	if patterns == nil {
		return nil
	}
	hosts, _ := match.ParseHosts(patterns) // each has been parsed before
	return hosts
}

// byRank orders rules by what they are and never by where they stand, so that
// even the rule that a verdict names does not depend on their order. The more
// particular rule comes first.
func byRank(a, b *Rule) int {
	return cmp.Or(slices.Index(kinds, a.Kind)-slices.Index(kinds, b.Kind), a.breadth()-b.breadth(), cmp.Compare(a.Name, b.Name), cmp.Compare(a.At, b.At))
}

func (r *Rule) breadth() (n int) {
	for _, broad := range []bool{r.anyHost(), r.lists != nil || r.hosts.Wildcard(), r.paths == nil, r.when == nil, r.methods == nil} {
		if n *= 2; broad {
			n++
		}
	}
	return n
}

// checkClashes refuses two protocols on one name and TCP port: Weir has to
// know which to speak before the first byte.
func (l *loader) checkClashes(p *Policy) {
	var earlier []*Rule
	for _, name := range protocol.Names(func(p *protocol.Protocol) bool { return !p.Datagram }) {
		others := earlier
		for _, r := range p.rules {
			if r.Kind != KindAllow || r.protocol != name || r.ports == nil {
				continue
			}
			earlier = append(earlier, r)
			for _, other := range others {
				if r.ports.meets(other.ports) && r.sharesHost(other) {
					l.source.Errorf(r.where, "%s speaks %s on a host and port where %s (%s) speaks %s", r, r.protocol, other, other.At, other.protocol)
					break
				}
			}
		}
	}
}

func syscalls(b *hclfile.Reader) (p api.SyscallPolicy) {
	if b == nil {
		return p
	}
	p.Mode = api.SyscallMode(b.OneOf("mode", "", string(api.SyscallsOff), string(api.SyscallsNotable), string(api.SyscallsAll)))
	for name, list := range map[string]*[]string{"allow": &p.Allow, "deny": &p.Deny, "log": &p.Log} {
		*list = b.Strings(name)
		for _, call := range *list {
			if !api.KnownSyscall(call) {
				b.Errorf(name, "%v", oneOf("system call", call, api.SyscallNames()))
			}
		}
	}
	for _, call := range p.Allow {
		if slices.Contains(p.Deny, call) {
			b.Errorf("allow", "%s is both allowed and denied", call)
		}
	}
	return p
}
