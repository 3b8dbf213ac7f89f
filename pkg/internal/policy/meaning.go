package policy

import (
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/hashicorp/hcl/v2"

	"github.com/weirproject/weir/pkg/internal/base/hclfile"
)

// meaning identifies an expression across versions of the rules: by its tokens, and
// those of the locals that it uses. It is "" for none.
func (l *loader) meaning(e hcl.Expression) string {
	if e == nil {
		return ""
	}
	sum := sha256.New()
	sum.Write([]byte(l.source.Tokens(e.Range())))
	for _, t := range e.Variables() {
		name := localName(t)
		if b := l.locals.blocks[name]; b != nil && l.localMeanings[name] == "" {
			l.localMeanings[name] = "itself" // an error, which is reported elsewhere
			l.localMeanings[name] = l.meaning(b.Expr(name))
		}
		sum.Write([]byte(l.localMeanings[name]))
	}
	return fmt.Sprintf("%x", sum.Sum(nil)[:16])
}

// blockMeaning is meaning for a whole block, less some attributes and its notes.
func (l *loader) blockMeaning(b *hclfile.Reader, without ...string) string {
	text := fmt.Sprintf("%q", b.Labels[:max(0, len(b.Labels)-1)])
	b.Walk(func(name string, e hcl.Expression) {
		if !slices.Contains(without, name) && name != "description" && name != "owner" && name != "ticket" {
			text += name + "=" + l.meaning(e)
		}
	})
	return text
}
