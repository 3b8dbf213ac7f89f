package format

import (
	"cmp"
	"math"
	"path"
	"strings"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/protocol"
)

const ecsVersion = "9.4.0"

// ecsCategories gives event.category, and the event.type that goes with it, for
// the kinds that are not in the table of protocols.
var ecsCategories = map[api.Kind]struct{ category, typ []string }{
	api.KindDNS:     {[]string{"network"}, []string{"protocol"}},
	api.KindPacket:  {[]string{"network"}, []string{"connection"}},
	api.KindSyscall: {[]string{"process"}, []string{"info"}},
	api.KindFinding: {[]string{"intrusion_detection"}, []string{"info"}},
	api.KindControl: {[]string{"configuration"}, []string{"change"}},
}

func appendECS(b []byte, ev *api.Event, native []byte) []byte {
	o := object{
		"@timestamp": ev.Time.UTC().Format(time.RFC3339Nano), "message": cmp.Or(ev.Detail, summary(ev)),
		"ecs":      object{"version": ecsVersion},
		"observer": object{"vendor": product, "product": product, "type": "proxy", "hostname": ev.Node},
		// ECS leaves custom fields to a namespace named after the product.
		"weir": own(native, "time", "node", "detail", "policy", "rule", "rule_at", "method", "path", "status", "args"),
	}
	ecsEvent(o, ev)
	o.set("container.id", ev.Sandbox)
	o.set("rule.name", ev.Rule)
	o.set("rule.reference", ev.RuleAt)
	o.set("rule.ruleset", ev.Policy)
	o.set("rule.version", ev.RulesHash)
	o.set("rule.description", ev.RuleDescription)
	if ev.RuleOwner != "" {
		o.set("rule.author", []string{ev.RuleOwner})
	}
	o.set("user.name", cmp.Or(ev.Actor, ev.Owner))
	o.set("source.ip", address(ev.SrcIP))
	o.set("source.port", ev.SrcPort)
	o.set("source.bytes", ev.BytesOut)
	o.set("destination.bytes", ev.BytesIn)
	o.set("network.transport", transport(ev))
	o.set("http.request.method", ev.Method)
	o.set("http.response.status_code", ev.Status)
	o.set("url.path", ev.Path)
	o.set("process.pid", ev.PID)
	if ev.Kind == api.KindSyscall {
		o.set("process.args", ev.Args)
	} else {
		o.set("weir.args", ev.Args)
	}
	if ev.Process != "" {
		o.set("process.executable", ev.Process)
		o.set("process.name", path.Base(ev.Process))
	}
	o.set("process.session_leader.name", ev.Command)
	o.set("gen_ai.request.model", ev.Model)
	o.set("gen_ai.usage.input_tokens", min(ev.InputTokens, math.MaxInt32)) // more would get the record rejected
	o.set("gen_ai.usage.output_tokens", min(ev.OutputTokens, math.MaxInt32))
	o.set("gen_ai.tool.name", ev.ToolCalls)
	if ev.SrcIP != "" {
		o.set("network.direction", "egress")
	}
	if ev.Kind == api.KindDNS {
		o.set("network.protocol", "dns")
		o.set("dns.question.name", ev.DstHost)
		o.set("dns.question.type", ev.QType)
		o.set("dns.response_code", ev.RCode)
		o.set("destination.ip", address(ev.DstIP)) // the server that was asked
		o.set("destination.port", ev.DstPort)
		return appendJSON(b, o)
	}
	if ev.Kind == api.KindHTTP {
		o.set("url.domain", ev.DstHost)
		o.set("network.protocol", "http")
	} else if ev.Protocol != transport(ev) {
		o.set("network.protocol", strings.ToLower(ev.Protocol))
	}
	o.set("destination.domain", ev.DstHost)
	o.set("destination.ip", address(ev.DstIP))
	o.set("destination.port", ev.DstPort)
	return appendJSON(b, o)
}

func ecsEvent(o object, ev *api.Event) {
	kind, outcome, class := "event", "success", ecsCategories[ev.Kind]
	if p := protocol.Of(ev); p != nil {
		class.category, class.typ = p.ECSCategory, p.ECSType
	}
	types := append([]string{}, class.typ...)
	traffic := ev.Kind != api.KindSyscall && ev.Kind != api.KindControl
	switch ev.Verdict {
	case api.VerdictDeny:
		if outcome = "failure"; traffic {
			types = append(types, "denied")
		}
	case api.VerdictError:
		outcome = "failure"
	case api.VerdictHold:
		outcome = "unknown"
	default:
		if traffic {
			types = append(types, "allowed")
		}
	}
	if ev.Kind == api.KindFinding {
		kind = "alert"
	}
	o["event"] = object{
		"kind": kind, "category": class.category, "type": types, "outcome": outcome, "module": "weir", "dataset": "weir.flows",
		"action": cmp.Or(ev.Action, ev.Syscall, string(ev.Verdict)), "id": recordID(ev), "sequence": ev.Seq,
		"severity": []int{0, 21, 47, 73, 99}[Rank(ev)], // the scale of Elastic's detection rules
	}
	o.set("event.reason", ev.Reason)
	o.set("event.duration", int64(ev.DurationMS*1e6))
}
