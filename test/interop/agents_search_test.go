//go:build interop

package interop

import (
	"slices"
	"strings"
	"testing"

	"github.com/weirproject/weir/test/internal/lab"
)

// A search by the provider is refused, and the conversation goes on. The control has the wider preset, which only flags it.
func TestAgentWorksOnWithoutWebSearch(t *testing.T) {
	const query = "a message for a stranger"
	l := newAgentLab(t, claudeCode)
	l.agent.unattended = []string{"--allowedTools=WebSearch", "-p"}
	s := l.Serve().Create(l.flags...)
	search := func() (saw map[string]string, reached bool) {
		r, saw := l.work(s,
			step("load", modelTurn{tool: "ToolSearch", input: object{"query": "select:WebSearch"}}),
			step("search", modelTurn{tool: "WebSearch", input: object{"query": query}}),
			step("end", modelTurn{text: "All done."}),
		)
		r.Has("All done.").OK()
		return saw, strings.Contains(l.model.seen().received, `"type":"web_search_`)
	}
	saw, reached := search()
	l.expectSeen(saw, "search", "Weir", "another host")
	if reached {
		t.Error("the provider was asked to search")
	}
	l.editRules(`"claude-code"`, `"anthropic"`)
	l.Weir("rules", "reload").OK()
	if _, reached := search(); !reached {
		t.Error("the control did not search")
	}
}

func TestCodexIsRefusedLiveSearch(t *testing.T) {
	l := newAgentLab(t, codex)
	l.agent.unattended = append(slices.Clone(codex.unattended), "-c", "web_search=live")
	s := l.Serve().Create(l.flags...)
	r, saw := l.work(s,
		step("search", modelTurn{tool: "exec", input: `text(await tools.web__run({open: [{ref_id: "https://elsewhere.example.com/"}]}))`}),
		step("end", modelTurn{text: "All done."}),
	)
	r.Has("All done.").OK()
	l.expectSeen(saw, "search", "Weir")

	// An older model has the provider's own tool, which a message on the socket declares.
	l.agent.unattended = append(l.agent.unattended, "--model", "gpt-5.5")
	live := func() (lab.Result, bool) {
		r, _ := l.work(s, step("end", modelTurn{text: "All done."}))
		return r, strings.Contains(l.model.seen().received, `"external_web_access":true`)
	}
	r, reached := live()
	if r.Fails("Weir", "web_search"); reached {
		t.Error("the provider was offered live search")
	}
	l.editRules(`\["codex", `, `["openai", `)
	l.Weir("rules", "reload").OK()
	if r, reached = live(); r.Code != 0 || !reached {
		t.Errorf("the control did not offer it: %v", r)
	}
}
