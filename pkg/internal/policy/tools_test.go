package policy

import "testing"

func TestAlwaysDenies(t *testing.T) {
	const host = "hosts = [\"mcp.example\"]\n"
	const open = "allow \"all\" {\n" + host + "}\n"
	deny := func(when string) string { return open + `deny "d" { when = ` + when + ` }` }
	allow := func(when string) string { return "allow \"a\" {\n" + host + "when = " + when + "\n}" }
	for rules, want := range map[string]bool{
		open:                        false,
		deny(`mcp.tool == "erase"`): true,
		deny(`mcp.tool == "other"`): false,
		deny(`mcp.method == "tools/call" && !contains(["read"], mcp.tool)`):    true,
		deny(`startswith(mcp.tool, "era") || mcp.arguments.force`):             true,
		deny(`mcp.tool == "erase" && sandbox.tags.team == "a"`):                true,
		deny(`mcp.tool == "erase" && request.path == "/other"`):                false,
		deny(`mcp.tool == "erase" && !startswith(mcp.arguments.path, "/a/")`):  false,
		deny(`mcp.tool == "erase" && mcp.arguments.dry_run == null`):           false,
		deny(`mcp.tool == "erase" && !can(mcp.params.arguments.why)`):          false,
		deny(`mcp.tool == "erase" && try(request.json.id, 1) == 1`):            false,
		deny(`mcp.tool == "erase" && request.headers.x == null`):               false,
		deny(`mcp.tool == "erase" && !contains(sandbox.labels, "checked")`):    false,
		allow(`mcp.method != "tools/call" || mcp.tool == "read"`):              true,
		allow(`mcp.tool == "erase" && mcp.arguments.path == "/tmp"`):           false,
		open + `ask "a" { when = mcp.tool == "erase" }`:                        false,
		open + "deny \"d\" {\nmonitor = true\nwhen = mcp.tool == \"erase\"\n}": false,
	} {
		parsed, err := Parse("p.hcl", []byte("policy \"p\" {\n"+rules+"\n}"))
		if err != nil {
			t.Fatal(err)
		}
		p, _ := parsed.Policy("p")
		q, _ := Sample{Request: "GET https://mcp.example/mcp"}.Query()
		if got := p.AlwaysDenies(&Sandbox{Tags: map[string]string{"team": "a"}}, q, "/mcp", "erase"); got != want {
			t.Errorf("%s: got %v", rules, got)
		}
	}
}
