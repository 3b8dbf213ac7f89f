// Package hclfile reads HCL as people save it, decodes it block by block, and
// reports every problem at once. It must not know what any block means.
package hclfile

import (
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
)

const (
	// MaxFile is the size of the largest file that is read.
	MaxFile = 16 << 20
	// MaxDepth bounds nesting, and chains of operators, which the parser
	// follows on its stack.
	MaxDepth = 1000
)

// Source is a set of files that are decoded together, and their problems. The
// zero value is ready for use.
type Source struct {
	// WorkDir, if set, stands in for the process's working directory.
	WorkDir string

	files     map[string][]byte
	diags     hcl.Diagnostics
	concealed []hcl.Range
}

// ReadFile parses the file at path. It returns nil, and records why, if the
// file cannot be read or is not HCL.
func (s *Source) ReadFile(path string) *Reader {
	src, err := ReadLimited(path)
	if err != nil {
		s.Add(&hcl.Diagnostic{Severity: hcl.DiagError, Summary: err.Error()})
		return nil
	}
	return s.Parse(path, src)
}

// ReadLimited reads a file of at most MaxFile bytes.
func ReadLimited(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	src, err := io.ReadAll(io.LimitReader(f, MaxFile+1))
	if err == nil && len(src) > MaxFile {
		err = fmt.Errorf("%s is larger than %d MiB", path, MaxFile>>20)
	}
	return src, err
}

// Parse is ReadFile for bytes that are already in memory.
func (s *Source) Parse(path string, src []byte) *Reader {
	src, err := CleanWhole(path, src)
	if err != nil {
		s.Add(&hcl.Diagnostic{Severity: hcl.DiagError, Summary: err.Error()})
		return nil
	}
	if s.files == nil {
		s.files = map[string][]byte{}
	}
	s.files[path] = src
	if at, deep := tooDeep(path, src); deep {
		s.Errorf(at, "this is nested more than %d deep", MaxDepth)
		return nil
	}
	file, diags := hclsyntax.ParseConfig(src, path, hcl.InitialPos)
	s.Add(diags...)
	if diags.HasErrors() {
		return nil
	}
	dir := filepath.Dir(path)
	if !filepath.IsAbs(dir) {
		dir = filepath.Join(s.WorkDir, dir)
	}
	if abs, err := filepath.Abs(dir); err == nil {
		dir = abs
	}
	start := hcl.Range{Filename: path, Start: hcl.InitialPos, End: hcl.InitialPos}
	return &Reader{source: s, body: file.Body.(*hclsyntax.Body), head: start, dir: dir}
}

// Text returns the source at a range.
func (s *Source) Text(at hcl.Range) string { return string(at.SliceBytes(s.files[at.Filename])) }

// Tokens returns the source at a range without its layout and comments.
func (s *Source) Tokens(at hcl.Range) string {
	tokens, _ := hclsyntax.LexExpression(at.SliceBytes(s.files[at.Filename]), at.Filename, hcl.InitialPos)
	var text []byte
	for _, t := range tokens {
		if t.Type != hclsyntax.TokenComment && t.Type != hclsyntax.TokenNewline {
			text = append(append(text, t.Bytes...), 0)
		}
	}
	return string(text)
}

// tooDeep finds nesting that would overflow the parser's stack, which no
// recover can catch.
func tooDeep(path string, src []byte) (hcl.Range, bool) {
	tokens, _ := hclsyntax.LexConfig(src, path, hcl.InitialPos)
	var outer []int // the depth at each open bracket
	depth, base := 0, 0
	for _, t := range tokens {
		switch t.Type {
		case hclsyntax.TokenOBrace, hclsyntax.TokenOBrack, hclsyntax.TokenOParen, hclsyntax.TokenTemplateInterp, hclsyntax.TokenTemplateControl:
			outer = append(outer, base, depth)
			depth++
			base = depth
		case hclsyntax.TokenCBrace, hclsyntax.TokenCBrack, hclsyntax.TokenCParen, hclsyntax.TokenTemplateSeqEnd:
			if n := len(outer) - 2; n >= 0 {
				base, depth, outer = outer[n], outer[n+1], outer[:n]
			}
		case hclsyntax.TokenBang, hclsyntax.TokenMinus, hclsyntax.TokenQuestion, hclsyntax.TokenStar:
			depth++
		case hclsyntax.TokenComma, hclsyntax.TokenEqual:
			depth = base
		}
		if depth > MaxDepth {
			return t.Range, true
		}
	}
	return hcl.Range{}, false
}
