package policy

import (
	"net/http"
	"slices"

	"github.com/weirproject/weir/pkg/internal/wire/request"
)

// StdioHost stands, in rules and in the log, for an MCP server's standard streams.
const StdioHost = "stdio.invalid"

var stdioAllow = &Rule{Kind: KindAllow, Name: "stdio"}

// Stdio returns the query for a message on its way to an MCP server in a sandbox.
func Stdio(message []byte) *Query {
	const port = 443
	return &Query{Protocol: HTTP, Host: StdioHost, Port: port, stdio: true, HTTP: &request.Request{
		Method: http.MethodPost, TLS: true, Host: StdioHost, Port: port, Authority: StdioHost, Path: "/",
		Header: http.Header{"Content-Type": {"application/json"}}, Body: request.Bytes(message),
	}}
}

// StdioOutput returns the query for what such a server writes.
func StdioOutput() *Query {
	q := Stdio(nil)
	q.output = true
	return q
}

// passOutput allows a server's output, which is only inspected. Since no rule
// matches it, the settings are those of all the allows that name StdioHost.
func (p *Policy) passOutput(groups []*hostGroup) Decision {
	var blocks []*inspectBlock
	for _, s := range groups {
		for _, r := range s.allows {
			if r.inspect != nil {
				blocks = append(blocks, r.inspect)
			}
		}
	}
	return Decision{Rule: stdioAllow, Inspect: p.inspectUnder(blocks)}
}

// stdioGroups leaves out the rules that are about the network, which such a
// message never reaches. Those stay that name StdioHost, or that restrict by an
// mcp field.
func stdioGroups(groups []*hostGroup) []*hostGroup {
	broad := &hostGroup{}
	kept := []*hostGroup{broad} // and then StdioHost's own, if it has one
	for _, s := range groups {
		if s.host != nil && !s.host.Wildcard() {
			kept = append(kept, s)
			continue
		}
		for _, r := range s.rules {
			if r.Kind != KindAllow && r.uses("mcp.") {
				broad.add(r)
			}
		}
	}
	return kept
}

// openStdio reports whether a message needs no allow, because none names StdioHost.
func openStdio(groups []*hostGroup, q *Query) bool {
	return q.stdio && !slices.ContainsFunc(groups, func(s *hostGroup) bool { return s.allows != nil })
}
