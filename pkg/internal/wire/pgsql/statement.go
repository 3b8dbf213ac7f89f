// Package pgsql reads PostgreSQL's dialect far enough to say what a statement
// does: its commands, the tables and functions that it names, and whether it
// only reads. Where it cannot tell, it says so. It must not know the wire
// protocol or the rules, and it cannot see into views, triggers or functions.
package pgsql

import (
	"fmt"
	"slices"
	"strings"

	"github.com/weirproject/weir/pkg/internal/base/memory"
)

const (
	// MaxTokens bounds one statement: an INSERT of 65,535 parameters takes an eighth of it.
	MaxTokens = 1 << 20
	// MaxStatements bounds one query string.
	MaxStatements = 10_000
	// A token takes about tokenSize with the lists that are made of it, and a
	// statement statementSize. Tokens are counted tokenBatch at a time.
	tokenSize, statementSize, tokenBatch = 96, 256, 1024
)

// Statement is what one statement does.
type Statement struct {
	// Command is the main verb in upper case, past any WITH, EXPLAIN, PREPARE
	// or DECLARE. Commands has it first, then the writing ones nested in it.
	Command  string
	Commands []string
	// Tables and Functions are without their schema. Tables errs towards too
	// many: it has the names of CTEs, and every name in a definition.
	Tables, Functions []string
	// Text has ? for each literal, and no comments.
	Text string
	// Writes says why the statement is not read-only, and is empty if it is.
	Writes string
	// Opaque says that it runs code that is not in sight, so the lists are incomplete.
	Opaque bool

	// Prepares is the name that a PREPARE gives.
	Prepares string
	// CopyIn says that the server will ask the client for rows.
	CopyIn bool
	// Unsettles says that it might change how the server splits text into
	// tokens. Misleads names such a setting that it plainly does change.
	Unsettles bool
	Misleads  string
}

// Parse splits a query string into statements. It fails only past a limit, or
// if the lease refuses the memory for its work, which then stays counted.
func Parse(text string, lease *memory.Lease) (all []*Statement, err error) {
	counted := tokenBatch
	l := lexer{text: text}
	ts := make(tokens, 0, min(len(text)/4+1, 1024))
	for more := true; more; {
		var t token
		if t, more = l.next(); more && !t.is(";") {
			if ts = append(ts, t); len(ts) > MaxTokens {
				return nil, fmt.Errorf("a statement has more than %d tokens", MaxTokens)
			}
			if len(ts) > counted {
				if err := lease.Take(tokenBatch * tokenSize); err != nil {
					return nil, err
				}
				counted += tokenBatch
			}
		} else if len(ts) > 0 {
			if all, ts = append(all, describe(text, ts)), ts[:0]; len(all) > MaxStatements {
				return nil, fmt.Errorf("a query has more than %d statements", MaxStatements)
			}
			if err := lease.Take(all[len(all)-1].Size()); err != nil {
				return nil, err
			}
		}
	}
	return all, nil
}

// Size is about how much memory the statement takes.
func (s *Statement) Size() int {
	const nameSize = 32
	n := statementSize + len(s.Text)
	for _, names := range [][]string{s.Tables, s.Functions} {
		for _, name := range names {
			n += nameSize + len(name)
		}
	}
	return n
}

// Sensitive reports whether the server's settings bear on how text is split into tokens.
func Sensitive(text string) bool {
	return strings.ContainsFunc(text, func(r rune) bool { return r == '\\' || r >= 0x80 })
}

func describe(text string, ts tokens) *Statement {
	s := &Statement{Text: redact(text, ts)}
	s.classify(s.unwrap(ts))
	if slices.ContainsFunc(ts, func(t token) bool { return t.kind == broken }) {
		s.hide("it has an unclosed quote or comment, a name with Unicode escapes, or letters right after a number")
	}
	s.Commands = slices.DeleteFunc(tidy(s.Commands), func(c string) bool { return c == s.Command })
	s.Command, s.Prepares = strings.Clone(s.Command), strings.Clone(s.Prepares)
	s.Commands = slices.Insert(s.Commands, 0, s.Command)
	s.Tables, s.Functions = tidy(s.Tables), tidy(s.Functions)
	return s
}

// tidy also copies, so that a statement that is kept does not keep its text.
func tidy(names []string) []string {
	slices.Sort(names)
	names = slices.Clone(slices.Compact(names))
	for i := range names {
		names[i] = strings.Clone(names[i])
	}
	return names
}

func redact(text string, ts tokens) string {
	var b strings.Builder
	for i, t := range ts {
		if i > 0 && t.start > ts[i-1].end {
			b.WriteByte(' ')
		}
		if t.kind == literal || t.kind == broken {
			b.WriteByte('?')
		} else {
			b.WriteString(text[t.start:t.end])
		}
	}
	return b.String()
}

func (s *Statement) write(why string) {
	if s.Writes == "" {
		s.Writes = why
	}
}

func (s *Statement) hide(why string) {
	s.Opaque, s.Unsettles = true, true
	s.write(why)
}

// unwrap returns the statement that an EXPLAIN, PREPARE or DECLARE is about.
func (s *Statement) unwrap(ts tokens) tokens {
	if ts.at(0).is("explain") {
		ts = ts.from(1)
		if ts.at(0).is("(") && !ts.at(1).is("select", "with", "values", "table", "(") {
			ts = ts.from(ts.find(")") + 1)
		}
		for ts.at(0).is("analyze", "analyse", "verbose") {
			ts = ts.from(1)
		}
	}
	switch {
	case ts.at(0).is("prepare") && ts.find("as") < len(ts):
		s.Prepares = strings.Clone(ts.at(1).value)
		return ts.from(ts.find("as") + 1)
	case ts.at(0).is("declare"):
		return ts.from(ts.find("for") + 1)
	}
	return ts
}

func (s *Statement) classify(ts tokens) {
	verb := ts.at(0)
	if verb.kind == word {
		s.Command = strings.ToUpper(verb.value)
	}
	demote(ts)
	switch {
	case verb.is("select", "with", "values", "table", "(", "insert", "update", "delete", "merge"):
		s.query(ts)
	case verb.is("copy"):
		s.copy(ts)
	case verb.is("set", "reset"):
		s.set(ts)
	case verb.is("begin", "start"):
		s.transactionModes(ts)
	case verb.is("commit", "rollback") && ts.at(1).is("prepared"):
		s.write("it ends a prepared transaction")
	case verb.is("commit", "rollback", "end", "abort", "savepoint", "release",
		"show", "fetch", "move", "close", "deallocate", "discard", "listen", "unlisten"):
	case verb.is("execute"):
		// Whether it writes depends on what was prepared, which the caller may know.
		s.Opaque, s.Unsettles = true, true
	case verb.is("do", "call"):
		s.hide(s.Command + " runs code that Weir cannot see")
	case verb.is("lock") && len(ts) > 4 && ts[len(ts)-4].is("in") && ts[len(ts)-3].is("access") && ts[len(ts)-2].is("share"):
		s.definition(ts[:len(ts)-4]) // what every SELECT takes, and pg_dump asks for
	default:
		s.write("it is not one of the commands that only read")
		s.definition(ts)
	}
	s.calls(ts)
}

// demote marks as names the words that follow a dot or AS, where even reserved ones are.
func demote(ts tokens) {
	definition := ts.at(0).is("create", "alter")
	for i := 1; i < len(ts); i++ {
		if ts[i].kind == word && (ts[i-1].is(".") || ts[i-1].is("as") && !definition) {
			ts[i].kind = name
		}
	}
}

func (s *Statement) copy(ts tokens) {
	direction := ts.find("from", "to")
	if ts.at(1).is("(") {
		s.query(ts[1:max(1, direction)])
		s.Commands, s.Command = append(s.Commands, s.Command), "COPY"
	} else {
		s.definition(ts[:min(direction, ts.find("("))])
	}
	client := ts.at(direction+1).is("stdin", "stdout")
	switch {
	case ts.at(direction + 1).is("program"):
		s.hide("it runs a program on the server")
	case ts.at(direction).is("from"):
		s.CopyIn, s.Commands = client, append(s.Commands, "INSERT")
		s.write("COPY FROM writes")
	case !client:
		s.write("it writes a file on the server")
	}
}

// definition takes every name for a table's, since the grammar of definitions is too wide to follow.
func (s *Statement) definition(ts tokens) {
	for i := 1; i < len(ts); i++ {
		switch t := ts[i]; {
		case t.is("function", "procedure", "routine", "execute", "extension") && ts[0].is("create", "alter"):
			s.hide("it defines or runs code that Weir cannot see")
		case t.is("table", "only", "as", "select", "from", "where", "to", "on", "not", "null", "primary", "column"),
			t.is("if") && ts.at(i+1).is("not", "exists"), t.is("exists") && ts[i-1].is("if", "not"):
		case t.isName() && !ts.at(i+1).is("."):
			s.Tables = append(s.Tables, t.value)
		}
	}
	if ts.at(0).is("create") {
		s.nested(ts)
	}
}
