package policy

import (
	"net/http"
	"slices"
	"strings"

	"github.com/weirproject/weir/pkg/internal/policy/expr"
	"github.com/weirproject/weir/pkg/internal/wire/request"
)

// JudgesMCP reports whether a rule that covers a host looks at MCP messages.
func (p *Policy) JudgesMCP(host string) bool {
	return slices.ContainsFunc(p.index.groups(make([]*hostGroup, 0, 8), host), func(s *hostGroup) bool { return s.mcp })
}

// AlwaysDenies reports whether each call of a tool would be refused, at a path of the server that
// q is for: whatever its arguments and headers are, and whatever labels the sandbox comes to have.
func (p *Policy) AlwaysDenies(s *Sandbox, q *Query, path, tool string) bool {
	call := &Query{Protocol: HTTP, Host: q.Host, Port: q.Port, stdio: q.stdio, anyCallOf: &tool, HTTP: &request.Request{
		Method: http.MethodPost, TLS: q.HTTP.TLS, Host: q.Host, Port: q.Port, Path: path, Body: request.Bytes(nil),
	}}
	return p.Decide(s, call).Refusal != nil
}

// callFact returns the fields in which the calls of one tool differ, or which name it.
func callFact(tool, field string) (expr.Value, bool) {
	switch field {
	case "mcp.method":
		return "tools/call", true
	case "mcp.tool":
		return tool, true
	case "request.method", "request.host", "request.port", "request.path", "request.tls", "sandbox.id", "sandbox.policy", "sandbox.tags":
		return nil, false
	}
	return expr.Later, !strings.HasPrefix(field, "sql.") && !strings.HasPrefix(field, "git.")
}
