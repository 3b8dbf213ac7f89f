package graphql

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
)

func read(document, name string) string {
	o, err := Parse(document, name)
	if err != nil {
		return "error"
	}
	root, err := o.Root(map[string]bool{"yes": true, "no": false})
	if err != nil {
		return "error"
	}
	return fmt.Sprint(o.Kind(), " ", root.Fields)
}

func TestRootFields(t *testing.T) {
	var doubling, variables strings.Builder
	for i := range 100 {
		fmt.Fprintf(&doubling, "fragment F%d on Q { ...F%d ...F%[2]d }", i, i+1)
	}
	for i := range MaxVariables + 1 {
		fmt.Fprintf(&variables, "$v%d: I ", i)
	}
	for _, c := range []struct{ document, name, want string }{
		{"{ a { b } }", "", "query [a]"},
		{"subscription { a }", "", "subscription [a]"},
		{"mutation { safe: drop again: drop again: drop }", "", "mutation [drop drop]"},
		{"mutation { ...F ... on M { b ... { c } } } fragment F on M { a ...F } fragment Unused on M { d }", "", "mutation [a b c]"},
		{"query A { a } mutation B { b }", "B", "mutation [b]"},
		{"{ a @skip(if: true) b @include(if: $no) c @skip(if: $no) ... @skip(if: $yes) { d } }", "", "query [c]"},
		{`{ a @skip(if: $unset) b @skip(if: "true") c @skip(if: true) @skip(if: false) d @skip(if: true, if: false) }`, "", "query [a b c d]"},
		{"{ ...F @skip(if: true) ...F } fragment F on Q { a }", "", "query [a]"},
		{"# mutation { b }\r\n{ a(s: \"\"\" } mutation { b \"\"\") }", "", "query [a]"},
		{"{ ...F0 } fragment F100 on Q { a }" + doubling.String(), "", "query [a]"},

		{"query A { a } mutation B { b }", "", "error"},
		{"query A { a } mutation A { b }", "A", "error"},
		{"query A { a }", "B", "error"},
		{"{ ...F }", "", "error"},
		{"{ ...F } fragment F on Q { a } fragment F on Q { b }", "", "error"},
		{"query ($a: B = true, $a: B = false) { a }", "", "error"},
		{"{ a # \r b \n }", "", "error"},
		{"{ a # \u2028 b \n }", "", "error"},
		{`{ a(s: """x"""" ") }`, "", "error"},
		{"{" + strings.Repeat("a ", MaxTokens) + "}", "", "error"},
		{"{ a }" + strings.Repeat(" ", MaxBytes), "", "error"},
		{strings.Repeat("{ a ", 1001) + strings.Repeat("}", 1001), "", "error"},
		{"query (" + variables.String() + ") { a }", "", "error"},
	} {
		if got := read(c.document, c.name); got != c.want {
			t.Errorf("%.100q: got %s, want %s", c.document, got, c.want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(`mutation A($o: [O!] = {a: [-1.5e3, E, null, "\u00e9", """b"""]}) { ...F } fragment F on M { a: b(c: $o) @skip(if: $no) ... { d } }`, "A")
	f.Fuzz(func(t *testing.T, document, name string) {
		o, err := Parse(document, name)
		if err != nil {
			return
		}
		for _, v := range o.Variables() {
			if v.Default != nil && !json.Valid(v.Default) {
				t.Errorf("the default %s is not JSON", v.Default)
			}
		}
		root, _ := o.Root(nil)
		for _, field := range root.Fields {
			if field == "" || !strings.Contains(document, field) {
				t.Errorf("the document has no field %q", field)
			}
		}
	})
}
