package mcp

import (
	"encoding/json"
	"fmt"
	"regexp"
	"testing"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/wire/jsonvalue"
)

func TestAnswer(t *testing.T) {
	ids := regexp.MustCompile(`,"error":\{"code":-31403,"message":"refused by Weir: no","data":\{[^}]*"reason":"rule"[^}]*\}\}|"jsonrpc":"2.0",`)
	for doc, want := range map[string]string{
		`{"jsonrpc":"2.0","id":9007199254740993,"method":"tools/call"}`:                                                      `{"id":9007199254740993}`,
		` [{"jsonrpc":"2.0","id":"a","method":"x"},{"jsonrpc":"2.0","method":"note"},{"jsonrpc":"2.0","id":0,"method":"y"}]`: `[{"id":"a"},{"id":0}]`,
		`{"jsonrpc":"2.0","method":"notifications/initialized"}`:                                                             "",
		`{"jsonrpc":"2.0","id":1,"result":{}}`:                                                                               "",
		`{"id":1,"method":"card"}`:                                                                                           "",
		`{"jsonrpc":"2.0","id":1,"method":`:                                                                                  "",
	} {
		body, ok := Answer([]byte(doc), api.Problem{Reason: api.ReasonRule, Detail: "no"})
		if got := ids.ReplaceAllString(string(body), ""); got != want || ok != (want != "") {
			t.Errorf("%s: got %s", doc, body)
		}
	}
}

func TestMessages(t *testing.T) {
	unknown := fmt.Sprint([]jsonvalue.Value{jsonvalue.Unknown})
	for doc, want := range map[string]string{
		`{"method":"tools/call","params":{"name":"a"}}`:                                                   "[a]",
		`[{"method":"prompts/get","params":{"name":"a"}},{"method":"tools\/call","params":{"name":"b"}}]`: "[<nil> b]",
		`[]`: "[<nil>]",
		`{"method":"ping","Method":"tools/call","params":{"name":"a"}}`: unknown,
		`{"method":"tools/call","params":{"name":"a","name":"b"}}`:      unknown,
		`{"method":"tools/call","params":["a"]}`:                        unknown,
		`{"method":["tools/call"]}`:                                     unknown,
		`{"method":"ping"}{"method":"tools/call"}`:                      unknown,
		`[[{"method":"tools/call"}]]`:                                   unknown,
	} {
		var tools []jsonvalue.Value
		for _, m := range Messages(jsonvalue.Parse([]byte(doc))) {
			tools = append(tools, m.Tool)
		}
		if got := fmt.Sprint(tools); got != want {
			t.Errorf("%s: got %s, want %s", doc, got, want)
		}
	}
}

func FuzzAnswer(f *testing.F) {
	f.Add(`[{"jsonrpc":"2.0","id":"a","method":"tools/call","params":{"name":"x"}}]`)
	f.Fuzz(func(t *testing.T, doc string) {
		if body, ok := Answer([]byte(doc), api.Problem{}); ok && !json.Valid(body) {
			t.Fatalf("%q is not JSON", body)
		}
		if n := len(Messages(jsonvalue.Parse([]byte(doc)))); n < 1 || n > MaxBatch {
			t.Fatalf("%d messages", n)
		}
	})
}
