package scaffold

import "net/url"

// Test is a test block of the rule file.
type Test struct {
	Name, Request, Expect string
	Push                  []string
	// Body is an HCL expression.
	Body string
}

// Tests returns tests of what the rules allow, and of the nearest things that they do not.
func (p *Project) Tests() (tests []Test) {
	add := func(name, request, expect string, push ...string) {
		tests = append(tests, Test{Name: name, Request: request, Expect: expect, Push: push})
	}
	const fetch = "/info/refs?service=git-upload-pack"
	if host := p.Agent.Host; host != "" {
		add("it calls its model", "POST https://"+host+p.Agent.Call, "allow")
		tests[0].Body = `jsonencode({ model = "any" })`
		add("it cannot upload files to the provider", "POST https://"+host+"/v1/files", "deny")
	}
	for _, preset := range p.Presets {
		if preset.Install != "" {
			add("it installs with "+preset.Name, preset.Install, "allow")
			add("it cannot publish with "+preset.Name, preset.Publish, "deny")
		}
	}
	for _, s := range p.Sources {
		if s.On && s.Repos == nil {
			add("it downloads from "+s.Address(), "GET "+s.Origin()+"/package", "allow")
			add("it cannot publish to "+s.Address(), "PUT "+s.Origin()+"/package", "deny")
		} else if s.On {
			add("it fetches dependencies from "+s.Address(), "GET "+s.Origin()+(&url.URL{Path: "/" + s.Repos[0]}).EscapedPath()+fetch, "allow")
		}
	}
	for _, r := range p.Fetch {
		add("it fetches "+r.Name, "GET "+r.URL()+fetch, "allow")
	}
	if r := p.Push; r != nil {
		const own = "refs/heads/agent/fix"
		add("it pushes its own branch", r.URL(), "allow", own)
		add("it cannot push main beside it", r.URL(), "deny", own, "refs/heads/main")
		add("it cannot push to another repository", r.Origin()+"/stranger/"+p.Name+"-copy.git", "deny", own)
	}
	if p.GitHub() {
		api := "https://api.github.com/repos/" + p.Push.Name
		add("it opens a pull request", "POST "+api+"/pulls", "allow")
		add("a merge waits for a person", "PUT "+api+"/pulls/1/merge", "ask")
		add("it cannot move main through the API", "PATCH "+api+"/git/refs/heads/main", "deny")
	}
	add("it cannot reach any other host", "GET https://elsewhere.invalid/", "deny")
	return tests
}
