package export

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/weirproject/weir/pkg/internal/audit/flowlog"
	"github.com/weirproject/weir/pkg/internal/base/hclfile"
)

// hec is Splunk's HTTP Event Collector.
type hec struct {
	*endpoint
	// common is the part of the envelope that every event has.
	common []byte
	// unasked has the ids that a token with indexer acknowledgement was given.
	unasked []int64
}

const (
	// The collector keeps each id until it is asked about, and stops taking events when it has too many.
	askEvery, maxUnasked = 64, 4096
)

// recordFaults are the codes of Splunk's that are about an event. Its others with the status 400 are about a setting.
var recordFaults = []int{6, 12, 13, 15}

func decodeHEC(r *hclfile.Reader) transport {
	r.Require("token")
	h := &hec{endpoint: decodeEndpoint(r, "/services/collector/event", "Splunk")}
	h.more = http.Header{"X-Splunk-Request-Channel": {uuid.NewString()}}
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
	reply, err := h.post(ctx, h.url, b)
	var result struct {
		Code  *int
		AckID *int64
	}
	if a, ok := errors.AsType[*answer](err); ok {
		reply = a.body
	}
	_ = json.Unmarshal(reply, &result) // not every collector has Splunk's replies
	if err == nil && result.AckID != nil {
		h.collectAcks(ctx, *result.AckID)
	} else if result.Code == nil || slices.Contains(recordFaults, *result.Code) {
		err = blame(err, http.StatusBadRequest)
	}
	return blame(err, http.StatusRequestEntityTooLarge)
}

func (h *hec) collectAcks(ctx context.Context, id int64) {
	if h.unasked = append(h.unasked[max(0, len(h.unasked)-maxUnasked):], id); id%askEvery != 0 {
		return
	}
	base, _, _ := strings.Cut(h.url, "/services/collector")
	question, _ := json.Marshal(map[string][]int64{"acks": h.unasked})
	var result struct{ Acks map[int64]bool }
	if reply, err := h.post(ctx, base+"/services/collector/ack", question); err == nil && json.Unmarshal(reply, &result) == nil {
		h.unasked = slices.DeleteFunc(h.unasked, func(id int64) bool { return result.Acks[id] })
	}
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
