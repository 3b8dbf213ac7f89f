// Package format writes an event in the formats that security tools read: OCSF,
// ECS and CEF. It must not know how a record travels. Every record is one line
// without control characters, whatever a guest put into the event.
package format

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/audit/flowlog"
	"github.com/weirproject/weir/pkg/internal/base/protocol"
)

// Format appends the record of an event, given also as its line in the native log.
type Format func(b []byte, ev *api.Event, native []byte) []byte

// Formats holds every format by its name.
var Formats = map[string]Format{
	"json": func(b []byte, _ *api.Event, native []byte) []byte { return append(b, native...) },
	"ocsf": appendOCSF,
	"ecs":  appendECS,
	"cef":  appendCEF,
}

// Names lists the formats.
func Names() []string { return slices.Sorted(maps.Keys(Formats)) }

const product = "Weir"

// Rank is 0 for info, up to 4 for critical.
func Rank(ev *api.Event) int { return max(0, slices.Index(api.Severities, ev.Severity)) }

// summary is a short sentence in Weir's own words: nothing in it comes from a guest.
func summary(ev *api.Event) string {
	text := string(ev.Kind) + " " + string(ev.Verdict)
	if why := cmp.Or(string(ev.Reason), ev.Action); why != "" {
		text += ": " + why
	}
	return text
}

// recordID is unique to a record, where an event's ID is shared by a flow's records.
func recordID(ev *api.Event) string { return ev.ID + "-" + strconv.FormatUint(ev.Seq, 10) }

// transport returns "tcp", "udp", or "" if the event does not tell.
func transport(ev *api.Event) string {
	switch p := protocol.Of(ev); {
	case ev.Protocol == "tcp" || ev.Protocol == "udp":
		return ev.Protocol
	case p != nil && !p.Unread && !p.Datagram:
		return "tcp"
	}
	return ""
}

// address keeps out of a field of type IP what would get the whole record rejected.
func address(text string) string {
	if _, err := netip.ParseAddr(text); err != nil {
		return ""
	}
	return text
}

// object is a JSON object under construction.
type object map[string]any

// set puts a value at a dotted path, unless it is zero.
func (o object) set(path string, value any) {
	if !reflect.ValueOf(value).IsZero() {
		o.put(path, value)
	}
}

func (o object) put(path string, value any) {
	key, rest, nested := strings.Cut(path, ".")
	if !nested {
		o[key] = value
		return
	}
	inner, ok := o[key].(object)
	if !ok {
		inner = object{}
		o[key] = inner
	}
	inner.put(rest, value)
}

// own returns the native record's members, less those that a format has a place for.
func own(native []byte, mapped ...string) object {
	var members map[string]json.RawMessage
	_ = json.Unmarshal(native, &members) // it was read as an event already
	o := make(object, len(members))
	for key, value := range members {
		if !slices.Contains(mapped, key) {
			o[key] = value
		}
	}
	return o
}

func appendJSON(b []byte, value any) []byte {
	switch v := value.(type) {
	case object:
		b = append(b, '{')
		for i, key := range slices.Sorted(maps.Keys(v)) {
			if i > 0 {
				b = append(b, ',')
			}
			b = appendJSON(append(flowlog.AppendString(b, key), ':'), v[key])
		}
		return append(b, '}')
	case json.RawMessage:
		return append(b, v...)
	}
	switch v := reflect.ValueOf(value); {
	case v.Kind() == reflect.Slice:
		b = append(b, '[')
		for i := range v.Len() {
			if i > 0 {
				b = append(b, ',')
			}
			b = appendJSON(b, v.Index(i).Interface())
		}
		return append(b, ']')
	case v.Kind() == reflect.Bool:
		return strconv.AppendBool(b, v.Bool())
	case v.CanInt():
		return strconv.AppendInt(b, v.Int(), 10)
	case v.CanUint():
		return strconv.AppendUint(b, v.Uint(), 10)
	default:
		return flowlog.AppendString(b, v.String())
	}
}
