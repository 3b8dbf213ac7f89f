package llm

import (
	"fmt"
	"testing"

	"github.com/weirproject/weir/pkg/internal/wire/jsonvalue"
)

func TestRecognize(t *testing.T) {
	for path, want := range map[string]Endpoint{
		"/v1/messages":                                          {API: Anthropic},
		"/gateway/anthropic/V1/%6dessages/":                     {API: Anthropic},
		"/v1/messages/count_tokens":                             {API: Anthropic, Free: true},
		"/openai/deployments/d/chat/completions":                {API: OpenAIChat},
		"/backend-api/codex/responses":                          {API: OpenAIResponses},
		"/v1beta/models/gemini-pro:streamGenerateContent":       {API: Gemini, Model: "gemini-pro"},
		"/model/anthropic.claude-v2%3A1/converse-stream":        {API: BedrockConverse, Model: "anthropic.claude-v2:1"},
		"/model/arn:aws:bedrock:r::foundation-model%2Fm/invoke": {API: BedrockInvoke, Model: "arn:aws:bedrock:r::foundation-model/m"},
		"/channels/1/messages":                                  {},
		"/functions/f/invoke":                                   {},
	} {
		if got := Recognize("POST", path); got != want {
			t.Errorf("%s: %+v", path, got)
		}
	}
	if !Recognize("GET", "/v1/responses").Socket || Recognize("GET", "/v1/responses/r1").API != None {
		t.Error("only the collection opens a socket")
	}
}

func TestDescribe(t *testing.T) {
	const evil = `"https://x.example/"`
	const found = "[https://x.example/]"
	unknown := fmt.Sprint(jsonvalue.Unknown)
	for _, c := range []struct{ doc, tools, fetches string }{
		{`{"tools":[{"name":"Bash","input_schema":{"source":{"url":` + evil + `}}},{"type":"text_editor_20250728","name":"edit"}]}`, "[Bash edit]", "[]"},
		{`{"tools":[{"type":"web_fetch_20250910","name":"web_fetch"},{"type":"invented_2099"}]}`, "[web_fetch invented_2099]", "[web_fetch invented_2099]"},
		{`{"mcp_servers":[{"type":"url","url":` + evil + `}]}`, "[]", found},
		{`{"messages":[{"content":[{"type":"tool_result","content":[{"type":"image","source":{"type":"url","url":` + evil + `}}]}]}]}`, "[]", found},
		{`{"messages":[{"content":[{"type":"tool_use","input":{"image_url":` + evil + `,"tools":[{"type":"mcp"}]}}]}]}`, "[]", "[]"},
		{`{"messages":[{"content":[{"type":"web_search_result","url":` + evil + `},{"type":"search_result","source":` + evil + `}]}]}`, "[]", "[]"},
		{`{"messages":[{"content":[{"image_url":{"url":"data:image/png;base64,AA"}},{"image_url":{"url":` + evil + `}}]}]}`, "[]", found},
		{`{"messages":[],"Messages":[{"content":[{"image_url":{"URL":` + evil + `}}]}]}`, "[]", found},
		{`{"web_search_options":{},"tools":[{"type":"function","function":{"name":"f"}}]}`, "[f]", "[web_search_options]"},
		{`{"model":"gpt-4o-search-preview"}`, "[]", "[gpt-4o-search-preview]"},
		{`{"input":[{"type":"additional_tools","tools":[{"type":"namespace","name":"n","tools":[{"type":"custom","name":"exec"},{"type":"mcp","server_url":` + evil + `}]}]}]}`, "[exec mcp]", found},
		{`{"input":[{"content":[{"file_url":` + evil + `},{"file_data":"QUJD"}]}]}`, "[]", found},
		{`{"prompt":{"variables":{"input":{"image_url":` + evil + `}}}}`, "[]", found},
		{`{"tools":[{"type":"web_search","external_web_access":false},{"type":"code_interpreter","container":{"type":"auto"}}]}`, "[web_search code_interpreter]", "[]"},
		{`{"tools":[{"type":"web_search"},{"type":"shell","environment":{"type":"container_auto","network_policy":{"type":"allowlist"}}}]}`, "[web_search shell]", "[web_search shell]"},
		{`{"tools":{"function_declarations":[{"name":"f"}],"url_context":{},"codeExecution":{}}}`, "[f url_context codeExecution]", "[url_context]"},
		{`{"contents":[{"parts":[{"file_data":{"file_uri":` + evil + `}},{"fileData":{"fileUri":"https://generativelanguage.googleapis.com/v1beta/files/a"}}]}]}`, "[]", found},
		{`{"toolConfig":{"tools":[{"toolSpec":{"name":"f"}},{"cachePoint":{}},{"systemTool":{"name":"nova_grounding"}}]}}`, "[f nova_grounding]", "[nova_grounding]"},
		{`{"messages":[{"content":[{"image":{"source":{"s3Location":{"uri":"s3://b/k"}}}}]}]}`, "[]", "[s3://b/k]"},
		{`{"tools":[{"type":"function","type":"mcp"}]}`, unknown, unknown},
		{`{"model":"a","model":"b-search"}`, unknown, unknown},
		{`[{}]`, unknown, unknown},
	} {
		got := Describe(Endpoint{API: Anthropic}, jsonvalue.ParseWithout([]byte(c.doc), ProseKeys))
		if fmt.Sprint(got.Tools) != c.tools || fmt.Sprint(got.Fetches) != c.fetches {
			t.Errorf("%s: tools %v, fetches %v", c.doc, got.Tools, got.Fetches)
		}
	}
}

func TestModelOf(t *testing.T) {
	for body, want := range map[string]string{
		`{"input":[{"model":"inner","text":"\"model\":\\"}],"model":"m\u002d1"}`: "m-1", `{"model":7}`: "", `{"input":"cut`: "",
	} {
		if got := ModelOf([]byte(body)); got != want {
			t.Errorf("%s: %q", body, got)
		}
	}
}
