package pgsql

import (
	"slices"
	"strings"
)

// query reads a SELECT, INSERT, UPDATE, DELETE or MERGE, with any WITH before it.
func (s *Statement) query(ts tokens) {
	if ts.at(0).is("with", "(", "values", "table") {
		s.Command = "SELECT"
	}
	s.nested(ts)
	s.tables(ts)
	if s.Command != "SELECT" {
		s.write(s.Command + " writes")
	}
}

// nested finds the commands that write, wherever they stand. Their keywords
// are not reserved, so each is told from a column by its neighbours.
func (s *Statement) nested(ts tokens) {
	lastSet := len(ts) - 1
	for lastSet >= 0 && !ts[lastSet].is("set") {
		lastSet--
	}
	depth, main := 0, ts.at(0).is("with")
	for i, t := range ts {
		before, after := ts.at(i-1), ts.at(i+1)
		column := before.is("select", ",")
		switch {
		case t.is("("):
			depth++
		case t.is(")"):
			depth--
		case t.is("select") && depth == 0:
			main = false
		case t.is("into") && (!before.is("insert", "merge") || i > 1 && !ts[i-2].is("(", ")")):
			s.Commands = append(s.Commands, "CREATE")
			s.write("SELECT INTO creates a table")
		case t.is("for") && after.is("update", "share", "no", "key"):
			s.write("it locks rows")
		case t.is("insert", "merge") && after.is("into"),
			t.is("delete") && after.is("from") && !column,
			t.is("update") && i < lastSet && !column && !before.is("for", "key", "on"),
			t.is("insert", "delete") && before.is("then") && slices.Contains(s.Commands, "MERGE"):
			command := strings.ToUpper(t.value)
			if !slices.Contains(s.Commands, command) {
				s.Commands = append(s.Commands, command)
			}
			s.write(command + " writes")
			if main && depth == 0 {
				s.Command, main = command, false
			}
		}
	}
}

// scope is the state of one pair of parentheses while tables are looked for.
type scope struct {
	list     bool // in a FROM list, where a comma leads to a table
	expected bool // a table comes next
	target   bool // and a parenthesis after it holds columns
	using    bool // USING leads to a table, as in DELETE and MERGE
	special  bool // FROM separates arguments, as in extract(year FROM t)
}

func (s *Statement) tables(ts tokens) {
	scopes := make([]scope, 1, 8)
	for i, t := range ts {
		here, before, after := &scopes[len(scopes)-1], ts.at(i-1), ts.at(i+1)
		switch {
		case t.is("(", "["):
			inner := scope{list: here.expected, expected: here.expected, special: before.is("extract", "substring", "trim", "overlay")}
			here.expected = false
			scopes = append(scopes, inner)
		case t.is(")", "]"):
			scopes = scopes[:max(1, len(scopes)-1)]
		case t.is("from"):
			comparison := before.is("distinct") && ts.at(i-2).is("is", "not")
			if !here.special && !comparison {
				*here = scope{list: true, expected: true, using: before.is("delete")}
			}
		case t.is("join"):
			*here = scope{list: true, expected: true}
		case t.is("using") && here.using:
			*here = scope{list: true, expected: true}
		case t.is("into", "table"):
			*here = scope{expected: true, target: true, using: before.is("merge")}
		case t.is("select", "where", "having", "group", "order", "limit", "offset", "fetch", "window", "returning",
			"union", "intersect", "except", "do"),
			t.is("for") && !before.is("collation") && !here.special,
			t.is("with", "values") && here.expected && (t.is("with") || after.is("(")):
			*here = scope{}
		case t.is(",") && here.list:
			here.expected, here.target = true, false
		case !here.expected:
			here.expected = t.is("update") && !before.is("for", "key", "do", "then", "select", ",")
		case t.is("only", "lateral", "."), after.is("."):
		default:
			if t.isName() && (here.target || !after.is("(")) {
				s.Tables = append(s.Tables, t.value)
			}
			here.expected = t.is("update") && before.is("(") && after.isName()
		}
	}
}
