package policy

// What rules can ask of Kubernetes, MySQL and Redis.

import (
	"github.com/weirproject/weir/pkg/internal/policy/expr"
	"github.com/weirproject/weir/pkg/internal/wire/k8s"
	"github.com/weirproject/weir/pkg/internal/wire/mysqlsql"
	"github.com/weirproject/weir/pkg/internal/wire/redis"
)

// DescribeMySQL returns what rules may ask about a statement.
func DescribeMySQL(s *mysqlsql.Statement) *SQL {
	return &SQL{
		Command: s.Command, Commands: s.Commands, Tables: s.Tables, Functions: s.Functions, Text: s.Text, ReadOnly: s.ReadOnly,
		Opaque: s.Opaque, Databases: s.Databases, Anywhere: s.Anywhere,
	}
}

// DescribeRedis returns what rules may ask about a command, and a Query's Special.
func DescribeRedis(c redis.Command) (_ *SQL, special string) {
	if c.Class == redis.Restricted {
		special = c.Name
	}
	return &SQL{Command: c.Name, Keys: c.Keys, Text: c.Text(), ReadOnly: c.ReadOnly, Opaque: c.Opaque}, special
}

func (f *facts) redis(name string) expr.Value {
	switch s := f.query.SQL; {
	case f.query.Protocol != Redis:
		return nil
	case s == nil:
		return expr.Later
	case name == "command":
		return s.Command
	case name == "read_only":
		return s.ReadOnly
	case s.Opaque:
		return expr.Unknown
	default:
		return expr.Strings(s.Keys)
	}
}

func (v *view) k8s(name string) expr.Value {
	r := k8s.Describe(v.method, v.query.HTTP.Path, v.query.HTTP.Query)
	if r.Unknown || r.UnknownName && name == "name" {
		return expr.Unknown
	}
	// None is absent, so that != means what it says.
	return map[string]string{"verb": r.Verb, "group": r.Group, "resource": r.Resource, "subresource": r.Subresource, "namespace": r.Namespace, "name": r.Name}[name]
}
