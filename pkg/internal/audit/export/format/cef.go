package format

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/weirproject/weir/pkg/api"
)

// maxCEFValue is the length of CEF's longest common string fields.
const maxCEFValue = 1023

func appendCEF(b []byte, ev *api.Event, _ []byte) []byte {
	signature := string(ev.Kind) + ":" + cmp.Or(string(ev.Reason), ev.Action, string(ev.Verdict))
	b = fmt.Appendf(b, "CEF:0|%s|%s|%d|", product, product, api.EventSchema)
	b = append(appendCEFText(b, signature, '|'), '|')
	b = append(appendCEFText(b, summary(ev), '|'), '|')
	b = fmt.Appendf(b, "%d|rt=%d", []int{1, 3, 5, 8, 10}[Rank(ev)], ev.Time.UnixMilli())

	add := func(key string, value any) bool {
		if reflect.ValueOf(value).IsZero() {
			return false
		}
		b = appendCEFText(fmt.Appendf(b, " %s=", key), fmt.Sprint(value), '=')
		return true
	}
	custom := func(key, label string, value any) {
		if add(key, value) {
			add(key+"Label", label)
		}
	}
	var tags, charges []string
	for _, c := range ev.Charges {
		charges = append(charges, c.Budget+":"+strconv.FormatFloat(c.Amount, 'f', -1, 64))
	}
	for _, key := range slices.Sorted(maps.Keys(ev.Tags)) {
		tags = append(tags, key+":"+ev.Tags[key])
	}
	add("externalId", ev.ID)
	add("dvchost", ev.Node)
	add("cat", ev.Kind)
	add("act", ev.Verdict)
	add("reason", ev.Reason)
	add("cnt", ev.Count)
	add("suser", ev.Actor)
	add("src", address(ev.SrcIP))
	add("spt", ev.SrcPort)
	add("spid", ev.PID)
	add("sproc", ev.Process)
	add("dhost", ev.DstHost)
	if ip := address(ev.DstIP); strings.Contains(ip, ":") {
		custom("c6a3", "Destination IPv6 Address", ip)
	} else {
		add("dst", ip)
	}
	add("dpt", ev.DstPort)
	add("proto", strings.ToUpper(transport(ev)))
	add("app", ev.Protocol)
	// CEF counts from the source to the destination as inbound.
	add("in", ev.BytesOut)
	add("out", ev.BytesIn)
	add("requestMethod", cmp.Or(ev.Method, ev.QType, ev.Syscall, ev.Action))
	add("request", cmp.Or(ev.Statement, ev.Path, strings.Join(ev.Args, " ")))
	add("outcome", ev.RCode)
	add("destinationServiceName", ev.Database)
	add("fileHash", ev.Fingerprint)
	custom("cn1", "seq", ev.Seq)
	custom("cn2", "status", ev.Status)
	custom("cn3", "duration_ms", int64(ev.DurationMS))
	custom("cs1", "sandbox", ev.Sandbox)
	custom("cs2", "policy", ev.Policy)
	custom("cs3", "rule", ev.Rule)
	custom("cs4", "credentials", strings.Join(ev.Credentials, ","))
	custom("cs5", "detector", ev.Detector)
	custom("cs6", "labels", strings.Join(ev.Labels, ","))
	custom("flexString1", "tags", strings.Join(tags, ","))
	custom("flexString2", "flow", ev.Flow)
	// CEF's custom slots are used up, so these have keys of Weir's own.
	add("weirOwner", ev.Owner)
	add("weirRuleDescription", ev.RuleDescription)
	add("weirRuleOwner", ev.RuleOwner)
	add("weirRuleTicket", ev.RuleTicket)
	add("weirRuleExpires", ev.RuleExpires)
	add("weirCommand", ev.Command)
	add("weirCharges", strings.Join(charges, ","))
	add("weirCheckpoint", ev.Checkpoint)
	add("weirPreviousCheckpoint", ev.PreviousCheckpoint)
	add("weirSignature", ev.Signature)
	add("weirModel", ev.Model)
	add("weirInputTokens", ev.InputTokens)
	add("weirOutputTokens", ev.OutputTokens)
	add("weirCachedTokens", ev.CachedTokens)
	add("weirCacheWriteTokens", ev.CacheWriteTokens)
	add("weirToolCalls", strings.Join(ev.ToolCalls, ","))
	add("weirRedacted", strings.Join(ev.Redacted, ","))
	if ev.Kind == api.KindFinding {
		add("weirAction", ev.Action)
	}
	add("msg", ev.Detail)
	return b
}

// appendCEFText escapes the backslash and the delimiter, | in the header and =
// in the extension. CEF has no escape for other controls, so they are replaced.
func appendCEFText(b []byte, text string, delimiter rune) []byte {
	for i, r := range text {
		switch {
		case i >= maxCEFValue:
			return b
		case r == '\\' || r == delimiter:
			b = append(b, '\\', byte(r))
		case r == '\n' && delimiter == '=':
			b = append(b, `\n`...)
		case r == '\r' && delimiter == '=':
			b = append(b, `\r`...)
		case unicode.IsPrint(r):
			b = append(b, string(r)...)
		default:
			b = append(b, string(unicode.ReplacementChar)...)
		}
	}
	return b
}
