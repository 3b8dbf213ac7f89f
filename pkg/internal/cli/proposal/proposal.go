// Package proposal reviews a rule file that a developer asks the operator to
// install. Rules are trusted as root is, so it takes only a file whose whole reach
// it can state: one policy, with keys of its own. It reads no secret and writes nothing.
package proposal

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/hashicorp/hcl/v2/hclwrite"
	"github.com/zclconf/go-cty/cty"

	"github.com/weirproject/weir/pkg/internal/base/hclfile"
	"github.com/weirproject/weir/pkg/internal/policy"
	"github.com/weirproject/weir/pkg/internal/secrets/source"
)

// Proposal is a rule file that has passed the review.
type Proposal struct {
	Policy string
	// Summary says what the file would let a sandbox do, in pairs of a word and a text.
	Summary [][]string

	text []byte
	// calls are those of env(), in the order of the text.
	calls []envCall
}

type envCall struct {
	name string
	at   hcl.Range
}

var (
	variable = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]{0,127}$`)
	fileName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,127}$`)
)

// Review compiles a file by itself, so that it can use nothing of the installed rules'.
func Review(path string, text []byte) (*Proposal, error) {
	var src hclfile.Source
	if src.Parse(path, text) == nil { // which also bounds its nesting
		return nil, src.Err()
	}
	p := &Proposal{text: hclfile.Clean(text)}
	file, _ := hclsyntax.ParseConfig(p.text, path, hcl.InitialPos) // it has just parsed
	// Before it is compiled, which would open the files that it names.
	if p.checkSyntax(&src, file.Body.(*hclsyntax.Body)); src.Err() != nil {
		return nil, src.Err()
	}
	rules, err := policy.Parse(path, text)
	if err != nil {
		return nil, err
	}
	names := rules.Names()
	if len(names) != 1 || !fileName.MatchString(names[0]) {
		return nil, fmt.Errorf("%s must define one policy, whose name could be a file's", path)
	}
	for _, t := range rules.Tests {
		if err := t.Run(); err != nil {
			return nil, fmt.Errorf("%s: its test %q fails: %w", t.At, t.Name, err)
		}
	}
	p.Policy = names[0]
	p.summarise(rules)
	return p, nil
}

// checkSyntax refuses what could reach beyond the file's own policy.
func (p *Proposal) checkSyntax(src *hclfile.Source, body *hclsyntax.Body) {
	for name, a := range body.Attributes {
		src.Errorf(a.NameRange, "a developer's file may have no %s", name)
	}
	for _, b := range body.Blocks {
		switch {
		case b.Type == "credential" && (len(b.Labels) == 0 || b.Labels[0] != "token"):
			src.Errorf(b.DefRange(), "a developer's file may have credentials of the type token only")
		case b.Type == "upstream":
			for _, name := range slices.Sorted(maps.Keys(b.Body.Attributes)) {
				if name != "hosts" && name != "networks" {
					src.Errorf(b.Body.Attributes[name].NameRange, "a developer's upstream block may have only hosts and networks")
				}
			}
		case !slices.Contains([]string{"credential", "locals", "policy", "test"}, b.Type):
			src.Errorf(b.DefRange(), "a developer's file may have no %s block, which other policies could meet", b.Type)
		}
	}
	sources := source.Functions("")
	_ = hclsyntax.VisitAll(body, func(node hclsyntax.Node) hcl.Diagnostics {
		call, ok := node.(*hclsyntax.FunctionCallExpr)
		if !ok {
			return nil
		}
		if _, reads := sources[call.Name]; !reads {
			return nil
		}
		var name cty.Value
		if call.Name == "env" && len(call.Args) == 1 && !call.ExpandFinal {
			name, _ = call.Args[0].Value(nil) // unknown, unless it is written out
		}
		if name == cty.NilVal || !name.IsKnown() || name.IsNull() || name.Type() != cty.String || !variable.MatchString(name.AsString()) {
			src.Errorf(call.Range(), `a developer's file may name a secret only as env("NAME")`)
		} else {
			p.calls = append(p.calls, envCall{name.AsString(), call.Range()})
		}
		return nil
	})
	slices.SortFunc(p.calls, func(a, b envCall) int { return cmp.Compare(a.at.Start.Byte, b.at.Start.Byte) })
}

func (p *Proposal) summarise(rules *policy.Rules) {
	row := func(word, format string, args ...any) {
		p.Summary = append(p.Summary, []string{word, fmt.Sprintf(format, args...)})
	}
	for _, name := range slices.Sorted(maps.Keys(rules.Credentials)) {
		c := rules.Credentials[name]
		for _, ref := range c.Sources() {
			if ref != nil {
				row("sends", "%s to %s", ref, strings.Join(c.Hosts().Strings(), ", "))
			}
		}
	}
	own, _ := rules.Policy(p.Policy)
	reached := map[bool][]string{}
	for _, r := range own.Rules() {
		if r.Kind == policy.KindAllow {
			hosts := r.Hosts()
			if len(hosts) == 0 {
				hosts = []string{"ANY HOST"}
			}
			reached[r.Inspected()] = append(reached[r.Inspected()], hosts...)
		}
	}
	for _, inspected := range []bool{true, false} {
		if hosts := strings.Join(slices.Compact(slices.Sorted(slices.Values(reached[inspected]))), ", "); hosts != "" && inspected {
			row("reaches", "%s", hosts)
		} else if hosts != "" {
			row("reaches", "WITHOUT INSPECTION: %s", hosts)
		}
	}
	for _, u := range rules.Upstreams() {
		row("opens", "the networks %v to %s, FOR EVERY POLICY that allows those hosts", u.Networks, strings.Join(u.Hosts(), ", "))
	}
}

// Secrets lists the names that the file gives to env().
func (p *Proposal) Secrets() []string {
	var names []string
	for _, call := range p.calls {
		names = append(names, call.name)
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

// Text returns the file as it is to be installed. Each secret comes from the file of
// its name in dir, so that the policy can read nothing of the daemon's environment.
func (p *Proposal) Text(dir string) []byte {
	var out []byte
	from := 0
	for _, call := range p.calls {
		path := hclwrite.TokensForValue(cty.StringVal(dir + "/" + call.name)).Bytes()
		out = fmt.Appendf(out, "%sfile(%s)", p.text[from:call.at.Start.Byte], path)
		from = call.at.End.Byte
	}
	return append(out, p.text[from:]...)
}
