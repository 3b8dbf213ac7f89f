package policy

import (
	"github.com/weirproject/weir/pkg/internal/expr"
	"github.com/weirproject/weir/pkg/internal/git"
)

func beforePush(g *git.Facts) bool {
	return g != nil && g.Operation == git.Push && !g.Unreadable && len(g.Refs) == 0
}

func (v *view) gitFacts() *git.Facts {
	if v.query.HTTP == nil {
		return v.query.Git
	}
	if !v.haveGit {
		r := *v.query.HTTP
		r.Method, r.Path = v.method, v.path
		v.git, v.haveGit = git.DescribeHTTP(&r), true
	}
	return v.git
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
	case name == "operation":
		return g.Operation
	case g.Unreadable:
		return expr.Unknown
	case beforePush(g):
		return expr.Later
	case name == "refs":
		return expr.Strings(g.Refs)
	}
	return expr.Strings(g.Deletes)
}
