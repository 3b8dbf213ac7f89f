package hclfile

import (
	"fmt"
	"iter"
	"math"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/hcl/v2"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"
	"github.com/zclconf/go-cty/cty/gocty"

	"github.com/weirproject/weir/pkg/internal/base/match"
)

// get converts an attribute to a Go value. want describes the type to a person.
func get[T any](r *Reader, name string, ty cty.Type, want string, def T) (T, bool) {
	v, ok := r.Value(name)
	if !ok {
		return def, false
	}
	var out T
	v, err := convert.Convert(AsList(v), ty)
	if err != nil || gocty.FromCtyValue(v, &out) != nil {
		r.Errorf(name, "%s must be %s", name, want)
		return def, false
	}
	return out, true
}

// AsList returns a tuple of strings as a list, and anything else as it is. The
// library's own conversion takes time in the square of the length.
func AsList(v cty.Value) cty.Value {
	if !v.Type().IsTupleType() || !v.IsKnown() || v.IsNull() || v.LengthInt() == 0 ||
		slices.ContainsFunc(v.Type().TupleElementTypes(), func(t cty.Type) bool { return t != cty.String }) {
		return v
	}
	return cty.ListVal(v.AsValueSlice())
}

// String returns a string, or "" if it is not set.
func (r *Reader) String(name string) string { return r.StringOr(name, "") }

// StringOr returns a string, or def if it is not set.
func (r *Reader) StringOr(name, def string) string {
	s, _ := get(r, name, cty.String, "a string", def)
	return s
}

// Strings returns a list of strings. It is nil only if it is not set or is wrong.
func (r *Reader) Strings(name string) []string {
	list, ok := get[[]string](r, name, cty.List(cty.String), fmt.Sprintf("a list, as in %s = [\"…\"]", name), nil)
	if ok && list == nil {
		return []string{}
	}
	return list
}

// StringMap returns a map of strings, or nil if it is not set.
func (r *Reader) StringMap(name string) map[string]string {
	m, _ := get[map[string]string](r, name, cty.Map(cty.String), fmt.Sprintf("a map, as in %s = { name = \"…\" }", name), nil)
	return m
}

// Bool returns a boolean, or def if it is not set.
func (r *Reader) Bool(name string, def bool) bool {
	b, _ := get(r, name, cty.Bool, "true or false", def)
	return b
}

// Int returns a whole number that is not negative, or def if it is not set.
func (r *Reader) Int(name string, def int) int {
	n, ok := get(r, name, cty.Number, "a whole number", def)
	if ok && n < 0 {
		r.Errorf(name, "%s cannot be negative", name)
		return def
	}
	return n
}

// OneOf returns one of the choices, in whatever letter case it was written, or
// def if it is not set.
func (r *Reader) OneOf(name, def string, choices ...string) string {
	s, ok := get(r, name, cty.String, "a string", def)
	if !ok {
		return def
	}
	if i := slices.IndexFunc(choices, func(c string) bool { return strings.EqualFold(c, s) }); i >= 0 {
		return choices[i]
	}
	r.Errorf(name, "%s cannot be %q%s", name, s, Suggest(s, choices))
	return def
}

// Duration returns a duration such as "90s", "5m" or "7d", or def if it is not set.
func (r *Reader) Duration(name string, def time.Duration) time.Duration {
	return parsed(r, name, def, ParseDuration)
}

// Size returns a number of bytes such as 512, "10MB" or "1GiB", or def if it is not set.
func (r *Reader) Size(name string, def int64) int64 { return parsed(r, name, def, ParseSize) }

func parsed[T any](r *Reader, name string, def T, parse func(string) (T, error)) T {
	s, ok := get(r, name, cty.String, "a string", "")
	if !ok {
		return def
	}
	v, err := parse(s)
	if err != nil {
		r.Errorf(name, "%s: %v", name, err)
		return def
	}
	return v
}

// File returns an absolute path, taking a relative one from the block's own
// file, or "" if it is not set. It does not look whether the file exists.
func (r *Reader) File(name string) string {
	path := r.String(name)
	if path == "" || filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(r.dir, path)
}

// Each calls use for every string of a list that must not be empty, and records
// its errors at the element. It reports whether the list is set and right.
func (r *Reader) Each(name string, use func(string) error) bool {
	list := r.Strings(name)
	if list != nil && len(list) == 0 {
		r.Errorf(name, "%s is empty, so it would match nothing", name)
	}
	ok := len(list) > 0
	for at, s := range r.Items(name, list) {
		if err := use(s); err != nil {
			r.ErrorAt(at, "%v", err)
			ok = false
		}
	}
	return ok
}

// OneOrEach is Each for an attribute that may also be one string.
func (r *Reader) OneOrEach(name string, use func(string) error) {
	if v, ok := r.Value(name); ok && v.Type() != cty.String {
		r.Each(name, use)
	} else if ok {
		if err := use(v.AsString()); err != nil {
			r.Errorf(name, "%v", err)
		}
	}
}

// Items yields the strings of an attribute, each with its own range if it is written out.
func (r *Reader) Items(name string, list []string) iter.Seq2[hcl.Range, string] {
	return func(yield func(hcl.Range, string) bool) {
		var items []hcl.Expression
		if len(list) > 0 {
			items, _ = hcl.ExprList(r.Expr(name))
		}
		for i, s := range list {
			at := r.Range(name)
			if len(items) == len(list) {
				at = items[i].Range()
			}
			if !yield(at, s) {
				return
			}
		}
	}
}

// Hosts returns a list of host patterns, or nil if it is not set or is wrong.
func (r *Reader) Hosts(name string) *match.Hosts {
	return patterns(r, name, match.ParseHosts)
}

// Paths returns a list of path patterns, or nil if it is not set or is wrong.
func (r *Reader) Paths(name string) *match.Paths {
	return patterns(r, name, match.ParsePaths)
}

func patterns[T any](r *Reader, name string, parse func([]string) (*T, error)) *T {
	if list := r.Strings(name); len(list) > 0 {
		if all, err := parse(list); err == nil {
			return all
		}
	}
	// Once more, singly, to put each error in its place.
	r.Each(name, func(s string) error {
		_, err := parse([]string{s})
		return err
	})
	return nil
}

// ParseDuration is time.ParseDuration with whole days, and nothing negative.
func ParseDuration(s string) (time.Duration, error) {
	d, err := time.ParseDuration(s)
	if days, ok := strings.CutSuffix(s, "d"); ok {
		var n uint64
		n, err = strconv.ParseUint(days, 10, 16)
		d = time.Duration(n) * 24 * time.Hour
	}
	if err != nil || d < 0 {
		return 0, fmt.Errorf(`%q is not a duration such as "90s", "5m", "24h" or "7d"`, s)
	}
	return d, nil
}

var sizeUnits = map[string]float64{
	"": 1, "b": 1,
	"k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40,
	"kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30, "tib": 1 << 40,
	"kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12,
}

// ParseSize parses a number of bytes. KB, MB, GB and TB are powers of 1000;
// KiB, MiB, GiB and TiB, and K, M, G and T, are powers of 1024.
func ParseSize(s string) (int64, error) {
	unit := strings.TrimLeft(s, "0123456789.")
	n, err := strconv.ParseFloat(s[:len(s)-len(unit)], 64)
	scale := sizeUnits[strings.ToLower(strings.TrimSpace(unit))]
	if err != nil || scale == 0 || n*scale >= math.MaxInt64 {
		return 0, fmt.Errorf(`%q is not a size such as "512KiB", "100MB" or "1GiB"`, s)
	}
	return int64(n * scale), nil
}
