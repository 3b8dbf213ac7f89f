package expr

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"

	"github.com/weirproject/weir/pkg/internal/wire/jsonvalue"
)

type fields map[string]Value

func (f fields) Fact(name string) Value { return f[name] }

var scope = &Scope{Fields: map[string]Type{"r.j": Any, "r.u": Any, "r.later": Any, "r.list": TypeList, "r.name": TypeString}}

func compile(src string) (*Program, hcl.Diagnostics) {
	e, diags := hclsyntax.ParseExpression([]byte(src), "", hcl.InitialPos)
	if diags.HasErrors() {
		return nil, diags
	}
	return Compile(e, scope, TypeBool)
}

func TestOutcomes(t *testing.T) {
	facts := fields{"r.u": Unknown, "r.later": Later, "r.j": jsonvalue.Parse([]byte(`{
		"n": 100, "s": "100", "big": 9007199254740993, "word": "abc", "yes": true, "null": null, "huge": 1e999999999,
		"twice": 1, "twice": 2, "Upper": 1, "\u212Aey": 1, "es\u0063": 1, "esc": 2, "exp": "900e-2", "octal": "010",
		"list": ["a", "b"], "items": [{"p": 1}, {"p": 2.5}], "doubt": [{"p": 1, "p": 2}], "o": {"a": 1}, "text": "{\"x\": 1}"}`))}
	for want, sources := range map[Value][]string{
		true: {
			`r.j.n == 100.0`, `r.j.s == 100`, `r.j.s > 99`, `r.j.n == "100"`, `r.j.big > 9007199254740992`, `0.1 + 0.2 == 0.3`, `r.j.n / 3 * 3 == 100`,
			`r.j.n % 7 == 2`, `-r.j.n < 0`, `r.j.yes`, `!r.j.no`, `!(r.j.no > 1)`, `r.j.no == null`, `r.j.null == null`, `r.j.n != null`, `r.j["word"] == "abc"`,
			`try(r.j.no.deeper, 5) == 5`, `coalesce(r.j.no, "", "x") == "x"`, `lookup(r.j.o, "b", 2) == 2`, `can(regex("^a", r.j.word))`, `regex("a(.)", r.j.word)[0] == "b"`,
			`contains(r.j.list, "b")`, `contains([99, 100], r.j.s)`, `r.j.list == ["a", "b"]`, `r.j.o == {a = 1}`, `sum(r.j.items[*].p) == 3.5`, `max(r.j.n, 7) == 100`,
			`alltrue([for i, x in r.j.items : x.p > i])`, `length([for x in r.j.list : x if x != "a"]) == 1`, `{for x in r.j.list : x => 1}.b == 1`,
			`"${r.j.word}-${r.j.n}" == "abc-100"`, `"%{for x in r.j.list}${x}%{endfor}" == "ab"`, `jsondecode(r.j.text).x == 1`, `glob("a*c", r.j.word)`,
			`setsubtract(r.j.list, ["a"]) == ["b"]`, `split("b", r.j.word) == ["a", "c"]`, `join("", flatten([r.j.list, ["c"]])) == r.j.word`, `base64decode("YWJj") == r.j.word`,
			`r.u || true`, `anytrue([r.u, true])`, `r.j.yes ? true : r.u`, `keys(r.j.o) == ["a"]`, `length(regexall("[ac]", r.j.word)) == 2`,
		},
		false: {
			`r.j.no > 1`, `r.j.no <= 1`, `r.j.no == 1`, `r.j.no != 1`, `r.j.no`, `r.j.no + 1 > 0`, `lower(r.j.no) != "x"`, `startswith(r.j.no, "")`, `r.j.list[5] == "a"`,
			`contains(r.j.no, 1)`, `alltrue([for x in r.j.no : true])`, `can(r.j.no)`, `can(regex("^b", r.j.word))`, `r.j.s == "100.0"`, `r.u && false`, `"x${r.j.no}" == "x"`,
		},
		Unknown: {
			`r.j.twice == 1`, `r.j.upper == 1`, `r.j.key == 1`, `r.j.esc == 2`, `r.j.word > 1`, `r.j.word == 1`, `r.j.exp < 10`, `r.j.octal < 11`, `r.j.huge > 1`,
			`r.j.list == "a"`, `r.j.list != "a"`, `r.j.n == true`, `r.j.items.p == 1`, `r.j.word.x == 1`, `r.j.n / 0 > 1`, `r.j.word`, `contains(r.j.word, "a")`,
			`!r.u`, `can(r.u)`, `!can(r.u.x)`, `can([r.u])`, `try(r.u, false)`, `try(r.u > 1, false)`, `coalesce(r.u, 1) == 1`, `lookup(r.u, "a", 1) == 1`, `lookup(r.j, "twice", 1) == 1`,
			`r.u == null`, `r.u ? true : false`, `length([for x in r.u : x]) == 0`, `length([for x in r.j.doubt : x if x.p > 5]) == 0`, `length(r.u[*]) == 0`,
			`anytrue([for k, v in r.j : false])`, `length(keys(r.j)) > 0`, `contains([1], r.u)`, `contains([r.u], 1)`, `"${r.u}x" == ""`, `sum(r.j.doubt[*].p) > 0`,
			`length(flatten([r.u])) == 1`, `length(setsubtract([r.u], [1])) == 0`, `jsondecode(r.j.word) == null`, `r.later || r.u`, `r.later && r.u`,
		},
		Later: {`r.later`, `!contains(r.later, "a")`, `alltrue([for x in r.later : false])`, `r.later && true`},
	} {
		for _, src := range sources {
			if p, diags := compile(src); diags.HasErrors() {
				t.Errorf("%s: %v", src, diags)
			} else if got := Truth(p.Eval(facts)); got != want {
				t.Errorf("%s = %v, want %v", src, got, want)
			}
		}
	}
}

func TestCompileErrors(t *testing.T) {
	for src, want := range map[string]string{
		`rr.j`: `did you mean "r"?`, `r.nam == ""`: `did you mean "name"?`, `try(r.nope, true)`: `no field "nope"`, `r == 1`: "name a field",
		`contain(r.list, 1)`: `did you mean "contains"?`, `lower() == ""`: "takes 1", `r.name`: "true or false is needed", `r.list == "a"`: "contains(list, value)",
		`contains(r.name, "a")`: "a list is needed", `r.j > "1MiB"`: "a number is needed", `r.name.x`: "no fields", `can(regex("(", r.name))`: "missing closing",
		`can(regex(r.name, ""))`: "must be a constant", `local.x`: `no local "x"`, `false && r.typo`: `no field "typo"`,
	} {
		if _, diags := compile(src); !strings.Contains(diags.Error(), want) {
			t.Errorf("%s: got %v, want %s", src, diags, want)
		}
	}
}

// generate writes a random expression that is of the kind B (bool), V (scalar) or L (list).
func generate(r *rand.Rand, kind rune, depth int) string {
	forms := map[rune][]string{
		'B': {"r.u", "true", "false", "!B", "(B && B)", "(B || B)", "(V == V)", "(V != V)", "(r.u > V)", "(V == null)", "can(V)", "can(L)", "try(B, B)", "(B ? B : B)", "contains(L, V)", "alltrue([for x in L : B])", "anytrue([for x in L : x == V if B])", "startswith(V, V)"},
		'V': {"r.u", "r.u.a", "r.j", "1", `"1"`, "try(V, V)", "coalesce(V, V)", "length(L)", "lower(V)", "(B ? V : V)", `lookup(r.u, "a", V)`, `"${V}${V}"`, `join("", L)`},
		'L': {"r.u", "[]", "[V]", "[V, V]", "r.u[*]", "flatten([L, V])", "concat(L, L)", "setsubtract(L, L)", "[for x in L : V if B]", "try(L, L)", "values(r.u)"},
	}[kind]
	if depth == 0 {
		forms = forms[:2]
	}
	var out strings.Builder
	for _, c := range forms[r.IntN(len(forms))] {
		if strings.ContainsRune("BVL", c) {
			out.WriteString(generate(r, c, depth-1))
		} else {
			out.WriteRune(c)
		}
	}
	return out.String()
}

// Whenever a condition is decided in spite of an unreadable field, no value of
// that field would have decided it the other way.
func TestNothingHidesAnUnknown(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 3))
	decided := 0
	for range 20000 {
		src := generate(r, 'B', 1+r.IntN(4))
		p, diags := compile(src)
		if diags.HasErrors() {
			continue
		}
		blind, ok := Truth(p.Eval(fields{"r.u": Unknown})).(bool)
		if !ok || !p.Uses("r.u") {
			continue
		}
		decided++
		for _, doc := range []string{`null`, `true`, `false`, `0`, `1`, `""`, `"1"`, `[]`, `[1, 2]`, `{}`, `{"a": 1}`} {
			if Truth(p.Eval(fields{"r.u": jsonvalue.Parse([]byte(doc))})) == !blind {
				t.Fatalf("%s is %v for an unreadable field, but not for %s", src, blind, doc)
			}
		}
	}
	if decided < 500 {
		t.Fatalf("only %d expressions put it to the test", decided)
	}
}

func TestLimits(t *testing.T) {
	list := func(n int) Value { return jsonvalue.Parse([]byte("[" + strings.Repeat("1,", n) + "1]")) }
	if deep := strings.Repeat("[", jsonvalue.MaxDepth+2) + strings.Repeat("]", jsonvalue.MaxDepth+2); jsonvalue.Parse([]byte(deep)) != Unknown || list(jsonvalue.MaxValues) != Unknown {
		t.Error("a document past the limits was read")
	}
	p, _ := compile(`length([for a in r.j : length([for b in r.j : 1 if false])]) > 0 || true`)
	if small, large := p.Eval(fields{"r.j": list(10)}), p.Eval(fields{"r.j": list(100_000)}); small != true || large != Unknown {
		t.Errorf("got %v and %v", small, large)
	}
}

func plain(v Value) any {
	switch v := v.(type) {
	case Number:
		return json.Number(v)
	case List:
		out := []any{}
		for _, item := range v {
			out = append(out, plain(item))
		}
		return out
	case *Object:
		out := map[string]any{}
		for key, item := range v.All() {
			out[key] = plain(item)
		}
		return out
	}
	return v
}

func FuzzJSON(f *testing.F) {
	f.Add(` {"a": [1, -2e3, true, null, "\"\\\u00e9"], "b": {}, "a": ""} `)
	f.Fuzz(func(t *testing.T, doc string) {
		got := jsonvalue.Parse([]byte(doc))
		if got == Unknown {
			return
		}
		var want any
		d := json.NewDecoder(strings.NewReader(doc))
		d.UseNumber()
		if err := d.Decode(&want); err != nil || fmt.Sprintf("%#v", plain(got)) != fmt.Sprintf("%#v", want) {
			t.Fatalf("got %#v, want %#v, %v", plain(got), want, err)
		}
	})
}

func FuzzEval(f *testing.F) {
	r := rand.New(rand.NewPCG(4, 4))
	for range 30 {
		f.Add(generate(r, 'B', 3), `{"a": [1, "2"]}`)
	}
	f.Fuzz(func(_ *testing.T, src, doc string) {
		if len(src) > 500 {
			return
		}
		if p, diags := compile(src); !diags.HasErrors() {
			p.Eval(fields{"r.u": jsonvalue.Parse([]byte(doc))})
		}
	})
}
