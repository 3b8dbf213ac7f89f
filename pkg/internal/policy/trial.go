package policy

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/hclfile"
	"github.com/weirproject/weir/pkg/internal/base/match"
	"github.com/weirproject/weir/pkg/internal/base/memory"
	"github.com/weirproject/weir/pkg/internal/base/protocol"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/wire/git"
	"github.com/weirproject/weir/pkg/internal/wire/mysqlsql"
	"github.com/weirproject/weir/pkg/internal/wire/pgsql"
	"github.com/weirproject/weir/pkg/internal/wire/redis"
	"github.com/weirproject/weir/pkg/internal/wire/request"
)

// Sample is traffic as a person describes it, in a test block or on the command line.
type Sample struct {
	// Request is "METHOD URL", or a URL alone: its scheme is https or a protocol.
	Request string
	Header  http.Header
	Body    string
	// Push makes it a git push of these refs to the repository at the URL.
	Push []string
	// SQL is one statement, or one command of Redis.
	SQL string
}

var errSample = errors.New(`write a request as "POST https://api.example.com/v1/things", or as a tcp://, udp://, postgres://, mysql://, redis:// or ssh:// URL`)

// Query returns the query that the proxy would make of a sample.
func (s Sample) Query() (*Query, error) {
	words := strings.Fields(s.Request)
	if len(words) == 1 {
		words = []string{"", words[0]}
	}
	if len(words) != 2 {
		return nil, errSample
	}
	// The target stays as it was written, which url.Parse would not let it.
	scheme, rest, _ := strings.Cut(words[1], "://")
	rest, _, _ = strings.Cut(rest, "#")
	rest, query, _ := strings.Cut(rest, "?")
	authority, path, _ := strings.Cut(rest, "/")
	u, err := url.Parse("//" + authority)
	scheme = strings.ToLower(scheme)
	port := ""
	switch p := protocol.Named(Protocol(scheme)); {
	case err != nil, p == nil && scheme != "https":
		return nil, errSample
	case p == nil:
		port = "443"
	case p.Ports != nil:
		port = strconv.Itoa(int(p.Ports[0]))
	}
	q := &Query{Protocol: Protocol(scheme)}
	if q.Host, err = match.NormalHost(u.Hostname()); err != nil {
		return nil, err
	}
	span, err := parsePorts(cmp.Or(u.Port(), port))
	if err != nil {
		return nil, fmt.Errorf("give a port from 1 to 65535, as in %s://%s:9000", scheme, q.Host)
	}
	q.Port = span.from
	if s.SQL != "" && !hasAttribute(q.Protocol, "read_only") {
		return nil, errors.New("a statement needs a postgres://, mysql:// or redis:// URL")
	}
	switch scheme {
	case "postgres", "mysql", "redis":
		if scheme != "redis" {
			q.Database = path
		}
		if s.SQL != "" {
			err = q.describe(s.SQL)
		}
		return q, err
	case "ssh":
		q.Git = &git.Facts{Repo: git.RepoName(path), Operation: git.Fetch}
		if s.Push != nil {
			q.Git.Operation, q.Git.Refs = git.Push, s.Push
		}
	case "http", "https":
		q.Protocol = HTTP
		q.HTTP = &request.Request{TLS: scheme == "https", Host: q.Host, Port: q.Port, Authority: u.Host, Path: "/" + path, Query: query}
		if upgrade := s.Header.Get("Upgrade"); CheckUpgrade(upgrade) == nil {
			q.Special = strings.ToUpper(upgrade)
		}
		return q, s.fill(q.HTTP, words[0])
	}
	return q, nil
}

func (q *Query) describe(text string) error {
	errOne := errors.New("give one statement")
	switch q.Protocol {
	case Redis:
		words, err := redis.Parse(text)
		if err != nil {
			return err
		}
		if c := redis.Describe(words); c.Class != redis.Session {
			q.SQL, q.Special = DescribeRedis(c)
		}
	case MySQL:
		all, err := mysqlsql.Parse(text, mysqlsql.Settings{Charset: "utf8mb4"}, memory.Uncounted)
		if err != nil || len(all) != 1 {
			return cmp.Or(err, errOne)
		}
		q.SQL, q.Database = DescribeMySQL(all[0]), cmp.Or(all[0].Uses, q.Database)
	default:
		all, err := pgsql.Parse(text, memory.Uncounted)
		if err != nil || len(all) != 1 {
			return cmp.Or(err, errOne)
		}
		q.SQL = DescribeSQL(all[0])
	}
	return nil
}

// DescribeSQL returns what rules may ask about a statement.
func DescribeSQL(s *pgsql.Statement) *SQL {
	return &SQL{Command: s.Command, Commands: s.Commands, Tables: s.Tables, Functions: s.Functions, Text: s.Text, ReadOnly: s.Writes == "", Opaque: s.Opaque}
}

func (s Sample) fill(r *request.Request, method string) (err error) {
	r.Header = http.Header{}
	for key, values := range s.Header {
		for _, value := range values {
			r.Header.Add(key, value)
		}
	}
	body, typ := []byte(s.Body), formType
	if json.Valid(body) {
		typ = "application/json"
	}
	if s.Push != nil {
		r.Path, body, typ = strings.TrimSuffix(r.Path, "/")+"/git-receive-pack", nil, "application/x-git-receive-pack-request"
		for _, ref := range s.Push {
			body = git.AppendPacket(body, strings.Repeat("1", 40)+" "+strings.Repeat("2", 40)+" "+ref)
		}
		body = append(body, "0000"...)
	}
	r.Body = request.Bytes(body)
	if len(body) > 0 {
		method = cmp.Or(method, http.MethodPost)
		if r.Header["Content-Type"] == nil {
			r.Header.Set("Content-Type", typ)
		}
	}
	r.Method, err = normalMethod(cmp.Or(method, http.MethodGet))
	return err
}

// Try is Decide with the steps around it that need no running sandbox: a
// connection may be passed through, and a budget that nothing has been spent
// from may still refuse.
func (p *Policy) Try(s *Sandbox, q *Query) Decision {
	d := p.Decide(s, p.routed(s, q))
	for _, c := range d.Charges {
		if b := c.Budget; d.Refusal == nil && !b.Monitor && (c.Err != nil || c.Amount > b.Limit) {
			err := cmp.Or(c.Err, errors.New("the amount is more than the whole limit"))
			d.Rule, d.Refusal = &b.Rule, &refusal.Error{Reason: api.ReasonBudget, Detail: err.Error(), Rule: b.Name, RuleAt: b.At}
		}
	}
	return d
}

func (p *Policy) routed(s *Sandbox, q *Query) *Query {
	if q.HTTP != nil && q.HTTP.TLS && p.Route(s, q.Host, q.Port).Passthrough {
		return &Query{Protocol: HTTP, Host: q.Host, Port: q.Port}
	}
	return q
}

// Outcome returns the word for a decision in test blocks (allow, ask or deny),
// and the deciding rule, if there is one.
func (d Decision) Outcome() (string, *Rule) {
	switch d.Verdict() {
	case api.VerdictDeny:
		return KindDeny, d.Rule
	case api.VerdictHold:
		return KindAsk, d.Asks[0]
	}
	return KindAllow, d.Rule
}

// Test is a test block.
type Test struct {
	Name, At string
	// Policy is set if the block is of every policy, to tell its tests apart.
	Policy string

	policy               *Policy
	sandbox              Sandbox
	query                *Query
	expect, rule, reason string
}

// tests decodes a test block, which makes one Test for each policy that it is of.
func (l *loader) tests(b *hclfile.Reader) (tests []*Test) {
	t := &Test{
		Name: b.Name(), At: b.At(),
		sandbox: Sandbox{ID: "test", Labels: b.Strings("labels"), Tags: b.StringMap("tags")},
		expect:  b.OneOf("expect", "", KindAllow, KindAsk, KindDeny),
		rule:    b.String("rule"),
		reason:  b.OneOf("reason", "", texts([]api.Reason{api.ReasonNoRule, api.ReasonRule, api.ReasonAmbiguous, api.ReasonBudget, api.ReasonTooLarge})...),
	}
	sample := Sample{Request: b.String("request"), Header: http.Header{}, Body: b.String("body"), Push: b.Strings("push"), SQL: cmp.Or(b.String("sql"), b.String("command"))}
	for key, value := range b.StringMap("headers") {
		sample.Header.Add(key, value)
	}
	var err error
	if b.Require("request", "expect") {
		if t.query, err = sample.Query(); err != nil {
			b.Errorf("request", "%v", err)
		}
	}
	if b.Has("time") {
		if t.sandbox.Now, err = ParseTime(b.String("time"), time.UTC); err != nil {
			b.Errorf("time", "%v", err)
		}
	}
	switch name := b.String("policy"); {
	case name == "*" && len(l.policies) > 0 && l.policies[name] == nil && !b.Has("ruleset"):
		for _, name := range l.Names() {
			one := *t
			one.Policy, one.policy = name, l.policies[name]
			tests = append(tests, &one)
		}
		return tests
	case b.Has("ruleset") && b.Has("policy"):
		b.Errorf("ruleset", "a test is of a policy or of a ruleset, not of both")
	case b.Has("ruleset"):
		if set, err := l.find(b.String("ruleset")); err != nil {
			b.Errorf("ruleset", "%v", err)
		} else if set != nil {
			t.policy = l.compose(set.block.Name(), set, nil)
		}
	default:
		if t.policy, err = l.Policy(name); err != nil && !l.broken {
			b.Errorf("policy", "%v", err)
		}
	}
	return []*Test{t}
}

// Run returns nil if the test passes, and else what happened instead.
func (t *Test) Run() error {
	d := t.policy.Try(&t.sandbox, t.query)
	got, rule := d.Outcome()
	var name, reason string
	how := got
	if rule != nil {
		name, how = rule.Name, fmt.Sprintf("%s by %s (%s)", how, rule, rule.At)
	}
	if d.Refusal != nil {
		reason, how = string(d.Refusal.Reason), how+", "+d.Refusal.Error()
	}
	if t.Policy != "" {
		how += fmt.Sprintf(", in the policy %q", t.Policy)
	}
	switch {
	case got != t.expect:
		return fmt.Errorf("expected %s, got %s", t.expect, how)
	case t.rule != "" && t.rule != name:
		return fmt.Errorf("expected the rule %q, got %s", t.rule, how)
	case t.reason != "" && t.reason != reason:
		return fmt.Errorf("expected the reason %s, got %s", t.reason, how)
	}
	return nil
}
