package policy

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/weirproject/weir/pkg/internal/base/hclfile"
)

// DefaultInspect holds the settings of a policy without an inspect block.
var DefaultInspect = Inspect{Secrets: Deny, Unscannable: Flag, LargeTransfer: 100 << 20}

var (
	// modes has the strictest first.
	modes       = []Mode{Deny, Redact, Flag, Off}
	fingerprint = regexp.MustCompile(`^[0-9a-fA-F]{16}$`)
)

// inspectBlock is a change to the settings around it. A mode that it leaves
// alone is "", and a size -1.
type inspectBlock struct {
	Inspect
	// preset says that it only gives a default, which the user's own blocks change.
	preset bool
}

// inspect decodes the inspect block in outer, if there is one.
func (l *loader) inspect(outer *hclfile.Reader) *inspectBlock {
	b := outer.Block("inspect")
	if b == nil {
		return nil
	}
	own := &inspectBlock{preset: strings.HasPrefix(b.At(), presetPrefix), Inspect: Inspect{
		Secrets:       Mode(b.OneOf("secrets", "", texts(modes)...)),
		Unscannable:   Mode(b.OneOf("unscannable", "", string(Deny), string(Flag), string(Off))),
		LargeTransfer: b.Size("large_transfer", -1), MaxTransfer: b.Size("max_transfer", -1),
		Except: b.Strings("except"),
	}}
	for i, name := range own.Except {
		switch names := l.Detectors.Names(); {
		case slices.Contains(names, name) || l.defined["detector "+name] != "" || l.broken:
		case fingerprint.MatchString(name):
			own.Except[i] = strings.ToLower(name)
		default:
			b.Errorf("except", "there is no detector %q%s; a secret's fingerprint has 16 hexadecimal digits", name, hclfile.Suggest(name, names))
		}
	}
	return own
}

func (b *inspectBlock) applyTo(in Inspect) Inspect {
	override(&in.Secrets, b.Secrets, "")
	override(&in.Unscannable, b.Unscannable, "")
	override(&in.LargeTransfer, b.LargeTransfer, -1)
	override(&in.MaxTransfer, b.MaxTransfer, -1)
	if b.Except != nil {
		in.Except = b.Except
	}
	return in
}

func override[T comparable](setting *T, v, unset T) {
	if v != unset {
		*setting = v
	}
}

// inspectUnder returns the settings for what allows with these blocks pass.
func (p *Policy) inspectUnder(blocks []*inspectBlock) Inspect {
	base := p.Inspect
	for _, b := range blocks {
		if b.preset && !p.setsSecrets {
			override(&base.Secrets, b.Secrets, "")
		}
	}
	settings, first := base, true
	for _, b := range blocks {
		switch {
		case b.preset:
		case first:
			settings, first = b.applyTo(base), false
		default:
			settings = settings.stricter(b.applyTo(base))
		}
	}
	return p.floor(settings)
}

func (a Inspect) stricter(b Inspect) Inspect {
	mode := func(x, y Mode) Mode { return modes[min(slices.Index(modes, x), slices.Index(modes, y))] }
	limit := func(x, y int64) int64 { return cmp.Or(min(x, y), x, y) }
	both := slices.DeleteFunc(slices.Clone(a.Except), func(name string) bool { return !slices.Contains(b.Except, name) })
	return Inspect{
		Secrets: mode(a.Secrets, b.Secrets), Unscannable: mode(a.Unscannable, b.Unscannable),
		LargeTransfer: limit(a.LargeTransfer, b.LargeTransfer), MaxTransfer: limit(a.MaxTransfer, b.MaxTransfer),
		Except: both,
	}
}

// looser names the settings that let more through than b's do, or returns "".
func (a Inspect) looser(b Inspect) string {
	var names []string
	both := a.stricter(b)
	for _, setting := range []struct {
		name   string
		looser bool
	}{
		{"secrets", both.Secrets != a.Secrets}, {"unscannable", both.Unscannable != a.Unscannable}, {"except", len(both.Except) != len(a.Except)},
		{"large_transfer", both.LargeTransfer != a.LargeTransfer}, {"max_transfer", both.MaxTransfer != a.MaxTransfer},
	} {
		if setting.looser {
			names = append(names, setting.name)
		}
	}
	return strings.Join(names, " and ")
}
