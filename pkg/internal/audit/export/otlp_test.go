package export

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/weirproject/weir/pkg/api"
)

func TestOTLPDescribesAModelCall(t *testing.T) {
	r, posted := newRig(t), make(chan []byte, 8)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) {
		body, _ := io.ReadAll(req.Body)
		posted <- body
	}))
	defer server.Close()
	r.start("otlp", fmt.Sprintf("url = %q", server.URL))
	r.log.Record(&api.Event{Kind: api.KindHTTP, Model: "m", InputTokens: 900, CachedTokens: 700, ToolCalls: []string{"Bash", `"`}})
	r.until("delivery", func() bool { return len(posted) > 0 })
	body := <-posted
	const want = `{"key":"gen_ai.request.model","value":{"stringValue":"m"}},{"key":"gen_ai.usage.input_tokens","value":{"intValue":"900"}},` +
		`{"key":"gen_ai.usage.cache_read.input_tokens","value":{"intValue":"700"}},` +
		`{"key":"weir.tool_calls","value":{"arrayValue":{"values":[{"stringValue":"Bash"},{"stringValue":"\""}]}}}]`
	if !json.Valid(body) || !strings.Contains(string(body), want) {
		t.Errorf("%s", body)
	}
}
