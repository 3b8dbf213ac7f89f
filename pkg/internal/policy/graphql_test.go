package policy

import (
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"strings"
	"testing"

	"github.com/weirproject/weir/pkg/internal/policy/expr"
)

// envelope is a JSON body with a document, and further members.
func envelope(document string, more ...string) string {
	return "{" + strings.Join(append(more, `"query":`+string(must(json.Marshal(document)))), ",") + "}"
}

const (
	toGraphQL = "POST https://a.example/graphql | "
	toOther   = "POST https://a.example/api | "
)

func graphqlOf(text string) string {
	v := &view{facts: &facts{query: query(text)}}
	switch operation := v.graphqlFact("operation"); operation {
	case nil:
		return "absent"
	case expr.Unknown:
		return "unknown"
	default:
		return fmt.Sprint(operation, " ", v.graphqlFact("fields"))
	}
}

func TestGraphQLEnvelopes(t *testing.T) {
	const doc = "mutation { drop }"
	body, form := envelope(doc), "query="+url.QueryEscape(doc)
	part := func(name string) string {
		return "--b\r\nContent-Disposition: form-data; name=" + name + "\r\n\r\n" + body + "\r\n--b--\r\n | Content-Type: multipart/form-data; boundary=b"
	}
	for want, requests := range map[string][]string{
		"mutation [drop]": {
			toGraphQL + body, toOther + body, toOther + form, "GET https://a.example/api?" + form,
			toOther + doc + " | Content-Type: application/graphql",
			toOther + body + " | Content-Type: text/plain",
			toOther + body + " | Content-Type: " + formType, // as curl -d sends it
			toOther + gzipped(body) + " | Content-Type: application/json | Content-Encoding: gzip",
			toOther + `{"\u0071uery":"mutation { dr\u006fp }"}`,
			toGraphQL + envelope(doc, `"operationName":null`, `"variables":null`, `"extensions":{"trace":true}`),
			toGraphQL + envelope("query A { a } mutation B { drop }", `"operationName":"B"`),
		},
		"unknown": {
			toOther + "[" + body + "]", toOther + envelope("{ a }", `"query":"{ b }"`), toOther + envelope("{ a }", `"Query":"{ b }"`),
			"POST https://a.example/api?" + form + " | " + envelope("{ a }"),
			"POST https://a.example/api?operationName=B | " + envelope("query A { a } mutation B { drop }", `"operationName":"A"`),
			"GET https://a.example/api?" + form + "&" + form,
			toOther + envelope("{ a }", `"x":"&`+form+`&"`) + " | Content-Type: " + formType,
			toOther + `{"extensions":{"persistedQuery":{"sha256Hash":"ab"}}}`, toOther + envelope("{ a }", `"documentId":"1"`),
			"GET https://a.example/api?extensions=" + url.QueryEscape(`{"persistedQuery":{}}`),
			toGraphQL + envelope("{ a }", `"id":"1"`), toGraphQL + `{"id":"1"}`, "POST https://a.example/Graph%51L/ | {}",
			toOther + body + "x | Content-Type: text/plain", toOther + "\ufeff" + body + " | Content-Type: text/plain",
			toOther + body + " | Content-Type: application/json; charset=utf-7",
			toOther + body + " | Content-Encoding: br", toOther + part("operations"),
			toOther + envelope("mutation { drop"), toOther + envelope(doc, `"operationName":["A"]`),
			toOther + envelope(doc, `"pad":"`+strings.Repeat("x", 8<<20)+`"`),
			"GET https://a.example/graphql |  | Upgrade: websocket",
			"GET https://a.example/ws |  | Upgrade: websocket | Sec-WebSocket-Protocol: graphql-transport-ws",
		},
		"absent": {
			"GET https://a.example/graphql", "GET https://a.example/search?query=cats", toOther + `{"query":"cats"}`,
			toOther + `{"query":{"match_all":{}}}`, toOther + `[{"id":1}]`, toOther + "a=1", toOther + part("file"),
			"POST https://a.example/repos/graphql/graphql-js/issues | {}", "https://a.example/acme/app.git | push refs/heads/main",
			toOther + strings.Repeat("x", 9<<20) + " | Content-Type: application/octet-stream",
		},
	} {
		for _, text := range requests {
			if got := graphqlOf(text); got != want {
				t.Errorf("%.200q: got %s, want %s", text, got, want)
			}
		}
	}
}

func TestGraphQLVariables(t *testing.T) {
	p := compile(t, `allow "ours" {; hosts = ["a.example"]; when = graphql.variables.input.repo == "ours"; }`)
	const plain, ours = "mutation ($input: I) { open(input: $input) }", `"variables":{"input":{"repo":"ours"}}`
	const preset = `mutation ($input: I = {repo: "ours"}) { open(input: $input) }`
	expect(t, p, nobody, "allow",
		toGraphQL+envelope(plain, ours), toGraphQL+envelope(preset), toGraphQL+envelope(plain, `"variables":"{\"input\":{\"repo\":\"ours\"}}"`))
	expect(t, p, nobody, "no_rule",
		toGraphQL+envelope(preset, `"variables":{"input":{"repo":"theirs"}}`),
		toGraphQL+envelope(preset, `"variables":{"input":null}`),
		toGraphQL+envelope(preset, `"variables":{"Input":{"repo":"theirs"}}`),
		toGraphQL+envelope(`mutation ($input: I = {repo: "ours", repo: "theirs"}) { open(input: $input) }`),
		toGraphQL+envelope(`mutation { open }`, ours),
		toGraphQL+envelope(`mutation ($input: I) { open(input: {repo: "theirs"}) }`, ours),
		toGraphQL+envelope(`mutation ($input: I, $b: I = {repo: "theirs"}) { open(input: $input) b: open(input: $b) }`, ours))

	p = compile(t, open+`deny "theirs" {; when = graphql.variables.owner == "theirs"; }`)
	expect(t, p, nobody, "allow", toGraphQL+envelope(`query ($owner: S = "ours") { repo(owner: $owner, name: "a") }`))
	expect(t, p, nobody, "rule", toGraphQL+envelope(`{ repo(owner: "theirs") }`))

	const skip = "mutation ($s: Boolean = true) { a drop @skip(if: $s) }"
	for variables, want := range map[string]string{
		`{}`: "[a]", `{"s":true}`: "[a]", `{"s":false}`: "[a drop]", `{"s":null}`: "[a drop]", `{"s":"true"}`: "[a drop]", `{"s":true,"s":false}`: "[a drop]",
	} {
		if got := graphqlOf(toGraphQL + envelope(skip, `"variables":`+variables)); got != "mutation "+want {
			t.Errorf("%s: got %s", variables, got)
		}
	}
}

func TestNoExampleMergesUnasked(t *testing.T) {
	const api, repo = "https://api.github.com/", "https://api.github.com/repos/acme/app/"
	mutation := func(fields ...string) string {
		return "POST " + api + "graphql | " + envelope("mutation { "+strings.Join(fields, "(input: {}) { a } ")+"(input: {}) { a } }")
	}
	for _, file := range []string{"coding-agent.hcl", "codex-agent.hcl"} {
		src := string(must(os.ReadFile("../../../rules/examples/" + file)))
		p := must(must(Parse(file, []byte(src))).Policy(""))
		expect(t, p, nobody, "allow", mutation("createPullRequest"), "POST "+repo+`pulls | {"title":"a"}`,
			"POST "+repo+`issues/7/comments | {"body":"a"}`, "GET "+api+"repositories/1/issues?page=2")
		expect(t, p, nobody, "ask", "PUT "+repo+"pulls/7/merge", "PUT "+repo+"pulls/7/merge-async",
			mutation("mergePullRequest"), mutation("enablePullRequestAutoMerge"), mutation("enqueuePullRequest"), mutation("createPullRequest: mergePullRequest"))
		expect(t, p, nobody, "no_rule", "POST "+repo+"merges", "POST "+repo+"merge-upstream", "PATCH "+repo+"git/refs/heads/main",
			"POST "+repo+"git/refs/heads/main", "PUT "+repo+"contents/README", "PUT "+repo+"pulls/7/update-branch", "POST "+repo+"pulls/7/reviews",
			"POST "+repo+"pulls/7/merge", "PUT "+api+"repositories/1/pulls/7/merge", "POST "+repo+"branches/agent/rename",
			mutation("mergeBranch"), mutation("updateRef"), mutation("updateRefs"), mutation("createCommitOnBranch"), mutation("addPullRequestReview"),
			mutation("createPullRequest", "mergePullRequest"), "POST "+api+"graphql | ["+envelope("mutation { mergePullRequest }")+"]",
			"https://github.com/acme/app.git | push refs/heads/main")
		expect(t, p, nobody, "ambiguous", "GET "+repo+"pulls/7/merge |  | X-HTTP-Method-Override: PUT", "POST "+repo+"pulls/7/comments/../../../merges")

		p = must(must(Parse(file, []byte(strings.Replace(src, `repo_id = ""`, `repo_id = "R_1"`, 1)))).Policy(""))
		for id, want := range map[string]string{"R_1": "allow", "R_2": "no_rule"} {
			expect(t, p, nobody, want, "POST "+api+"graphql | "+
				envelope("mutation ($input: I) { createPullRequest(input: $input) { a } }", `"variables":{"input":{"repositoryId":"`+id+`"}}`))
		}
	}
}

// FuzzGraphQL checks that a body is never taken for something else than GraphQL
// when an ordinary decoder finds a document in it.
func FuzzGraphQL(f *testing.F) {
	f.Add(envelope(`mutation A($s: B = true, $o: O = {a: [1.5, E]}) { ...F } fragment F on M { a: b(c: $o) @skip(if: $s) }`, `"variables":{"s":false}`))
	f.Add(`{"extensions":"{}","query":"{a}"} `)
	f.Fuzz(func(t *testing.T, body string) {
		if strings.Contains(body, " |") || strings.HasPrefix(body, "| ") {
			return
		}
		var plain struct{ Query string }
		_ = json.NewDecoder(strings.NewReader(body)).Decode(&plain)
		if got := graphqlOf(toOther + body); got == "absent" && strings.Contains(plain.Query, "{") {
			t.Errorf("%q is absent", body)
		}
	})
}
