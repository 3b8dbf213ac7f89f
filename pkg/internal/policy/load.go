package policy

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"hash"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/zclconf/go-cty/cty"

	"github.com/weirproject/weir/pkg/internal/base/hclfile"
	"github.com/weirproject/weir/pkg/internal/secrets/broker"
	"github.com/weirproject/weir/pkg/internal/secrets/scan"
	"github.com/weirproject/weir/rules/presets"
)

// Files returns the rule files at a path. Hidden files, which editors and
// Kubernetes leave in folders, are not among them.
func Files(path string) ([]string, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the rules: %w", err)
	}
	if !info.IsDir() {
		return []string{path}, nil
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the rules: %w", err)
	}
	var paths []string
	for _, e := range entries {
		if name := e.Name(); !e.IsDir() && isRuleFile(name) {
			paths = append(paths, filepath.Join(path, name))
		}
	}
	if len(paths) == 0 {
		return nil, fmt.Errorf("cannot read the rules: there is no *.hcl file in %s", path)
	}
	return paths, nil
}

// Presets returns the names of the built-in rulesets.
func Presets() []string {
	names, _ := fs.Glob(presets.Files, "*.hcl") // the pattern is valid
	for i, name := range names {
		names[i] = strings.TrimSuffix(name, ".hcl")
	}
	slices.Sort(names)
	return names
}

// Preset returns the source of a built-in ruleset.
func Preset(name string) ([]byte, error) {
	src, err := presets.Files.ReadFile(name + ".hcl")
	if err != nil {
		return nil, fmt.Errorf("there is no preset %q%s", name, hclfile.Suggest(name, Presets()))
	}
	return src, nil
}

// loader holds the state of one compilation.
type loader struct {
	*Rules
	files []*hclfile.Reader
	read  func(path string) ([]byte, error)
	// broken says that a file did not parse. What it defines is then not
	// known, so references that lead nowhere are not reported.
	broken   bool
	digest   hash.Hash
	locals   locals
	defined  map[string]string // the place of each top-level block
	rulesets map[string]*ruleset
	shared   map[string]any // see share
	// used has the rulesets that some policy or test takes in.
	used     map[*ruleset]bool
	composed []*Policy
	loadList ListLoader
	// listMarks is the variable list.
	listMarks     cty.Value
	localMeanings map[string]string
}

func newLoader(workDir string, read func(path string) ([]byte, error), lists ListLoader) *loader {
	return &loader{
		Rules: &Rules{
			Bundle:      &Bundle{WorkDir: workDir, Included: map[string][]byte{}, Lists: map[string]string{}},
			Credentials: map[string]broker.Credential{}, credentialAt: map[string]hcl.Range{},
			policies: map[string]*Policy{}, lists: map[string]*List{}, source: &hclfile.Source{WorkDir: workDir},
			unusedRulesets: map[string]hcl.Range{}, meanings: map[[2]string]string{},
		},
		read: read, loadList: lists, digest: sha256.New(), defined: map[string]string{}, rulesets: map[string]*ruleset{},
		shared: map[string]any{}, used: map[*ruleset]bool{}, localMeanings: map[string]string{},
	}
}

func (l *loader) hash(src []byte) {
	sum := sha256.Sum256(hclfile.Clean(src))
	l.digest.Write(sum[:])
}

// blocks returns the top-level blocks of a type from all files, and reports
// those whose name is taken.
func (l *loader) blocks(typ string, labels ...string) (list []*hclfile.Reader) {
	for _, file := range l.files {
		for _, b := range file.Blocks(typ, labels...) {
			if typ != "test" {
				checkName(b, "", b.Name())
				claim(l.defined, b)
			}
			list = append(list, b)
		}
	}
	return list
}

func claim(taken map[string]string, b *hclfile.Reader) {
	key := b.Type + " " + b.Name()
	if at, ok := taken[key]; ok {
		b.Errorf("", "%s %q is already defined, at %s", b.Type, b.Name(), at)
	} else {
		taken[key] = b.At()
	}
}

// compile decodes each type of block after those that it can refer to.
func (l *loader) compile() (*Rules, error) {
	l.readLocals()
	var detectors []*scan.Detector
	for _, b := range l.blocks("detector", "name") {
		if d := scan.Decode(b.Name(), b); d != nil && !b.Failed() {
			detectors, l.meanings[[2]string{b.Type, b.Name()}] = append(detectors, d), l.blockMeaning(b)
		}
	}
	var err error
	if l.Detectors, err = scan.Builtin().With(detectors...); err != nil {
		l.source.Add(&hcl.Diagnostic{Severity: hcl.DiagError, Summary: err.Error()})
		l.Detectors = scan.Builtin()
	}
	for _, b := range l.blocks("credential", "type", "name") {
		l.Credentials[b.Name()], l.credentialAt[b.Name()] = broker.Decode(b.Labels[0], b.Name(), b), b.Range("")
		l.meanings[[2]string{b.Type, b.Name()}] = l.blockMeaning(b, "hosts")
	}
	for _, b := range l.blocks("upstream", "name") {
		l.upstream(b)
	}
	l.linkUpstreams()
	l.readLists()
	for _, b := range l.blocks("baseline", "name") {
		l.baselines = append(l.baselines, l.baseline(b))
	}
	l.vacant = l.compose("", &ruleset{}, l.baselines)
	for _, b := range l.blocks("ruleset", "name") {
		l.rulesets[b.Name()] = l.ruleset(b)
	}
	own := slices.Collect(maps.Values(l.rulesets))
	for _, b := range l.blocks("policy", "name") {
		l.policies[b.Name()] = l.policy(b)
	}
	for _, set := range own {
		l.gather(set, map[*ruleset]bool{}) // checks those that no policy uses
	}
	for _, b := range l.blocks("test", "name") {
		l.Tests = append(l.Tests, l.tests(b)...)
	}
	for _, set := range own {
		if !l.used[set] {
			l.unusedRulesets[set.block.Name()] = set.block.Range("")
		}
	}
	l.loadLists()
	for _, p := range l.composed {
		l.checkClashes(p)
	}
	for _, file := range l.files {
		file.Close()
	}
	if err := l.source.Err(); err != nil {
		return nil, err
	}
	l.Hash = hex.EncodeToString(l.digest.Sum(nil)[:8])
	return l.Rules, nil
}
