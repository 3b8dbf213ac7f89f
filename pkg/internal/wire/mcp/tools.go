package mcp

import (
	"bytes"
	"encoding/json"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/weirproject/weir/pkg/internal/wire/jsonvalue"
)

const (
	// MaxTools is how many tools of one message are asked about. The rest stay in it.
	MaxTools = 10_000
	// UnknownTool stands for the tool of a call that servers could read in different ways.
	UnknownTool = "(unreadable)"
)

// MayConcernTools is a quick test that no call or listing of tools fails, however it is escaped.
func MayConcernTools(doc []byte) bool {
	has := func(text string) bool { return bytes.Contains(doc, []byte(text)) }
	return has("tools") && (has("tools/") || has(`tools\`)) || has(`\u00`) && (has(`\u006`) || has(`\u007`))
}

// Summary is what a message or a batch asks for.
type Summary struct {
	// Name is like "initialize" or "tools/call/search". It is empty for a reply, and joins the names in a batch.
	Name string
	// Tools are those that it calls. Lists says that it asks for the list of tools.
	Tools []string
	Lists bool
}

// Summarize reads a message or a batch.
func Summarize(doc []byte) (s Summary) {
	var names []string
	for _, m := range Messages(jsonvalue.Parse(doc)) {
		name, _ := m.Method.(string)
		s.Lists = s.Lists || name == "tools/list"
		if tool, ok := m.Tool.(string); ok {
			name, s.Tools = name+"/"+tool, append(s.Tools, tool)
		} else if name == "tools/call" {
			s.Tools = append(s.Tools, UnknownTool)
		}
		names = append(names, name)
	}
	s.Name = strings.Join(names, ",")
	return s
}

// MayListTools is a quick test of a server's message, before HideTools.
func MayListTools(doc []byte) bool {
	return bytes.Contains(doc, []byte(`"tools"`)) && bytes.Contains(doc, []byte(`"jsonrpc"`))
}

// HideTools takes tools out of each result of tools/list in a message or a batch, and returns
// nil if it takes none. All else stays as it was written, and so does the number of lines.
func HideTools(doc []byte, hidden func(name string) bool) []byte {
	if !json.Valid(doc) {
		return nil
	}
	var out []byte
	copied, asked := 0, 0
	cut := func(from, to int) {
		out = append(out, doc[copied:from]...)
		out = append(out, bytes.Repeat([]byte("\n"), bytes.Count(doc[from:to], []byte("\n")))...)
		copied = to
	}
	edit := func(_, message gjson.Result) bool {
		tools := message.Get("result.tools")
		if !tools.IsArray() || !message.Get("jsonrpc").Exists() {
			return true
		}
		end, kept := tools.Index+1, false
		tools.ForEach(func(_, tool gjson.Result) bool {
			name := tool.Get("name")
			asked++
			hide := asked <= MaxTools && name.Type == gjson.String && hidden(name.Str)
			if hide {
				cut(end, tool.Index+len(tool.Raw)) // with the comma before it
			} else if !kept && end > tools.Index+1 {
				cut(end, tool.Index) // it is now the first
			}
			end, kept = tool.Index+len(tool.Raw), kept || !hide
			return asked <= MaxTools
		})
		return asked <= MaxTools
	}
	if root := gjson.ParseBytes(doc); root.IsArray() {
		root.ForEach(edit)
	} else {
		edit(root, root)
	}
	if copied == 0 {
		return nil
	}
	return append(out, doc[copied:]...)
}
