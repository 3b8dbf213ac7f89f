// Package internal has no code. Its test keeps the areas below it apart.
package internal

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// mayImport says which other areas, or which packages of one, each area may import.
// Gateway and host never import each other: that line is the privilege boundary.
var mayImport = map[string][]string{
	"cli":     {"daemon", "gateway", "host", "audit", "policy", "secrets", "wire", "base"},
	"daemon":  {"gateway", "host", "audit", "policy", "secrets", "wire", "base"},
	"gateway": {"policy", "secrets", "wire", "base"},
	"policy":  {"secrets", "wire", "base"},
	"secrets": {"wire", "base"},
	"wire":    {"base"},
	"host":    {"base"},
	"audit":   {"secrets/source", "base"},
	"base":    {},
	"dev":     {"cli", "host", "base"},
}

func TestEachAreaImportsOnlyThoseBelowIt(t *testing.T) {
	const root = "github.com/weirproject/weir/pkg/internal/"
	out, err := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./...").Output()
	if err != nil {
		t.Fatal(err)
	}
	checked := 0
	for line := range strings.Lines(string(out)) {
		paths := strings.Fields(line)
		from := strings.TrimPrefix(paths[0], root)
		area, _, _ := strings.Cut(from, "/")
		for _, path := range paths[1:] {
			to, internal := strings.CutPrefix(path, root)
			if !internal {
				continue
			}
			checked++
			within := func(folder string) bool { return strings.HasPrefix(to+"/", folder+"/") }
			if !within(area) && !slices.ContainsFunc(mayImport[area], within) {
				t.Errorf("%s may not import %s", from, to)
			}
		}
	}
	if checked == 0 {
		t.Error("found no import")
	}
}

func TestEveryFolderIsAnArea(t *testing.T) {
	entries, err := os.ReadDir(".")
	if err != nil {
		t.Fatal(err)
	}
	for _, e := range entries {
		if _, listed := mayImport[e.Name()]; e.IsDir() && !listed {
			t.Errorf("%s is not in the table", e.Name())
		}
	}
}
