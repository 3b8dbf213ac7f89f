package enforce

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
	"sync"

	"github.com/weirproject/weir/pkg/internal/gateway/names"

	"golang.org/x/time/rate"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/secrets/scan"
)

// RefusalsPerSecond is how many of one sandbox's refusals and flags get a record
// each. Past it, like ones are folded into one record a second. While its records
// are backlogged, so is all else that has not left the node.
const (
	RefusalsPerSecond = 500
	refusalBurst      = 10_000
)

// Log records one of the sandbox's events with its secrets masked, and lets the
// policy react to it. It changes ev, and does not keep it.
func (sb *Sandbox) Log(ev *api.Event) {
	sb.record(ev, true)
	sb.react(ev)
}

// Log records an event that the daemon has made, under the sandbox that it names.
func (r *Registry) Log(ev *api.Event) {
	if sb := r.Get(ev.Sandbox); sb != nil {
		sb.Log(ev)
	} else {
		r.record(ev)
	}
}

func (r *Registry) record(ev *api.Event) {
	ev.RulesHash, ev.Detail = r.Rules().Hash, r.Scanner().Mask(ev.Detail)
	r.cfg.Log.Record(ev)
}

// record is Log without reactions. It never waits.
func (sb *Sandbox) record(ev *api.Event, maskHost bool) {
	sb.attribute(ev)
	if ev.Kind != api.KindControl && ev.Verdict != api.VerdictHold && !ev.Open {
		if ev.Verdict != api.VerdictAllow && !sb.folder.rate.Allow() || sb.backlogged() {
			sb.folder.fold(ev)
			return
		}
	}
	sb.mask(ev, maskHost, new(unmasked))
	sb.registry.cfg.Log.Record(ev)
}

func (sb *Sandbox) backlogged() bool { return sb.registry.journal().Backlogged(sb.ID) }

func (sb *Sandbox) attribute(ev *api.Event) {
	v := sb.view.Load()
	ev.Sandbox, ev.Policy, ev.Tags, ev.Labels, ev.RulesHash = sb.ID, v.Policy.Name, v.record.Tags, v.record.Labels, v.Rules.Hash
	ev.Owner = v.record.Owner
	v.Policy.Annotate(ev)
	// A stand-in is Weir's own way to say a name, and is nobody's address.
	if strings.HasPrefix(ev.DstIP, "198.18.") && ev.Kind != api.KindDNS {
		if addr, err := netip.ParseAddr(ev.DstIP); err == nil && names.IsStandIn(addr) {
			if host, _ := sb.lineage.book.Name(addr); cmp.Or(ev.DstHost, host) != "" {
				ev.DstHost, ev.DstIP = cmp.Or(ev.DstHost, host), ""
			}
		}
	}
}

// mask takes the secrets out of a record, and brings known up to date. A host that a
// rule spells out needs no mask.
func (sb *Sandbox) mask(ev *api.Event, maskHost bool, known *unmasked) {
	scanner := sb.Scanner()
	if known.scanner != scanner {
		*known = unmasked{scanner: scanner}
	}
	maskText := func(text string) string {
		if len(text) < scan.MinHeld {
			return text
		}
		return scanner.Mask(text)
	}
	once := func(text, clean *string, mask func(string) string) {
		if given := *text; given != *clean {
			if *text = mask(given); *text == given {
				*clean = given
			}
		}
	}
	if maskHost {
		once(&ev.DstHost, &known.host, func(name string) string { return maskName(scanner, name) })
	}
	once(&ev.Path, &known.path, maskText)
	once(&ev.Statement, &known.statement, maskText)
	for _, text := range []*string{&ev.Method, &ev.Detail, &ev.Database, &ev.Model} {
		*text = maskText(*text)
	}
	ev.ToolCalls = slices.Clone(ev.ToolCalls)
	for i, name := range ev.ToolCalls {
		ev.ToolCalls[i] = scanner.Mask(name)
	}
}

// maskName drops labels from the left until no secret can be read in a name.
func maskName(scanner *scan.Scanner, name string) string {
	mask := ""
	for name != "" {
		detector := ""
		_ = scanner.Name(name, scan.Watch{Found: func(f scan.Finding) error {
			if f.Reason == api.ReasonSecret {
				detector = f.Detector
			}
			return nil
		}})
		if detector == "" {
			break
		}
		// What is left of a secret that spans labels would no longer be recognised.
		labels := strings.Split(name, ".")
		mask, name = "["+detector+"].", strings.Join(labels[max(1, len(labels)-2):], ".")
	}
	return strings.TrimSuffix(mask+strings.ToLower(name), ".")
}

// logged refuses traffic that would leave no record.
func (sb *Sandbox) logged() error {
	if sb.registry.cfg.Log.Err() != nil {
		return ErrUnlogged
	}
	if admit := sb.registry.cfg.Admit; admit != nil {
		if refused := admit(sb.ID); refused != nil {
			return refused
		}
	}
	return nil
}

// folder keeps one sandbox's flood of refusals from filling the log.
type folder struct {
	rate         *rate.Limiter
	provocations provocations

	mu     sync.Mutex
	counts map[likeness]int
}

// likeness holds nothing that a guest can vary without end.
type likeness struct {
	kind         api.Kind
	verdict      api.Verdict
	reason       api.Reason
	rule, ruleAt string
	detector     string
}

func (f *folder) fold(ev *api.Event) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.counts == nil {
		f.counts = map[likeness]int{}
	}
	f.counts[likeness{ev.Kind, ev.Verdict, ev.Reason, ev.Rule, ev.RuleAt, ev.Detector}] += max(1, ev.Count)
}

func (sb *Sandbox) flushFolded() {
	sb.mu.Lock()
	bound := sb.addr.IsValid()
	sb.mu.Unlock()
	if bound && sb.backlogged() {
		return // the counts take no more room as they grow
	}
	sb.folder.mu.Lock()
	counts := sb.folder.counts
	sb.folder.counts = nil
	sb.folder.mu.Unlock()
	v := sb.view.Load()
	for like, n := range counts {
		sb.registry.cfg.Log.Record(&api.Event{
			Sandbox: sb.ID, Owner: v.record.Owner, Policy: v.Policy.Name, Tags: v.record.Tags, Labels: v.record.Labels, RulesHash: v.Rules.Hash,
			Kind: like.kind, Verdict: like.verdict, Reason: like.reason, Rule: like.rule, RuleAt: like.ruleAt, Detector: like.detector,
			Count: n, Detail: "a flood of like events, folded into one record",
		})
	}
}

// Audit logs what an actor did to a sandbox or, if sb is nil, to the node, and
// returns when that is on disk, or the log has failed or stalled.
func (r *Registry) Audit(sb *Sandbox, actor, action, detail string) {
	r.audit(sb, &api.Event{Actor: actor, Action: action, Detail: detail})
}

func (r *Registry) audit(sb *Sandbox, ev *api.Event) {
	ev.Kind, ev.Verdict = api.KindControl, api.VerdictAllow
	if sb != nil {
		sb.record(ev, true)
	} else {
		r.record(ev)
	}
	_ = r.cfg.Log.Sync() // the change stands, and the daemon tells an operator who made it
}
