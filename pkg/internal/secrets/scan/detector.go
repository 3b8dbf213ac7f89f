package scan

import (
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"sync"

	"github.com/zclconf/go-cty/cty"

	"github.com/weirproject/weir/pkg/internal/base/hclfile"
	"github.com/weirproject/weir/rules/detectors"
)

// Detector describes one kind of secret.
type Detector struct {
	Name, Description string
	// Precise is false for a heuristic, whose findings are only flagged.
	Precise bool

	pattern   *pattern
	alone     bool
	multiline bool
	entropy   float64
	checksum  func(secret []byte) bool
	except    *regexp.Regexp
}

// Decode reads a detector block. It returns nil if the block is wrong.
func Decode(name string, r *hclfile.Reader) *Detector {
	d := &Detector{
		Name:        name,
		Description: r.StringOr("description", "a secret"),
		Precise:     r.Bool("precise", true),
		alone:       r.Bool("alone", false),
		multiline:   r.Bool("multiline", false),
		checksum:    checksums[r.OneOf("checksum", "none", "none", "crc32_base62", "crc32_base36")],
	}
	var err error
	source := r.String("pattern")
	if r.Require("pattern") {
		if d.pattern, err = parsePattern(source); err != nil {
			r.Errorf("pattern", "this pattern cannot be used: %v", err)
		}
	}
	if source := r.String("except"); source != "" {
		if d.except, err = regexp.Compile(source); err != nil {
			r.Errorf("except", "%v", err)
		}
	}
	if v, ok := r.Value("entropy"); ok {
		d.entropy = -1
		if v.Type() == cty.Number && !v.IsNull() {
			d.entropy, _ = v.AsBigFloat().Float64()
		}
		if d.entropy < 0 || d.entropy > 8 {
			r.Errorf("entropy", "entropy is a number of bits per character, from 0 to 8")
		}
	}
	if r.Failed() {
		return nil
	}
	return d
}

// Detectors is an immutable set of detectors.
type Detectors struct {
	list   []*Detector
	byGram map[uint32][]*Detector
	sieve  sieve
	// opening has the bytes whose escapes could hide a secret from the sieve.
	opening [256]bool
	// privateKey is also reported for a key that has lost its heading.
	privateKey *Detector
}

// Builtin returns the detectors that Weir ships.
func Builtin() *Detectors { return builtin() }

var builtin = sync.OnceValue(loadBuiltin)

// loadBuiltin parses the files side by side, since every start waits for it.
func loadBuiltin() *Detectors {
	names, _ := fs.Glob(detectors.Files, "*.hcl")
	lists := make([][]*Detector, len(names))
	var group sync.WaitGroup
	for i, name := range names {
		group.Go(func() {
			var source hclfile.Source
			text, _ := detectors.Files.ReadFile(name)
			if file := source.Parse(name, text); file != nil {
				for _, r := range file.Blocks("detector", "name") {
					lists[i] = append(lists[i], Decode(r.Name(), r))
				}
				file.Close()
			}
			if err := source.Err(); err != nil {
				panic("the built-in detectors are wrong: " + err.Error())
			}
		})
	}
	group.Wait()
	return index(slices.Concat(lists...))
}

func index(list []*Detector) *Detectors {
	ds := &Detectors{list: list, byGram: make(map[uint32][]*Detector, 16*len(list))}
	for _, d := range list {
		if d.Name == "private-key" {
			ds.privateKey = d
		}
		for _, gram := range d.pattern.grams {
			ds.byGram[gram] = append(ds.byGram[gram], d)
			ds.sieve.add(gram)
			for i := range gramSize {
				ds.opening[byte(gram>>(8*i))] = true
			}
		}
	}
	for gram := range containerByGram {
		ds.sieve.add(gram)
	}
	for gram := range keyGrams {
		ds.sieve.add(gram)
	}
	for gram := range encodedGrams {
		ds.sieve.add(gram)
	}
	ds.sieve.add(endGram)
	ds.opening[0], ds.opening[esc] = true, true
	// The start of zlib is too short for a gram, so it is found only in a form.
	for _, level := range []byte(zlibLevels) {
		ds.sieve.add(gramOf([]byte{'\r', '\n', 'x', level}))
	}
	for c, is := range class {
		ds.opening[c] = ds.opening[c] || is&(isWord|isPercent|isBackslash) != 0
	}
	return ds
}

// With returns the set with more detectors in it. It skips nil ones.
func (ds *Detectors) With(more ...*Detector) (*Detectors, error) {
	list := slices.Clone(ds.list)
	for _, d := range more {
		if d == nil {
			continue
		}
		if slices.ContainsFunc(list, func(other *Detector) bool { return other.Name == d.Name }) {
			return nil, fmt.Errorf("there is already a detector named %q", d.Name)
		}
		list = append(list, d)
	}
	if len(list) == len(ds.list) {
		return ds, nil
	}
	return index(list), nil
}

// Names returns the name of each detector.
func (ds *Detectors) Names() (names []string) {
	for _, d := range ds.list {
		names = append(names, d.Name)
	}
	return names
}
