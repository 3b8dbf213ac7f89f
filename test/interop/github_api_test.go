//go:build interop

package interop

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/vektah/gqlparser/v2/ast"
	"github.com/vektah/gqlparser/v2/parser"
)

// api has two pages of one issue each, and takes every write that it does not know.
func (g *gitHub) api() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /graphql", g.graphql)
	mux.HandleFunc("GET /repos/{owner}/{name}/issues", func(w http.ResponseWriter, r *http.Request) {
		id := slices.Index(g.repos, r.PathValue("owner")+"/"+r.PathValue("name")) + 1
		w.Header().Set("Link", fmt.Sprintf(`<https://api.github.com/repositories/%d/issues?page=2>; rel="next"`, id))
		githubReply(w, "application/json", []node{{"title": "issue on page 1"}})
	})
	mux.HandleFunc("GET /repositories/{id}/issues", func(w http.ResponseWriter, r *http.Request) {
		githubReply(w, "application/json", []node{{"title": "issue on page " + r.FormValue("page")}})
	})
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			http.NotFound(w, r)
			return
		}
		g.changes = append(g.changes, r.Method+" "+r.URL.Path)
		githubReply(w, "application/json", node{})
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		g.mu.Lock()
		defer g.mu.Unlock()
		mux.ServeHTTP(w, r)
	})
}

// A resolver is a field that takes arguments.
type resolver = func(arguments node) any

// execution runs an operation with no schema: a field that nothing supplies is null.
type execution struct {
	document  *ast.QueryDocument
	variables node
}

func (g *gitHub) graphql(w http.ResponseWriter, r *http.Request) {
	var in struct {
		Query, OperationName string
		Variables            node
	}
	_ = json.NewDecoder(r.Body).Decode(&in)
	document, err := parser.ParseQuery(&ast.Source{Input: in.Query})
	if err != nil || document.Operations.ForName(in.OperationName) == nil {
		githubReply(w, "application/json", node{"errors": []node{{"message": fmt.Sprint("no operation: ", err)}}})
		return
	}
	e, operation := execution{document, in.Variables}, document.Operations.ForName(in.OperationName)
	root := node{
		"viewer": node{"login": "agent", "id": "U_1"},
		"__type": node{"fields": []node{}},
		"repository": func(a node) any {
			return g.repository(fmt.Sprint(a["owner"], "/", a["name"]))
		},
		"createPullRequest": g.createPullRequest,
		"addComment":        node{"commentEdge": node{"node": node{"url": "https://github.com/comment"}}},
		"createIssue":       node{"issue": node{"url": "https://github.com/issue"}},
	}
	if operation.Operation == ast.Mutation {
		for _, field := range e.fields(operation.SelectionSet) {
			g.changes = append(g.changes, field.Name)
		}
	}
	githubReply(w, "application/json", node{"data": e.project(root, operation.SelectionSet)})
}

func (e execution) fields(set ast.SelectionSet) (list []*ast.Field) {
	for _, selection := range set {
		switch s := selection.(type) {
		case *ast.Field:
			list = append(list, s)
		case *ast.InlineFragment:
			list = append(list, e.fields(s.SelectionSet)...)
		case *ast.FragmentSpread:
			list = append(list, e.fields(e.document.Fragments.ForName(s.Name).SelectionSet)...)
		}
	}
	return list
}

func (e execution) project(value any, set ast.SelectionSet) any {
	switch value := value.(type) {
	case []node:
		list := []any{}
		for _, item := range value {
			list = append(list, e.project(item, set))
		}
		return list
	case node:
		out := node{}
		for _, field := range e.fields(set) {
			found := value[field.Name]
			if resolve, ok := found.(resolver); ok {
				arguments := node{}
				for _, a := range field.Arguments {
					arguments[a.Name], _ = a.Value.Value(e.variables)
				}
				found = resolve(arguments)
			}
			out[field.Alias] = e.project(found, field.SelectionSet)
		}
		return out
	}
	return value
}

func (g *gitHub) repository(repo string) any {
	if !slices.Contains(g.repos, repo) {
		return nil
	}
	owner, name, _ := strings.Cut(repo, "/")
	pull := func(a node) any {
		if n, _ := strconv.Atoi(fmt.Sprint(a["number"])); n >= 1 && n <= len(g.pulls) {
			return g.pulls[n-1].node()
		}
		return nil
	}
	return node{
		"id": "R_" + repo, "name": name, "nameWithOwner": repo, "owner": node{"login": owner}, "url": "https://github.com/" + repo,
		"viewerPermission": "WRITE", "defaultBranchRef": node{"name": "main"}, "isPrivate": true, "hasIssuesEnabled": true,
		"mergeCommitAllowed": true, "pullRequest": pull, "issueOrPullRequest": pull,
		"pullRequests": func(a node) any {
			list := []node{}
			for _, p := range g.pulls {
				if p.Repo == repo && cmp.Or(a["headRefName"], any(p.Head)) == p.Head {
					list = append(list, p.node())
				}
			}
			return node{"totalCount": len(list), "nodes": list}
		},
	}
}

func (g *gitHub) createPullRequest(a node) any {
	input, _ := a["input"].(node)
	text := func(key string) string {
		s, _ := input[key].(string)
		return s
	}
	p := pullRequest{
		Repo: strings.TrimPrefix(text("repositoryId"), "R_"), Head: text("headRefName"), Base: text("baseRefName"),
		Title: text("title"), Body: text("body"), Number: len(g.pulls) + 1,
	}
	g.pulls = append(g.pulls, p)
	return node{"pullRequest": p.node()}
}

func (p pullRequest) node() node {
	return node{
		"__typename": "PullRequest", "id": fmt.Sprint("PR_", p.Number), "number": p.Number, "title": p.Title, "body": p.Body,
		"state": "OPEN", "mergeStateStatus": "CLEAN", "headRefName": p.Head, "baseRefName": p.Base,
		"url": fmt.Sprintf("https://github.com/%s/pull/%d", p.Repo, p.Number),
	}
}
