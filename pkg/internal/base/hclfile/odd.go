package hclfile

import (
	"fmt"
	"unicode"
	"unicode/utf8"
)

// NameOdd describes the first character of a text that a word processor or a web page
// puts in place of a plain one, or that cannot be seen. It returns "" if there is none.
func NameOdd(text string) string {
	for _, r := range text {
		var name string
		switch {
		case r < utf8.RuneSelf:
			continue
		case r == '\u00a0' || r == '\u202f':
			name = "a no-break space"
		case unicode.IsSpace(r):
			name = "an unusual space"
		case unicode.Is(unicode.Cf, r):
			name = "an invisible character"
		case unicode.Is(unicode.Quotation_Mark, r):
			name = "a smart quote"
		case unicode.Is(unicode.Dash, r):
			name = "a typographic dash"
		case r == '…':
			name = "an ellipsis"
		default:
			continue
		}
		return fmt.Sprintf("%s (%U)", name, r)
	}
	return ""
}
