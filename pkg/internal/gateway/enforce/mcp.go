package enforce

import (
	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/printable"
	"github.com/weirproject/weir/pkg/internal/wire/jsonvalue"
	"github.com/weirproject/weir/pkg/internal/wire/mcp"
)

// maxMCPName bounds the name of a tool or a message in the flow log, in characters.
const maxMCPName = 200

// computeWith runs work in a CPU slot, and counts the memory that it needs meanwhile.
func (f *Flow) computeWith(size int, work func()) error {
	return f.sandbox.Compute(f.ctx, func() error {
		lease := f.Memory().Part()
		defer lease.Close()
		err := lease.Take(size)
		if err == nil {
			work()
		}
		return err
	})
}

// ReadMCP names in the flow's record the tools that a message or a batch calls. The summary's Name is fit for the log.
func (f *Flow) ReadMCP(doc []byte) (s mcp.Summary, err error) {
	err = f.computeWith(jsonvalue.Size(doc), func() {
		s = mcp.Summarize(doc)
		s.Name = f.mcpName(s.Name)
		f.NoteTools(s.Tools)
	})
	return s, err
}

// NoteTools names MCP tools in the flow's record.
func (f *Flow) NoteTools(tools []string) {
	var names []string
	for _, tool := range tools[:min(len(tools), mcp.MaxBatch)] {
		names = append(names, f.mcpName(tool))
	}
	f.Note(func(ev *api.Event) { ev.ToolCalls = names })
}

// mcpName masks a name before it is cut, since half a secret would not be recognised.
func (f *Flow) mcpName(name string) string {
	return printable.Text(f.sandbox.Scanner().Mask(name), maxMCPName)
}

// JudgesMCP reports whether the rules for the flow's host look at MCP messages.
func (f *Flow) JudgesMCP() bool { return f.sandbox.View().Policy.JudgesMCP(f.query.Host) }

// HideTools returns a server's message without the tools whose every call to path the
// rules now refuse, or nil if it lists none. The caller counts what it returns.
func (f *Flow) HideTools(doc []byte, path string) (shown []byte, err error) {
	if !mcp.MayListTools(doc) {
		return nil, nil
	}
	v := f.sandbox.View()
	err = f.computeWith(3*len(doc), func() {
		shown = mcp.HideTools(doc, func(tool string) bool { return v.Policy.AlwaysDenies(&v.Sandbox, f.query, path, tool) })
	})
	return shown, err
}
