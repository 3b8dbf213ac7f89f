package policy

import (
	"maps"
	"slices"
	"strings"

	"github.com/weirproject/weir/pkg/internal/policy/expr"
	"github.com/weirproject/weir/pkg/internal/wire/git"
	"github.com/weirproject/weir/pkg/internal/wire/jsonvalue"
	"github.com/weirproject/weir/pkg/internal/wire/llm"
	"github.com/weirproject/weir/pkg/internal/wire/mcp"
	"github.com/weirproject/weir/pkg/internal/wire/sign"
)

// whenFields is all that a condition can look at.
var whenFields = map[string]expr.Type{
	"request.method": expr.TypeString, "request.host": expr.TypeString, "request.port": expr.TypeNumber,
	"request.path": expr.TypeString, "request.tls": expr.TypeBool, "request.query": expr.TypeObject,
	"request.headers": expr.TypeObject, "request.json": expr.Any, "request.form": expr.TypeObject,
	"request.body": expr.TypeString, "request.size": expr.TypeNumber,

	"sandbox.id": expr.TypeString, "sandbox.policy": expr.TypeString,
	"sandbox.labels": expr.TypeList, "sandbox.tags": expr.TypeObject,

	"aws.service": expr.TypeString, "aws.region": expr.TypeString, "aws.action": expr.TypeString,
	"aws.bucket": expr.TypeString, "aws.key": expr.TypeString,

	"mcp.method": expr.TypeString, "mcp.tool": expr.TypeString, "mcp.arguments": expr.Any, "mcp.params": expr.Any,

	"sql.database": expr.TypeString, "sql.command": expr.TypeString, "sql.commands": expr.TypeList,
	"sql.tables": expr.TypeList, "sql.functions": expr.TypeList, "sql.text": expr.TypeString, "sql.read_only": expr.TypeBool,

	"redis.command": expr.TypeString, "redis.keys": expr.TypeList, "redis.read_only": expr.TypeBool,

	"k8s.verb": expr.TypeString, "k8s.group": expr.TypeString, "k8s.resource": expr.TypeString,
	"k8s.subresource": expr.TypeString, "k8s.namespace": expr.TypeString, "k8s.name": expr.TypeString,

	"git.repo": expr.TypeString, "git.operation": expr.TypeString, "git.refs": expr.TypeList, "git.deletes": expr.TypeList,

	"graphql.operation": expr.TypeString, "graphql.fields": expr.TypeList, "graphql.variables": expr.Any,

	"llm.model": expr.TypeString, "llm.tools": expr.TypeList, "llm.fetches": expr.TypeList,
}

// amountFields is all that a budget's amount can look at.
var amountFields = func() map[string]expr.Type {
	fields := maps.Clone(whenFields)
	fields["reply.json"] = expr.Any
	return fields
}()

// facts works out what conditions ask about one query, each thing at most once.
type facts struct {
	policy  *Policy
	sandbox *Sandbox
	query   *Query

	known map[string]expr.Value
	batch []mcp.Message
	// tooLarge says which limit a body was past, if one was.
	tooLarge string
}

// view is one way to read a query.
type view struct {
	*facts
	method, path string
	message      int // which of an MCP batch

	git     *git.Facts
	haveGit bool
	call    *llm.Request
}

// unread reports whether the query is about a connection to be passed through.
func (f *facts) unread() bool { return f.query.Protocol == HTTP && f.query.HTTP == nil }

// prelude reports whether the query only leads up to what a rule is about, and
// so is neither held nor counted: a connection before its statements, a model's
// WebSocket before its messages, or git's exchanges before the push itself.
func (v *view) prelude(r *Rule) bool {
	switch q := v.query; {
	case q.logged:
		return false
	case hasAttribute(q.Protocol, "read_only"):
		return q.SQL == nil
	case q.Protocol == SSH:
		return q.Git == nil || beforePush(q.Git)
	}
	return r.uses("git.") && beforePush(v.gitFacts()) || r.PerMessage() && v.beforeMessages()
}

// Fact implements expr.Facts.
func (v *view) Fact(field string) expr.Value {
	if tool := v.query.anyCallOf; tool != nil {
		if value, ok := callFact(*tool, field); ok {
			return value
		}
	}
	if value, ok := v.standing(field); ok {
		return value
	}
	variable, name, _ := strings.Cut(field, ".")
	switch {
	case field == "request.port":
		return expr.Int(int64(v.query.Port))
	case variable == "sql":
		return v.sql(name)
	case variable == "redis":
		return v.redis(name)
	case v.unread():
		return expr.Unknown
	case v.query.logged && v.query.HTTP != nil && field != "request.method" && field != "request.path":
		return expr.Later
	case variable == "git":
		return v.gitFact(name)
	case variable == "mcp":
		m := v.messages()[v.message]
		return map[string]expr.Value{"method": m.Method, "tool": m.Tool, "arguments": m.Arguments, "params": m.Params}[name]
	case v.query.HTTP == nil:
		return nil
	case variable == "k8s":
		return v.k8s(name)
	case variable == "graphql":
		return v.graphqlFact(name)
	case variable == "llm":
		return v.llmFact(name)
	case variable == "aws":
		return jsonvalue.Field(v.once("aws", (*facts).aws), name)
	case name == "method":
		return v.method
	case name == "path":
		return v.path
	case name == "tls":
		return v.query.HTTP.TLS
	}
	return v.once(name, requestParts[name])
}

func (f *facts) once(key string, work func(*facts) expr.Value) expr.Value {
	value, ok := f.known[key]
	if !ok {
		value = work(f)
		if f.known == nil {
			f.known = map[string]expr.Value{}
		}
		f.known[key] = value
	}
	return value
}

// standing returns the fields that are known before there is a request.
func (f *facts) standing(field string) (expr.Value, bool) {
	switch field {
	case "request.host":
		return present(f.query.Host), true
	case "sandbox.id":
		return f.sandbox.ID, true
	case "sandbox.policy":
		return f.policy.Name, true
	case "sandbox.labels":
		return expr.Strings(f.sandbox.Labels), true
	case "sandbox.tags":
		tags := &expr.Object{Alias: jsonvalue.Exact}
		for _, key := range slices.Sorted(maps.Keys(f.sandbox.Tags)) {
			tags.Add(key, f.sandbox.Tags[key])
		}
		return tags, true
	}
	return nil, false
}

func present(s string) expr.Value {
	if s == "" {
		return nil
	}
	return s
}

func (f *facts) messages() []mcp.Message {
	if f.batch == nil {
		var doc expr.Value
		if f.query.HTTP != nil {
			doc = f.once("json", (*facts).json)
		}
		f.batch = mcp.Messages(doc)
	}
	return f.batch
}

func (f *facts) aws() expr.Value {
	described := sign.DescribeAWS(f.query.HTTP)
	if described == nil {
		return nil
	}
	o := &expr.Object{Alias: jsonvalue.Exact}
	for name, fact := range map[string]sign.Fact{
		"service": described.Service, "region": described.Region, "action": described.Action,
		"bucket": described.Bucket, "key": described.Key,
	} {
		if fact.Unknown {
			o.Add(name, expr.Unknown)
		} else {
			o.Add(name, present(fact.Value))
		}
	}
	return o
}

func (f *facts) sql(name string) expr.Value {
	s := f.query.SQL
	switch {
	case !hasAttribute(f.query.Protocol, "databases"):
		return nil
	case name == "database":
		return f.query.Database
	case s == nil:
		return expr.Later
	case name == "command" && s.Command == "" && s.Opaque:
		return expr.Unknown
	case name == "command":
		return s.Command
	case name == "text" && s.Command == "" && s.Opaque:
		return expr.Unknown
	case name == "text":
		return s.Text
	case name == "read_only":
		return s.ReadOnly
	case s.Opaque:
		return expr.Unknown
	}
	return expr.Strings(map[string][]string{"commands": s.Commands, "tables": s.Tables, "functions": s.Functions}[name])
}
