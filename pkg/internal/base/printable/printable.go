// Package printable makes text that is not trusted safe to show.
package printable

import (
	"fmt"
	"strings"
	"unicode"
)

// Text escapes what a terminal or a line of a log would act on, and cuts after limit characters.
func Text(text string, limit int) string {
	var out strings.Builder
	for _, r := range text {
		if limit--; limit < 0 {
			return out.String() + "…"
		}
		if unicode.IsPrint(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(fmt.Sprintf("%+q", r), "'"))
		}
	}
	return out.String()
}
