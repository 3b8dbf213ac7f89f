package command

import (
	"testing"

	"github.com/weirproject/weir/pkg/api"
)

func TestAModelCallInOneLine(t *testing.T) {
	got := describeFlow(&api.Event{
		Kind: api.KindHTTP, Method: "POST", DstHost: "llm.example.com", DstPort: 443, Path: "/v1/messages", Status: 200, Redacted: []string{"jwt:ab"},
		Model: "m-1", InputTokens: 900, OutputTokens: 80, CachedTokens: 700, CacheWriteTokens: 60, ToolCalls: []string{"Bash", "Edit"},
	})
	const want = "POST llm.example.com/v1/messages 200  (redacted jwt:ab; m-1; 900 tokens in, 80 out, 700 cached, 60 written to the cache; calls Bash, Edit)"
	if got != want {
		t.Errorf("\n got %s\nwant %s", got, want)
	}
}
