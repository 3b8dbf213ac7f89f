package llm

import (
	"bytes"
	"encoding/base64"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/aws/smithy-go/eventstream"
)

const awsType = "application/vnd.amazon.eventstream"

func split(api API, kind string, body []byte, step int) (docs []string, raw []byte) {
	s := NewSplitter(api, kind)
	emit := func(e Event) {
		if raw = append(raw, e.Raw...); len(bytes.TrimSpace(e.Doc)) > 0 {
			docs = append(docs, string(bytes.TrimSpace(e.Doc)))
		}
	}
	for piece := range slices.Chunk(body, step) {
		s.Split(piece, false, emit)
	}
	s.Split(nil, true, emit)
	return docs, raw
}

func awsMessages(payloads ...string) string {
	var out bytes.Buffer
	for _, payload := range payloads {
		message := eventstream.Message{Payload: []byte(payload)}
		message.Headers.Set(":event-type", eventstream.StringValue("chunk"))
		_ = eventstream.NewEncoder().Encode(&out, message)
	}
	return out.String()
}

func wrapped(doc string) string {
	return `{"bytes":"` + base64.StdEncoding.EncodeToString([]byte(doc)) + `","p":"abc"}`
}

func TestSplitterFindsEachDocument(t *testing.T) {
	const text = "data:1\r\ndata:2\n\n: note\ndata: 3"
	for _, c := range []struct {
		api        API
		kind, body string
		want       []string
	}{
		{None, "text/event-stream", text, []string{"1\r\n2", "3"}},
		{None, "application/x-ndjson", text, []string{"data:1", "data:2", ": note", "data: 3"}},
		{None, "application/json", `[{"a":"}\""},{}]`, []string{`[{"a":"}\""},{}]`}},
		{Gemini, "application/json", "[{\"a\":[\"}\"]}\r\n,{}]", []string{`{"a":["}"]}`, "{}"}},
		{BedrockInvoke, awsType, awsMessages(`{"a":1}`, wrapped(`{"b":2}`)), []string{`{"a":1}`, `{"b":2}`}},
	} {
		for _, step := range []int{1, 1000} {
			if got, _ := split(c.api, c.kind, []byte(c.body), step); !slices.Equal(got, c.want) {
				t.Errorf("%s in steps of %d: %q", c.kind, step, got)
			}
		}
	}
}

func TestAnEventKeepsItsFraming(t *testing.T) {
	for kind, around := range map[string]func(string) string{
		"text/event-stream": func(s string) string { return "event: e\r\ndata: {\r\nid: 1\r\ndata:" + s + "}\r\n\r\n" },
		"application/json":  func(s string) string { return "[ {" + s + "}" },
		awsType:             func(s string) string { return awsMessages(wrapped("{" + s + "}")) },
	} {
		var got []byte
		NewSplitter(Gemini, kind).Split([]byte(around(`"a":"old"`)), true, func(e Event) {
			got = append(got, e.With(bytes.ReplaceAll(e.Doc, []byte("old"), []byte("much newer")))...)
		})
		if want := around(`"a":"much newer"`); string(got) != want {
			t.Errorf("%s: %q", kind, got)
		}
	}
}

func FuzzSplitter(f *testing.F) {
	f.Add([]byte("data:1\r\ndata:2\n\n: note\ndata: {\"usage\":{\"input_tokens\":1}}"))
	f.Add([]byte(awsMessages(wrapped("{}"))))
	f.Fuzz(func(t *testing.T, body []byte) {
		for _, kind := range []string{"text/event-stream", "application/json", "application/jsonl", awsType} {
			whole, raw := split(Gemini, kind, body, len(body)+1)
			if bytewise, _ := split(Gemini, kind, body, 1); !slices.Equal(whole, bytewise) || !bytes.Equal(raw, body) {
				t.Fatalf("%s: %q at once, and %q byte by byte", kind, whole, bytewise)
			}
			var r Reply
			for _, doc := range whole {
				r.Read([]byte(doc))
			}
		}
	})
}

func TestReplies(t *testing.T) {
	want := Usage{Input: 100, Output: 7, Cached: 60}
	for name, events := range map[string]string{
		"anthropic": `{"content":[{"type":"tool_use","name":"f"}],"usage":{"input_tokens":40,"cache_read_input_tokens":60,"output_tokens":7}}`,
		"anthropic stream": `{"type":"message_start","message":{"usage":{"input_tokens":40,"cache_read_input_tokens":60,"output_tokens":1}}}
			{"type":"content_block_start","content_block":{"type":"tool_use","name":"f"}}
			{"type":"message_delta","usage":{"input_tokens":null,"output_tokens":7}}`,
		"anthropic passes": `{"content":[{"type":"server_tool_use","name":"f"}],"usage":{"input_tokens":10,"cache_read_input_tokens":60,"output_tokens":2,"iterations":[{"input_tokens":30,"output_tokens":5},{"input_tokens":10,"output_tokens":2}]}}`,
		"chat stream": `{"choices":[{"delta":{"tool_calls":[{"function":{"name":"f"}}]}}],"usage":null}
			{"choices":[{"delta":{"tool_calls":[{"function":{"arguments":"{}"}}]}}]}
			{"choices":[],"usage":{"prompt_tokens":100,"completion_tokens":7,"prompt_tokens_details":{"cached_tokens":60}}}`,
		"a gateway's chat": `{"choices":[{"message":{"tool_calls":[{"function":{"name":"f"}}]}}],"usage":{"prompt_tokens":100,"completion_tokens":7,"cache_read_input_tokens":60}}`,
		"responses stream": `{"type":"response.output_item.added","item":{"type":"function_call","name":"f"}}
			{"type":"response.output_item.done","item":{"type":"function_call","name":"f"}}
			{"type":"response.completed","response":{"output":[{"type":"function_call","name":"f"}],"usage":{"input_tokens":100,"output_tokens":7,"input_tokens_details":{"cached_tokens":60}}}}`,
		"gemini stream": `{"usageMetadata":{"promptTokenCount":100}}
			{"candidates":[{"content":{"parts":[{"functionCall":{"name":"f"}}]}}],"usageMetadata":{"promptTokenCount":100,"cachedContentTokenCount":60,"candidatesTokenCount":3,"thoughtsTokenCount":4}}`,
		"converse stream": `{"start":{"toolUse":{"name":"f"}}}
			{"usage":{"inputTokens":40,"outputTokens":7,"cacheReadInputTokens":60}}`,
	} {
		var r Reply
		for line := range strings.Lines(events) {
			r.Read([]byte(line))
		}
		if r.Usage() != want || !r.Counted || !slices.Equal(r.ToolCalls, []string{"f"}) {
			t.Errorf("%s: %+v, calls %q", name, r.Usage(), r.ToolCalls)
		}
	}

	var invoked, cut Reply
	invoked.ReadHeader(http.Header{"X-Amzn-Bedrock-Input-Token-Count": {"9"}, "X-Amzn-Bedrock-Output-Token-Count": {"2"}})
	if got := invoked.Usage(); got != (Usage{Input: 9, Output: 2}) {
		t.Errorf("from Bedrock's headers: %+v", got)
	}
	cut.Read([]byte(`{"type":"message_start","message":{"usage":{"input_tokens":40,"output_tokens":1}}}`))
	cut.Read([]byte(`{"type":"content_block_delta","delta":{"text":"` + strings.Repeat("a", 80) + `"}}`))
	if got := cut.Estimate(9999); cut.Counted || got != (Usage{Input: 40, Output: 20}) {
		t.Errorf("for a stream that was cut: %+v", got)
	}
}
