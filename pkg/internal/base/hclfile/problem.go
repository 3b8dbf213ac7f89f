package hclfile

import (
	"bytes"
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/agext/levenshtein"
	"github.com/hashicorp/hcl/v2"
)

const (
	// maxShown keeps a file that is not HCL at all from filling a terminal.
	maxShown   = 200
	maxExcerpt = 160
)

// Add records diagnostics.
func (s *Source) Add(diags ...*hcl.Diagnostic) { s.diags = append(s.diags, diags...) }

// Errorf records an error at a range.
func (s *Source) Errorf(at hcl.Range, format string, args ...any) {
	s.Add(&hcl.Diagnostic{Severity: hcl.DiagError, Summary: fmt.Sprintf(format, args...), Subject: &at})
}

// Warnf records a warning at a range.
func (s *Source) Warnf(at hcl.Range, code Code, format string, args ...any) {
	s.Add(warning(at, code, format, args...))
}

func warning(at hcl.Range, code Code, format string, args ...any) *hcl.Diagnostic {
	return &hcl.Diagnostic{Severity: hcl.DiagWarning, Summary: fmt.Sprintf(format, args...), Subject: &at, Extra: code}
}

// Problem is an error or a warning in a file.
type Problem struct {
	Severity string `json:"severity"`
	File     string `json:"file,omitempty"`
	Line     int    `json:"line,omitempty"`
	Column   int    `json:"column,omitempty"`
	Message  string `json:"message"`
	// Code is what a comment names to accept a warning.
	Code Code `json:"code,omitempty"`
	// Excerpt is the source line, and a line that points into it.
	Excerpt string `json:"-"`
}

// String renders the problem in the form that editors can follow.
func (p Problem) String() string {
	if p.Code != "" {
		p.Message += " [" + string(p.Code) + "]"
	}
	if p.File == "" {
		return p.Message
	}
	return fmt.Sprintf("%s:%d:%d: %s: %s%s", printable(p.File), p.Line, p.Column, p.Severity, p.Message, p.Excerpt)
}

// Problems is a list of problems in the order of their files. It is the type of Err's error.
type Problems []Problem

func (ps Problems) Error() string {
	var lines []string
	for _, p := range ps[:min(len(ps), maxShown)] {
		lines = append(lines, p.String())
	}
	if len(ps) > maxShown {
		lines = append(lines, fmt.Sprintf("and %d more", len(ps)-maxShown))
	}
	return strings.Join(lines, "\n")
}

// Err returns every error that was recorded, or nil.
func (s *Source) Err() error {
	if ps := s.problems(s.diags, hcl.DiagError, "error"); len(ps) > 0 {
		return ps
	}
	return nil
}

func (s *Source) problems(diags hcl.Diagnostics, severity hcl.DiagnosticSeverity, word string) (ps Problems) {
	excerpts := 0
	for _, d := range diags {
		if d.Severity != severity {
			continue
		}
		p := Problem{Severity: word, Message: d.Summary}
		if d.Detail != "" {
			p.Message += ": " + strings.Join(strings.Fields(d.Detail), " ")
		}
		p.Message = printable(p.Message)
		p.Code, _ = d.Extra.(Code)
		if at := d.Subject; at != nil {
			if odd := s.oddAt(*at, d.Detail != ""); odd != "" && severity == hcl.DiagError {
				p.Message = strings.TrimSuffix(p.Message, ".") + "; there is " + odd + " here"
			}
			p.File, p.Line, p.Column = at.Filename, at.Start.Line, at.Start.Column
			if excerpts++; excerpts <= 10*maxShown {
				p.Excerpt = s.excerpt(*at)
			}
		}
		ps = append(ps, p)
	}
	order := func(a, b Problem) int {
		return cmp.Or(cmp.Compare(a.File, b.File), a.Line-b.Line, a.Column-b.Column, cmp.Compare(a.Message, b.Message))
	}
	slices.SortStableFunc(ps, order)
	return slices.CompactFunc(ps, func(a, b Problem) bool { return order(a, b) == 0 })
}

// oddAt names an odd character in a range or, since the parser may point beside it, in its line.
func (s *Source) oddAt(at hcl.Range, wholeLine bool) string {
	src := s.files[at.Filename]
	from, to := min(at.Start.Byte, len(src)), min(at.End.Byte, at.Start.Byte+maxExcerpt, len(src))
	if odd := NameOdd(string(src[from:max(from, to)])); odd != "" || !wholeLine {
		return odd
	}
	around := src[max(0, from-maxExcerpt):min(len(src), from+maxExcerpt)]
	line, _, _ := bytes.Cut(around[bytes.LastIndexByte(around[:min(from, maxExcerpt)], '\n')+1:], []byte("\n"))
	line, _, _ = bytes.Cut(line, []byte("#"))
	return NameOdd(string(line))
}

// People paste real secrets where a reference belongs, also on lines that do
// not parse, and the excerpt would carry them into a log.
var (
	pastedSecret = regexp.MustCompile(`(?i)^[^#]*?\b\w*(?:secret|passw|token|key|auth)\w*\s*[=:]\s*(["'“].*|[^\s(]+\s*)$`)
	urlPassword  = regexp.MustCompile(`://([^/"\s]*)@`)
)

func (s *Source) excerpt(at hcl.Range) string {
	src := s.files[at.Filename]
	if at.Start.Byte >= len(src) {
		return ""
	}
	start := bytes.LastIndexByte(src[:at.Start.Byte], '\n') + 1
	line, _, _ := bytes.Cut(src[start:], []byte("\n"))
	line = bytes.Clone(line[:min(len(line), at.Start.Byte-start+4*maxExcerpt)])
	hide := func(from, to int) {
		for i := max(from, 0); i < min(to, len(line)); i++ {
			line[i] = '*'
		}
	}
	for _, c := range s.concealed {
		if c.Filename == at.Filename {
			hide(c.Start.Byte-start, c.End.Byte-start)
		}
	}
	for _, re := range []*regexp.Regexp{pastedSecret, urlPassword} {
		for _, m := range re.FindAllSubmatchIndex(line, -1) {
			hide(m[2], m[3])
		}
	}
	from := min(at.Start.Byte-start, len(line))
	to := min(max(at.End.Byte-start, from), len(line), from+maxExcerpt)
	before := printable(string(line[max(0, from-maxExcerpt):from]))
	marked := printable(string(line[from:to]))
	after := printable(string(line[to:min(len(line), to+maxExcerpt)]))
	return fmt.Sprintf("\n%5d | %s\n      | %s%s", at.Start.Line, before+marked+after,
		strings.Repeat(" ", utf8.RuneCountInString(before)), strings.Repeat("^", max(1, utf8.RuneCountInString(marked))))
}

func printable(s string) string {
	return strings.Map(func(r rune) rune {
		if r == '\t' {
			return ' '
		}
		if !unicode.IsPrint(r) {
			return utf8.RuneError
		}
		return r
	}, s)
}

// Suggest returns `; did you mean "x"?` for the choice nearest to a mistyped
// word, or else a list of the choices if they are few, or else nothing.
func Suggest(word string, choices []string) string {
	choices = slices.Compact(slices.Sorted(slices.Values(choices)))
	best, least := "", min(3, (len(word)+2)/2)
	for _, c := range choices {
		if len(word) > 2*len(c)+2 {
			continue
		}
		if d := levenshtein.Distance(strings.ToLower(word), strings.ToLower(c), nil); d < least {
			best, least = c, d
		}
	}
	switch {
	case best != "":
		return fmt.Sprintf("; did you mean %q?", best)
	case len(choices) > 0 && len(choices) <= 20:
		return "; the choices are " + strings.Join(choices, ", ")
	}
	return ""
}
