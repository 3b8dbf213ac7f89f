// Package scaffold writes a first rule file for a project. A repository's files may be a
// stranger's: their text reaches the rules only quoted or in a comment, and by itself switches
// on nothing but a preset. It must not know the command line, or use the network.
package scaffold

import (
	"bytes"
	"cmp"
	"context"
	_ "embed"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"text/template"

	"github.com/hashicorp/hcl/v2/hclwrite"
	"github.com/zclconf/go-cty/cty"

	"github.com/weirproject/weir/pkg/internal/base/hclfile"
	"github.com/weirproject/weir/pkg/internal/base/printable"
	"github.com/weirproject/weir/pkg/internal/host/workspace/checkout"
	"github.com/weirproject/weir/pkg/internal/policy"
	"github.com/weirproject/weir/pkg/internal/secrets/scan"
)

const (
	maxName = 40
	// maxShown bounds a repository's text in a comment or a note, in characters.
	maxShown = 160
)

// Agent is a coding agent that there is a preset for.
type Agent struct {
	Title, Preset string
	// Host gets the key, which Weir reads from the variable Secret and the guest finds in Env.
	Host, Secret, Env string
	// Call is the path of a model call.
	Call string
	// Settings are variables for the guest, and Command starts the agent there.
	Settings, Command []string
}

var agents = map[string]Agent{
	"claude": {
		Title: "Claude Code", Preset: "claude-code", Call: "/v1/messages",
		Host: "api.anthropic.com", Secret: "ANTHROPIC_API_KEY", Env: "ANTHROPIC_API_KEY",
		Settings: []string{"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1"}, Command: []string{"claude"},
	},
	"codex": {
		Title: "Codex", Preset: "codex", Call: "/v1/responses",
		Host: "api.openai.com", Secret: "OPENAI_API_KEY", Env: "CODEX_API_KEY",
		Command: []string{"sh", "-c", "printenv CODEX_API_KEY | codex login --with-api-key && exec codex --sandbox danger-full-access -c web_search=disabled"},
	},
	"none": {Title: "a shell", Command: []string{"sh"}},
}

// Options are the user's choices.
type Options struct {
	Agent string
	// Name is the policy's, and by default the repository's.
	Name string
	// Remote is where the agent pushes: a remote's name, a URL, or "none".
	Remote string
	// Use are more presets, and Allow the hosts of the sources to switch on.
	Use, Allow []string
}

var (
	validName = regexp.MustCompile(fmt.Sprintf(`^[a-z][a-z0-9-]{0,%d}$`, maxName-1))
	notInName = regexp.MustCompile(`[^a-z0-9]+`)
)

// Check reports a mistake in the options that shows without a project.
func (o Options) Check() error {
	if _, ok := agents[strings.TrimSuffix(o.Agent, "-code")]; !ok {
		return fmt.Errorf("there is no agent %q: choose from %s", o.Agent, strings.Join(slices.Sorted(maps.Keys(agents)), ", "))
	}
	if o.Name != "" && !validName.MatchString(o.Name) {
		return fmt.Errorf("a name has at most %d lower-case letters, digits and dashes, and starts with a letter", maxName)
	}
	for _, name := range o.Use {
		if !slices.Contains(policy.Presets(), name) {
			return fmt.Errorf("there is no preset %q%s", name, hclfile.Suggest(name, policy.Presets()))
		}
	}
	return nil
}

// Project is what the rules are written from. Its strings are safe to show.
type Project struct {
	Name  string
	Agent Agent
	Git
	Presets []Preset
	Sources []*Source
	Keys    []Key
	// Notes say what was left out.
	Notes []string

	scanner *scan.Scanner
}

// Survey reads a project.
func Survey(ctx context.Context, c *checkout.Checkout, o Options) (*Project, error) {
	p := &Project{Agent: agents[strings.TrimSuffix(o.Agent, "-code")], scanner: scan.Builtin().Scanner(nil)}
	remotes, err := c.Remotes(ctx)
	if err == nil {
		err = p.readRemotes(remotes, o.Remote)
	}
	if err == nil {
		err = p.readPackages(c, o.Allow)
	}
	if err != nil {
		return nil, err
	}
	for _, name := range o.Use {
		p.use(Preset{Name: name, From: "--use"})
	}
	p.findKeys(ctx, c)

	name := path.Base(c.Path)
	if p.Push != nil {
		name = path.Base(p.Push.Name)
	}
	name = strings.TrimLeft(notInName.ReplaceAllString(strings.ToLower(name), "-"), "-0123456789")
	p.Name = cmp.Or(o.Name, strings.TrimRight(name[:min(len(name), maxName)], "-"), "project")
	return p, nil
}

// show makes a repository's text fit for one line of a comment or a terminal.
func (p *Project) show(text string) string { return printable.Text(p.scanner.Mask(text), maxShown) }

func (p *Project) notef(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(p.Notes, note) {
		p.Notes = append(p.Notes, note)
	}
}

// Secrets returns the variables from which the rules read keys.
func (p *Project) Secrets() (names []string) {
	if p.Agent.Secret != "" {
		names = append(names, p.Agent.Secret)
	}
	if p.HasToken() {
		names = append(names, p.Push.Secret)
	}
	return names
}

//go:embed rules.tmpl
var layout string

// Rules returns the rule file and its number of tests. It has compiled without a warning, and passed them.
func (p *Project) Rules() (text []byte, tests int, err error) {
	var out bytes.Buffer
	t := template.Must(template.New("").Funcs(template.FuncMap{"q": quote, "list": quoteList}).Parse(layout))
	if err := t.Execute(&out, p); err != nil {
		return nil, 0, err
	}
	text = hclwrite.Format(out.Bytes())
	rules, err := policy.Parse("the new rules", text)
	if err != nil {
		return nil, 0, err
	}
	if warnings := rules.Warnings(); len(warnings) > 0 {
		return nil, 0, warnings
	}
	for _, test := range rules.Tests {
		if err := test.Run(); err != nil {
			return nil, 0, fmt.Errorf("the new rules would fail their test %q: %w", test.Name, err)
		}
	}
	return text, len(rules.Tests), nil
}

// quote joins its parts into an HCL string, in which nothing is evaluated.
func quote(parts ...string) string {
	return string(hclwrite.TokensForValue(cty.StringVal(strings.Join(parts, ""))).Bytes())
}

func quoteList(items []string) string {
	quoted := make([]string, len(items))
	for i, item := range items {
		quoted[i] = quote(item)
	}
	return "[" + strings.Join(quoted, ", ") + "]"
}
