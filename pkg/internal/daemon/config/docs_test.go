package config_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/weirproject/weir/pkg/internal/daemon/config"
	"github.com/weirproject/weir/pkg/internal/policy"
	"github.com/weirproject/weir/pkg/internal/policy/hostlist"
	"github.com/weirproject/weir/pkg/internal/secrets/ca"
)

var (
	fenced     = regexp.MustCompile("(?ms)^ *```hcl\n(.*?)^ *```$")
	firstBlock = regexp.MustCompile(`(?m)^\s*(\w+)`)
	caFile     = regexp.MustCompile(`(\bca_file\s*=\s*)"[^"]*"`)

	ruleBlocks  = []string{"baseline", "credential", "include", "list", "detector", "locals", "policy", "ruleset", "test", "upstream"}
	policyParts = []string{"allow", "ask", "budget", "deny", "inspect", "react", "syscalls", "use"}
)

// TestDocs compiles every HCL example in the manual, each by itself. Its first
// word says what it is: a rule file, the inside of a policy, or else settings.
func TestDocs(t *testing.T) {
	ca, err := ca.New()
	if err != nil {
		t.Fatal(err)
	}
	caPath := filepath.Join(t.TempDir(), "ca.pem")
	if err := os.WriteFile(caPath, ca.PEM(), 0o600); err != nil {
		t.Fatal(err)
	}
	const root = "../../../../"
	pages, _ := filepath.Glob(root + "docs/*.md")
	more, _ := filepath.Glob(root + "*.md")
	examples := 0
	for _, page := range append(pages, more...) {
		text, err := os.ReadFile(page)
		if err != nil {
			t.Fatal(err)
		}
		for _, at := range fenced.FindAllSubmatchIndex(text, -1) {
			examples++
			// Blank lines in front make an error name the page's own line.
			above := strings.Count(string(text[:at[2]]), "\n")
			example := caFile.ReplaceAllString(string(text[at[2]:at[3]]), "${1}"+strconv.Quote(caPath))
			if err := compileExample(strings.TrimPrefix(page, root), above, example); err != nil {
				t.Error(err)
			}
		}
	}
	if examples == 0 {
		t.Error("found no example")
	}
}

func compileExample(page string, above int, example string) error {
	var word string
	if m := firstBlock.FindStringSubmatch(example); m != nil {
		word = m[1]
	}
	src := strings.Repeat("\n", above) + example
	switch {
	case slices.Contains(policyParts, word):
		src = `policy "example" {` + src + "}\n"
	case !slices.Contains(ruleBlocks, word):
		_, err := config.Parse(page, []byte(src))
		return err
	}
	bundle := policy.Bundle{Files: []policy.File{{Path: page, Text: []byte(src)}}}
	rules, err := policy.Parse(page, []byte(src))
	if word == "list" || word == "include" { // whose files the page does not have
		rules, err = bundle.Compile(func(*policy.Rules, *policy.List) (*hostlist.Set, error) { return hostlist.Empty, nil })
	}
	if err != nil {
		return err
	}
	for _, test := range rules.Tests {
		if err := test.Run(); err != nil {
			return fmt.Errorf("%s: %w", test.At, err)
		}
	}
	return nil
}
