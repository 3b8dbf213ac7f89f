package policy

import (
	"github.com/weirproject/weir/pkg/internal/policy/expr"
	"github.com/weirproject/weir/pkg/internal/wire/git"
	"github.com/weirproject/weir/pkg/internal/wire/jsonvalue"
)

func beforePush(g *git.Facts) bool {
	return g != nil && g.Operation == git.Push && !g.Unreadable && len(g.Refs) == 0 && (!g.LFS || g.Pending)
}

func (v *view) gitFacts() *git.Facts {
	if v.query.HTTP == nil {
		return v.query.Git
	}
	if !v.haveGit {
		r := *v.query.HTTP
		r.Method, r.Path = v.method, v.path
		v.git, v.haveGit = git.DescribeHTTP(&r), true
		if v.git == nil {
			v.git = v.lfsFacts()
		}
	}
	return v.git
}

// lfsFacts leaves Operation empty if a server could take it either way.
func (v *view) lfsFacts() *git.Facts {
	g := git.DescribeLFS(v.method, v.path)
	switch {
	case g == nil:
	case len(v.methods()) > 1:
		g.Operation = ""
	case g.Operation == "" && v.query.HTTP.Query == "": // Rails would prefer ?operation= to the body's
		asked, _ := jsonvalue.Field(v.once("json", (*facts).json), "operation").(string)
		g.Operation = map[string]string{"download": git.Fetch, "upload": git.Push}[asked]
	}
	return g
}

func (v *view) gitFact(name string) expr.Value {
	g := v.gitFacts()
	switch {
	case g == nil && v.query.Protocol == SSH:
		return expr.Later
	case g == nil:
		return nil
	case name == "repo":
		return g.Repo
	case name == "operation" && g.Operation == "":
		return expr.Unknown
	case name == "operation":
		return g.Operation
	case g.Unreadable:
		return expr.Unknown
	case beforePush(g):
		return expr.Later
	case g.LFS:
		// Not an empty list, which would pass every rule that limits a push to some branches.
		return nil
	case name == "refs":
		return expr.Strings(g.Refs)
	}
	return expr.Strings(g.Deletes)
}
