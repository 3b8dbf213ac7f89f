package fleet

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"

	"github.com/weirproject/weir/pkg/internal/base/hclfile"
	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/policy"
)

const (
	// MaxPacked and MaxUnpacked bound the rules of one publication, in bytes.
	MaxPacked   = 16 << 20
	MaxUnpacked = 128 << 20
	// pieceSize fits in Nomad's 64 KiB for a variable, once it is in base64.
	pieceSize = 45 << 10
)

// bundle holds files by their paths below the folder of the rules.
type bundle map[string]string

// Publication is rules that compile, have passed their tests, and can be sent.
type Publication struct {
	rules  *policy.Rules
	packed []byte
}

// Prepare checks the rules at a path. It sends nothing, and reads no secret.
func Prepare(path string) (*Publication, error) {
	rules, err := policy.Load(path)
	if err != nil {
		return nil, err
	}
	if len(rules.Names()) == 0 {
		return nil, errors.New("the rules define no policy, so they would cut every sandbox off")
	}
	var failures []error
	for _, t := range rules.Tests {
		if err := t.Run(); err != nil {
			failures = append(failures, fmt.Errorf("%s: the test %q fails: %w", t.At, t.Name, err))
		}
	}
	if failures != nil {
		return nil, errors.Join(failures...)
	}
	files, err := gather(path, rules)
	if err != nil {
		return nil, err
	}
	packed, err := files.pack()
	if err != nil {
		return nil, err
	}
	return &Publication{rules, packed}, files.compilesTo(rules.Hash)
}

// gather takes the rule files, and those that they name and that lie among them.
func gather(path string, rules *policy.Rules) (bundle, error) {
	top, err := policy.Files(path)
	if err != nil {
		return nil, err
	}
	dir, err := filepath.Abs(filepath.Dir(top[0]))
	if err != nil {
		return nil, err
	}
	below := func(path string) (string, bool) {
		path, _ = filepath.Abs(path) // as it just has for dir
		name, err := filepath.Rel(dir, path)
		return name, err == nil && filepath.IsLocal(name)
	}
	files, source := bundle{}, &hclfile.Source{}
	for _, f := range rules.Bundle.Files {
		name, ok := below(f.Path)
		if !ok {
			return nil, fmt.Errorf("%s is included from outside the folder of the rules, which alone is published", f.Path)
		}
		// A lone file may have any name, but a node loads a folder.
		if f.Path == path && (filepath.Ext(name) != ".hcl" || name[0] == '.') {
			name = "rules.hcl"
		}
		if files[name] = string(hclfile.Clean(f.Text)); !utf8.ValidString(files[name]) {
			return nil, fmt.Errorf("%s is not in UTF-8", f.Path)
		}
		checkReferences(source, f.Path, f.Text)
	}
	for path, text := range rules.Bundle.Included {
		if name, ok := below(path); ok {
			files[name] = string(hclfile.Clean(text))
		}
	}
	for _, l := range rules.Lists() {
		if name, ok := below(l.File); ok && l.File != "" {
			var entries strings.Builder
			_ = l.Set.Write(&entries) // a builder takes all
			files[name] = entries.String()
		}
	}
	return files, source.Err()
}

// checkReferences refuses a secret that lies beside the rules, since it stays behind.
func checkReferences(source *hclfile.Source, path string, src []byte) {
	if source.Parse(path, src) == nil {
		return
	}
	file, _ := hclsyntax.ParseConfig(hclfile.Clean(src), path, hcl.InitialPos) // it has just parsed
	_ = hclsyntax.VisitAll(file.Body.(*hclsyntax.Body), func(n hclsyntax.Node) hcl.Diagnostics {
		if call, ok := n.(*hclsyntax.FunctionCallExpr); ok && call.Name == "file" && len(call.Args) == 1 {
			if v, diags := call.Args[0].Value(nil); !diags.HasErrors() && v.Type() == cty.String && !filepath.IsAbs(v.AsString()) {
				source.Errorf(call.Range(), "secrets are not published: give the absolute path that this file has on each node")
			}
		}
		return nil
	})
}

// compilesTo checks that a node would make the same rules of the bundle.
func (b bundle) compilesTo(hash string) error {
	dir, err := os.MkdirTemp("", "weir-publish")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if err := b.write(dir); err != nil {
		return err
	}
	rules, err := policy.Load(dir)
	if err != nil {
		return hint.With(fmt.Errorf("the rules do not compile away from their folder: %s", err.Error()), "keep each ca_file and list in the folder of the rules")
	}
	if rules.Hash != hash {
		return errors.New("the rules changed while they were being read")
	}
	return nil
}

func (b bundle) pack() ([]byte, error) {
	size := 0
	for _, content := range b {
		size += len(content)
	}
	if size > MaxUnpacked {
		return nil, fmt.Errorf("the rules are too large to publish: %d KiB, and the limit is %d", size>>10, MaxUnpacked>>10)
	}
	var packed bytes.Buffer
	z := gzip.NewWriter(&packed)
	if err := errors.Join(json.NewEncoder(z).Encode(b), z.Close()); err != nil {
		return nil, err
	}
	if packed.Len() > MaxPacked {
		return nil, fmt.Errorf("the rules are too large to publish: %d KiB when compressed, and the limit is %d", packed.Len()>>10, MaxPacked>>10)
	}
	return packed.Bytes(), nil
}

func unpack(packed []byte) (bundle, error) {
	var b bundle
	z, err := gzip.NewReader(bytes.NewReader(packed))
	if err == nil {
		var text []byte
		// JSON spends two bytes on a line end or a quote.
		if text, err = io.ReadAll(io.LimitReader(z, 2*MaxUnpacked)); err == nil {
			err = json.Unmarshal(text, &b)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("the published rules are damaged: %w", err)
	}
	for name := range b {
		if !filepath.IsLocal(name) {
			return nil, fmt.Errorf("the published rules name the file %q, outside their folder", name)
		}
	}
	return b, nil
}

// write returns when the files are on disk.
func (b bundle) write(dir string) error {
	for name, content := range b {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			return err
		}
		f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
		if err != nil {
			return err
		}
		_, err = f.WriteString(content)
		if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
			return err
		}
	}
	return nil
}
