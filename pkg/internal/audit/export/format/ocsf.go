package format

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/miekg/dns"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/protocol"
)

const (
	ocsfVersion = "1.8.0"
	ocsfOther   = 99

	classProcess   = 1007
	classFinding   = 2004
	classNetwork   = 4001
	classHTTP      = 4002
	classDNS       = 4003
	classAPI       = 6003
	classDatastore = 6005
)

// ocsfVerdicts gives the action_id and the disposition_id of a verdict.
var ocsfVerdicts = map[api.Verdict][2]int{
	api.VerdictAllow: {1, 1},  // Allowed, Allowed
	api.VerdictDeny:  {2, 2},  // Denied, Blocked
	api.VerdictHold:  {3, 14}, // Observed, Delayed
	api.VerdictFlag:  {3, 15}, // Observed, Detected
	api.VerdictError: {0, 27}, // Unknown, Error
}

// ocsfMethods is in the order of HTTP Activity's activity_id, from 1.
var ocsfMethods = []string{"CONNECT", "DELETE", "GET", "HEAD", "OPTIONS", "POST", "PUT", "TRACE", "PATCH"}

func appendOCSF(b []byte, ev *api.Event, native []byte) []byte {
	o := object{"time": ev.Time.UnixMilli(), "severity_id": Rank(ev) + 1, "message": cmp.Or(ev.Detail, summary(ev))}
	o["metadata"] = object{
		"version": ocsfVersion, "profiles": []string{"host", "security_control"}, "log_name": "flows",
		"product": object{"name": product, "vendor_name": product},
		"uid":     recordID(ev), "correlation_uid": cmp.Or(ev.Flow, ev.ID), "sequence": ev.Seq,
	}
	o["device"] = object{"hostname": ev.Node, "type_id": 1}
	o["action_id"], o["disposition_id"] = ocsfVerdicts[ev.Verdict][0], ocsfVerdicts[ev.Verdict][1]
	if ev.Kind == api.KindFinding && ev.Action == "redact" {
		o["action_id"], o["disposition_id"] = 4, 11 // Modified, Corrected
	}
	// OCSF's ai_operation profile does not apply to HTTP Activity, so a model call's fields stay here.
	o["unmapped"] = own(native, "time", "node", "severity", "detail", "count", "policy", "rule", "path", "statement")
	o.set("policy.name", ev.Policy)
	o.set("firewall_rule.name", ev.Rule)
	o.set("firewall_rule.desc", ev.RuleDescription)
	o.set("status_detail", ev.Reason)
	o.set("count", ev.Count)
	o.set("duration", int64(ev.DurationMS))

	class, activity := ocsfClass(o, ev)
	if ev.Kind != api.KindControl && ev.Kind != api.KindFinding {
		o.set("actor.user.name", ev.Owner)
		if ev.Process != "" && ev.PID != 0 {
			o.put("actor.process", object{"pid": ev.PID, "name": path.Base(ev.Process), "path": ev.Process})
		}
	}
	o["category_uid"], o["class_uid"], o["activity_id"], o["type_uid"] = class/1000, class, activity, class*100+activity
	return appendJSON(b, o)
}

// ocsfClass adds the members that belong to the event's class.
func ocsfClass(o object, ev *api.Event) (class, activity int) {
	other := func(name string) int {
		o["activity_name"] = cmp.Or(name, summary(ev))
		return ocsfOther
	}
	guest := object{"app_name": "sandbox", "app_uid": ev.Sandbox}

	switch ev.Kind {
	case api.KindFinding:
		evidence := object{}
		ocsfEndpoints(evidence, ev)
		evidence.set("url.path", ev.Path)
		o["evidences"], o["is_alert"] = []object{evidence}, true
		o["finding_info"] = object{"uid": recordID(ev), "title": summary(ev)}
		o.set("unmapped.statement", ev.Statement)
		return classFinding, 1
	case api.KindSyscall:
		o["actor"], o["process"] = guest, object{"pid": ev.PID}
		if strings.HasPrefix(ev.Syscall, "execve") {
			o.set("process.cmd_line", strings.Join(ev.Args, " "))
			return classProcess, 1
		}
		return classProcess, other(ev.Syscall)
	case api.KindControl:
		o["actor"] = object{"user": object{"name": cmp.Or(ev.Actor, "weir")}}
		o["api"], o["src_endpoint"] = object{"operation": ev.Action}, object{"hostname": ev.Node}
		o.set("unmapped.path", ev.Path)
		if ev.Sandbox != "" {
			o["resources"] = []object{{"uid": ev.Sandbox, "type": "sandbox"}}
		}
		return classAPI, other(ev.Action)
	case api.KindSQL:
		ocsfEndpoints(o, ev)
		o["actor"], o["database"] = guest, object{"name": cmp.Or(ev.Database, ev.DstHost), "type_id": 1}
		if ev.Statement == "" {
			return classDatastore, 3 // Connect
		}
		o["query_info"] = object{"uid": ev.ID, "query_string": ev.Statement}
		return classDatastore, 4 // Query
	}

	ocsfEndpoints(o, ev)
	o.put("connection_info.direction_id", 2) // Outbound
	o.set("connection_info.uid", ev.ConnID)
	o.set("connection_info.protocol_name", transport(ev))
	o.set("traffic.bytes_out", ev.BytesOut)
	o.set("traffic.bytes_in", ev.BytesIn)
	switch ev.Kind {
	case api.KindHTTP:
		o["http_request"] = object{"uid": ev.ID, "url": object{"hostname": ev.DstHost, "path": ev.Path}}
		o.set("http_response.code", ev.Status)
		if i := slices.Index(ocsfMethods, ev.Method); i >= 0 {
			o.set("http_request.http_method", ev.Method)
			return classHTTP, i + 1
		}
		return classHTTP, other("other method")
	case api.KindDNS:
		// The name is the question, and the address that of the server that was asked.
		if delete(o, "dst_endpoint"); address(ev.DstIP) != "" {
			o["dst_endpoint"] = object{"ip": ev.DstIP, "port": ev.DstPort}
		}
		o.put("query.hostname", ev.DstHost)
		o.set("query.type", ev.QType)
		if code, ok := dns.StringToRcode[ev.RCode]; ok {
			o["rcode_id"] = code
		}
		return classDNS, 6 // Traffic
	}
	o.set("unmapped.path", ev.Path)
	class, activity = classNetwork, 6 // Traffic
	if p := protocol.Of(ev); p != nil && p.OCSFClass != 0 {
		class = p.OCSFClass
	}
	switch ev.Verdict {
	case api.VerdictDeny:
		activity = 5 // Refuse
	case api.VerdictError:
		activity = 4 // Fail
	}
	return class, activity
}

func ocsfEndpoints(o object, ev *api.Event) {
	o.put("src_endpoint.uid", ev.Sandbox)
	o.set("src_endpoint.ip", address(ev.SrcIP))
	o.set("src_endpoint.port", ev.SrcPort)
	o.set("dst_endpoint.hostname", ev.DstHost)
	o.set("dst_endpoint.ip", address(ev.DstIP))
	if o["dst_endpoint"] != nil {
		o.set("dst_endpoint.port", ev.DstPort)
	}
}
