package mcp

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
)

func startsWithX(name string) bool { return strings.HasPrefix(name, "x") }

// TestHideTools tries every choice of four tools, in each layout, against the same list made without them.
func TestHideTools(t *testing.T) {
	type object = map[string]any
	reply := func(names []string, batch bool) any {
		tools := []object{}
		for _, name := range names {
			tools = append(tools, object{"name": name, "description": `a "]," b`, "inputSchema": object{"name": "x", "maximum": json.Number("1e400")}})
		}
		list := object{"jsonrpc": "2.0", "id": 1, "result": object{"nextCursor": "x", "tools": tools}}
		if batch {
			return []any{object{"jsonrpc": "2.0", "id": 2, "result": object{"structuredContent": object{"tools": []object{{"name": "x"}}}}}, list, list}
		}
		return list
	}
	for choice := range 64 {
		var names []string
		for i := range 4 {
			names = append(names, fmt.Sprintf("%c%d", "ax"[choice>>i&1], i))
		}
		batch := choice&16 != 0
		doc, _ := json.Marshal(reply(names, batch))
		if choice&32 != 0 {
			doc, _ = json.MarshalIndent(reply(names, batch), " ", "\t")
			doc = slices.Concat([]byte(" \n"), doc, []byte("\r\n"))
		}
		want, _ := json.Marshal(reply(slices.DeleteFunc(names, startsWithX), batch))
		got := HideTools(doc, startsWithX)
		if choice&15 == 0 && got == nil {
			continue
		}
		var compact bytes.Buffer
		if err := json.Compact(&compact, got); err != nil || compact.String() != string(want) || bytes.Count(got, []byte("\n")) != bytes.Count(doc, []byte("\n")) {
			t.Errorf("%s\nbecame %s", doc, got)
		}
	}
	for _, doc := range []string{`{"result":{"tools":[{"name":"x"}]}}`, `{"jsonrpc":"2.0","result":{"tools":[{"name":"x"}`, strings.Repeat("[", 1<<20)} {
		if got := HideTools([]byte(doc), startsWithX); got != nil {
			t.Errorf("%.50s became %.50s", doc, got)
		}
	}
}

func TestSummarizeNamesEachTool(t *testing.T) {
	for doc, want := range map[string]string{
		`{"method":"tools/call","params":{"name":"a"}}`:                           "{tools/call/a [a] false}",
		`{"method":"tools\/call","params":{"name":"\u0061"}}`:                     "{tools/call/a [a] false}",
		`[{"method":"\u0074ools/list"},{"method":"t\u006Fols/call","params":{}}]`: "{tools/list,tools/call [(unreadable)] true}",
		`{"method":"to\u006fls\u002fcall","params":{"name":"a","Name":"b"}}`:      "{tools/call [(unreadable)] false}",
	} {
		if got := fmt.Sprint(Summarize([]byte(doc))); got != want || !MayConcernTools([]byte(doc)) {
			t.Errorf("%s: got %s", doc, got)
		}
	}
}
