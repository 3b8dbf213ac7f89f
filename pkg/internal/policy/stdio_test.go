package policy

import (
	"fmt"
	"testing"
)

func TestStdio(t *testing.T) {
	const search = `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"search"}}`
	for rules, want := range map[string]string{
		``: "allow stdio 0",
		`deny "d" { when = mcp.tool == "search" }`:                                     "deny d 0",
		`deny "d" { when = mcp.tool == "other" }`:                                      "allow stdio 0",
		`deny "d" { hosts = ["stdio.invalid"] }`:                                       "deny d 0",
		`deny "d" { methods = ["POST"] }`:                                              "allow stdio 0",
		`ask "a" { when = mcp.tool == "search" }`:                                      "hold stdio 0",
		`budget "b" { limit = 1 }`:                                                     "allow stdio 0",
		"budget \"b\" {\nlimit = 1\nwhen = mcp.tool == \"search\"\n}":                  "allow stdio 1",
		"deny \"d\" {\nhosts = [\"a.example\"]\nwhen = mcp.tool != \"\"\n}":            "allow stdio 0",
		"allow \"a\" {\nhosts = [\"stdio.invalid\"]\nwhen = mcp.tool == \"search\"\n}": "allow a 0",
		"allow \"a\" {\nhosts = [\"stdio.invalid\"]\nwhen = mcp.tool == \"other\"\n}":  "deny  0",
	} {
		parsed, err := Parse("p.hcl", []byte("policy \"p\" {\n"+rules+"\n}"))
		if err != nil {
			t.Fatal(err)
		}
		p, _ := parsed.Policy("p")
		q := Stdio([]byte(search))
		d, name := p.Decide(&Sandbox{}, q), ""
		if d.Rule != nil {
			name = d.Rule.Name
		}
		if got := fmt.Sprint(d.Verdict(), " ", name, " ", len(d.Charges)); got != want {
			t.Errorf("%s: got %q, want %q", rules, got, want)
		}
		// A guest that writes the name into a request has no such favour.
		if q.stdio = false; name == "stdio" && p.Decide(&Sandbox{}, q).Refusal == nil {
			t.Errorf("%s: a guest's request was let through", rules)
		}
	}
}
