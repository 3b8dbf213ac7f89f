package export

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/weirproject/weir/pkg/internal/audit/export/format"
	"github.com/weirproject/weir/pkg/internal/audit/flowlog"
	"github.com/weirproject/weir/pkg/internal/base/hclfile"
)

// otlp is OpenTelemetry's logs protocol, as JSON over HTTP.
type otlp struct{ *endpoint }

func decodeOTLP(r *hclfile.Reader) transport {
	o := otlp{decodeEndpoint(r, "/v1/logs", "Bearer")}
	if header := r.String("token_header"); header != "" && r.Require("token") {
		if o.header, o.prefix = header, ""; !httpguts.ValidHeaderFieldName(header) {
			r.Errorf("token_header", "%q is not a header's name", header)
		}
	}
	return o
}

func (o otlp) send(ctx context.Context, records []record) error {
	attribute := func(b []byte, key, value string) []byte {
		if value == "" {
			return b
		}
		return append(flowlog.AppendString(fmt.Appendf(b, `,{"key":%q,"value":{"stringValue":`, key), value), "}}"...)
	}
	b := []byte(`{"resourceLogs":[{"resource":{"attributes":[{"key":"service.name","value":{"stringValue":"weir"}}`)
	b = attribute(b, "host.name", records[0].event.Node)
	b = append(b, `]},"scopeLogs":[{"scope":{"name":"weir.flows"},"logRecords":[`...)
	for i, r := range records {
		if i > 0 {
			b = append(b, ',')
		}
		ev := r.event
		severity := []int{9, 11, 13, 17, 21}[format.Rank(ev)] // INFO, INFO3, WARN, ERROR, FATAL
		b = fmt.Appendf(b, `{"timeUnixNano":"%d","severityNumber":%d,"severityText":`, ev.Time.UnixNano(), severity)
		b = append(flowlog.AppendString(b, string(ev.Severity)), `,"body":{"stringValue":`...)
		b = fmt.Appendf(appendQuoted(b, r.text), `},"attributes":[{"key":"weir.seq","value":{"intValue":"%d"}}`, ev.Seq)
		b = attribute(b, "weir.id", ev.ID)
		b = attribute(b, "weir.sandbox", ev.Sandbox)
		b = attribute(b, "weir.kind", string(ev.Kind))
		b = attribute(b, "weir.verdict", string(ev.Verdict))
		b = attribute(b, "weir.reason", string(ev.Reason))
		b = attribute(b, "gen_ai.request.model", ev.Model)
		b = countAttribute(b, "gen_ai.usage.input_tokens", ev.InputTokens)
		b = countAttribute(b, "gen_ai.usage.output_tokens", ev.OutputTokens)
		b = countAttribute(b, "gen_ai.usage.cache_read.input_tokens", ev.CachedTokens)
		b = countAttribute(b, "gen_ai.usage.cache_creation.input_tokens", ev.CacheWriteTokens)
		b = listAttribute(b, "weir.tool_calls", ev.ToolCalls)
		b = append(listAttribute(b, "weir.redacted", ev.Redacted), "]}"...)
	}
	reply, err := o.post(ctx, o.url, append(b, "]}]}]}"...))
	if err != nil {
		return blame(err, http.StatusBadRequest, http.StatusRequestEntityTooLarge, http.StatusUnprocessableEntity, http.StatusInternalServerError)
	}
	var result struct {
		PartialSuccess struct {
			RejectedLogRecords json.Number
			ErrorMessage       string
		}
	}
	_ = json.Unmarshal(reply, &result) // an empty reply is a success too
	if n, _ := result.PartialSuccess.RejectedLogRecords.Int64(); n > 0 {
		token, _ := o.authorization(ctx) // it has just been read
		why := strings.TrimSuffix("the collector did not keep all of a batch: "+wordsOf([]byte(result.PartialSuccess.ErrorMessage), strings.TrimPrefix(token, o.prefix)), ": ")
		if n >= int64(len(records)) {
			return &rejection{why: why, answer: &answer{status: http.StatusOK, words: why}}
		}
		return &rejection{why: why, some: int(n)}
	}
	return nil
}

func countAttribute(b []byte, key string, n int64) []byte {
	if n == 0 {
		return b
	}
	return fmt.Appendf(b, `,{"key":%q,"value":{"intValue":"%d"}}`, key, n)
}

func listAttribute(b []byte, key string, items []string) []byte {
	if len(items) == 0 {
		return b
	}
	b = fmt.Appendf(b, `,{"key":%q,"value":{"arrayValue":{"values":[`, key)
	for _, item := range items {
		b = append(flowlog.AppendString(append(b, `{"stringValue":`...), item), "},"...)
	}
	return append(b[:len(b)-1], "]}}}"...)
}
