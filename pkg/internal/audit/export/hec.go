package export

import (
	"context"
	"fmt"

	"github.com/weirproject/weir/pkg/internal/audit/flowlog"
	"github.com/weirproject/weir/pkg/internal/base/hclfile"
)

// hec is Splunk's HTTP Event Collector.
type hec struct {
	*endpoint
	// common is the part of the envelope that every event has.
	common []byte
}

func decodeHEC(r *hclfile.Reader) transport {
	r.Require("token")
	h := &hec{endpoint: decodeEndpoint(r, "/services/collector/event", "Splunk")}
	for _, member := range [][2]string{{"source", "weir"}, {"sourcetype", "weir:flows"}, {"index", ""}} {
		if value := r.StringOr(member[0], member[1]); value != "" {
			h.common = flowlog.AppendString(fmt.Appendf(h.common, ",%q:", member[0]), value)
		}
	}
	return h
}

func (h *hec) send(ctx context.Context, records []record) error {
	var b []byte
	for _, r := range records {
		ms := r.event.Time.UnixMilli()
		b = flowlog.AppendString(fmt.Appendf(b, `{"time":%d.%03d,"host":`, ms/1000, ms%1000), r.event.Node)
		b = append(append(b, h.common...), `,"event":`...)
		if r.text[0] == '{' {
			b = append(b, r.text...)
		} else {
			b = appendQuoted(b, r.text)
		}
		b = append(b, "}\n"...)
	}
	_, err := h.post(ctx, b)
	return err
}

// appendQuoted appends a record, which has no control character, as a JSON string.
func appendQuoted(b, text []byte) []byte {
	b = append(b, '"')
	for _, c := range text {
		if c == '"' || c == '\\' {
			b = append(b, '\\')
		}
		b = append(b, c)
	}
	return append(b, '"')
}
