package llm

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/weirproject/weir/pkg/internal/wire/jsonstring"
)

const (
	// maxTokens is more than any reply counts. It keeps sums from overflowing.
	maxTokens = 1 << 40
	// MaxToolCalls is how many of a flow's tool calls are named, and maxName how long a name can be.
	MaxToolCalls = 256
	maxName      = 256
	// maxReasoning is how much of one reply's signed text is kept.
	maxReasoning = 1 << 20
	// bytesPerToken is the usual size of a token, for estimates.
	bytesPerToken = 4
)

// Usage is a count of tokens. Input includes Cached and CacheWrite.
type Usage struct{ Input, Output, Cached, CacheWrite int64 }

// Plus returns the sum of two counts.
func (u Usage) Plus(v Usage) Usage {
	sum := func(a, b int64) int64 { return min(a+b, maxTokens) }
	return Usage{sum(u.Input, v.Input), sum(u.Output, v.Output), sum(u.Cached, v.Cached), sum(u.CacheWrite, v.CacheWrite)}
}

// atLeast joins two running totals, either of which may lack a field.
func (u Usage) atLeast(v Usage) Usage {
	return Usage{max(u.Input, v.Input), max(u.Output, v.Output), max(u.Cached, v.Cached), max(u.CacheWrite, v.CacheWrite)}
}

// usagePaths are where a document can have its counts.
var usagePaths = []string{"usage", "message.usage", "response.usage", "usageMetadata", "metadata.usage", "amazon-bedrock-invocationMetrics"}

// counts reads an object of any provider's. Those of Anthropic and Bedrock leave
// the cache out of the input, which apart says.
func counts(o gjson.Result) (u Usage, apart, ok bool) {
	sum := func(paths ...string) (total int64) {
		for _, path := range paths {
			if n := o.Get(path); n.Type == gjson.Number && n.Num >= 0 {
				total, ok = total+int64(min(n.Num, maxTokens)), true
			}
		}
		return total
	}
	// Gateways repeat one count under the names of several providers.
	u.Cached = max(sum("cache_read_input_tokens"), sum("cacheReadInputTokens"), sum("cacheReadInputTokenCount"))
	u.CacheWrite = max(sum("cache_creation_input_tokens"), sum("cacheWriteInputTokens"), sum("cacheWriteInputTokenCount"))
	apart = ok && !o.Get("prompt_tokens").Exists()
	u.Cached = max(u.Cached, sum("prompt_tokens_details.cached_tokens"), sum("input_tokens_details.cached_tokens"), sum("cachedContentTokenCount"))
	u.CacheWrite = max(u.CacheWrite, sum("prompt_tokens_details.cache_write_tokens"), sum("input_tokens_details.cache_write_tokens"))
	ok = false
	u.Input = max(sum("input_tokens"), sum("prompt_tokens"), sum("inputTokens"), sum("inputTokenCount"), sum("promptTokenCount", "toolUsePromptTokenCount"))
	u.Output = max(sum("output_tokens"), sum("completion_tokens"), sum("outputTokens"), sum("outputTokenCount"), sum("candidatesTokenCount", "thoughtsTokenCount"))
	// Anthropic lists the passes of one call, of which its totals leave some out.
	var passes Usage
	for _, pass := range o.Get("iterations").Array() {
		if !pass.Get("iterations").Exists() {
			each, _, _ := counts(pass)
			passes = passes.Plus(each)
		}
	}
	return u.atLeast(passes), apart, ok
}

// Reply gathers what the events of one reply say.
type Reply struct {
	// Model is the one that the reply names, if it does.
	Model     string
	ToolCalls []string
	// Reasoning is the signed text.
	Reasoning []byte
	// Counted says that the reply has given its final count, and Ended that an
	// event has closed it. Failed says that this was an error before any work.
	Counted, Ended, Failed bool

	usage Usage
	apart bool
	// streamed is the size of the text that has come in pieces.
	streamed int
	// itemized says that the reply gave its items one by one, before it listed them again.
	itemized bool
}

// Usage returns the count so far.
func (r *Reply) Usage() Usage {
	u := r.usage
	if r.apart {
		u.Input += u.Cached + u.CacheWrite
	}
	return u
}

// Estimate fills in a count that the reply did not give, from the size of the
// request and of the text that was streamed.
func (r *Reply) Estimate(sent int64) Usage {
	tokens := func(size int64) int64 { return (size + bytesPerToken - 1) / bytesPerToken }
	u := r.Usage()
	u.Input, u.Output = cmp.Or(u.Input, tokens(sent)), max(u.Output, tokens(int64(r.streamed)))
	return u
}

// ReadHeader takes the count that Bedrock gives beside a maker's own reply.
func (r *Reply) ReadHeader(h http.Header) {
	for name, count := range map[string]*int64{
		"Input": &r.usage.Input, "Output": &r.usage.Output, "Cache-Read-Input": &r.usage.Cached, "Cache-Write-Input": &r.usage.CacheWrite,
	} {
		if n, err := strconv.ParseUint(h.Get("X-Amzn-Bedrock-"+name+"-Token-Count"), 10, 40); err == nil {
			*count, r.Counted, r.apart = int64(n), true, true
		}
	}
}

// fields is the top of a document, so that each of many paths need not search all of it.
type fields map[string]gjson.Result

// Get returns the value at a path.
func (f fields) Get(path string) gjson.Result {
	key, rest, deeper := strings.Cut(path, ".")
	if value := f[key]; !deeper || !value.Exists() {
		return value
	}
	return f[key].Get(rest)
}

// Read takes in one event's document.
func (r *Reply) Read(doc []byte) {
	if !jsonstring.Valid(doc) {
		return
	}
	event := fields(gjson.ParseBytes(doc).Map())
	kind := event.Get("type").Str
	r.readText(doc)
	for _, path := range usagePaths {
		if o := event.Get(path); o.IsObject() {
			u, apart, ok := counts(o)
			r.usage, r.apart = r.usage.atLeast(u), r.apart || apart
			r.Counted = r.Counted || ok && kind != "message_start"
		}
	}
	if r.Model == "" {
		r.Model = name(cmp.Or(event.Get("model").Str, event.Get("message.model").Str, event.Get("response.model").Str, event.Get("modelVersion").Str))
	}
	r.readCalls(event, kind)
	r.Failed = kind == "error" && r.streamed == 0 || kind == "response.failed" && r.streamed == 0 && !r.Counted
	r.Ended = slices.Contains([]string{"message_stop", "error", "response.completed", "response.incomplete", "response.failed", "response.done"}, kind)
}

func (r *Reply) readText(doc []byte) {
	for s := range jsonstring.All(doc) {
		role := RoleOf(doc, s)
		if role.Piece || role.Signed {
			r.streamed += s.To - s.From
		}
		if role.Signed && len(r.Reasoning)+s.To-s.From <= maxReasoning {
			r.Reasoning = jsonstring.Unescape(r.Reasoning, doc[s.From:s.To])
		}
	}
}

// callPaths lead to the names of tool calls, in the APIs that have a field for them.
var callPaths = []string{
	"choices.#.message.tool_calls.#.function.name", "choices.#.message.tool_calls.#.custom.name", "choices.#.message.function_call.name",
	"choices.#.delta.tool_calls.#.function.name", "choices.#.delta.tool_calls.#.custom.name", "choices.#.delta.function_call.name",
	"candidates.#.content.parts.#.functionCall.name",
	"output.message.content.#.toolUse.name", "start.toolUse.name", "contentBlockStart.start.toolUse.name",
}

func (r *Reply) readCalls(event fields, kind string) {
	if strings.HasSuffix(kind, "delta") {
		return
	}
	for _, path := range callPaths {
		r.called(event.Get(path))
	}
	items := slices.Concat(event.Get("content").Array(), event.Get("content_block").Array(), event.Get("output").Array())
	if kind == "response.output_item.done" {
		items, r.itemized = event.Get("item").Array(), true
	} else if !r.itemized {
		items = append(items, event.Get("response.output").Array()...)
	}
	for _, item := range items {
		kind := item.Get("type").Str
		if tool, isCall := strings.CutSuffix(kind, "_call"); isCall || strings.HasSuffix(kind, "tool_use") {
			r.call(cmp.Or(item.Get("name").Str, tool))
		}
	}
}

func (r *Reply) called(names gjson.Result) {
	if !names.IsArray() {
		r.call(names.Str)
		return
	}
	for _, each := range names.Array() {
		r.called(each)
	}
}

func (r *Reply) call(tool string) {
	if tool != "" && len(r.ToolCalls) < MaxToolCalls {
		r.ToolCalls = append(r.ToolCalls, name(tool))
	}
}

// ModelOf returns the model that a request names, at less cost than Describe.
func ModelOf(body []byte) string {
	// gjson would take longer to skip a prompt than the scanner takes to search it.
	for s := range jsonstring.All(body) {
		if !s.Key && string(s.Path) == "model" {
			return name(gjson.ParseBytes(body[s.From-1 : s.To+1]).Str)
		}
	}
	return ""
}

// name returns a bounded copy, which keeps no document in memory.
func name(s string) string { return strings.Clone(s[:min(len(s), maxName)]) }
