package refusal

import (
	"fmt"
	"strings"
	"unicode"
)

// maxDetail is how many characters of a detail go into a Line.
const maxDetail = 1000

// Line words the refusal of a flow for a client to print. It is one line, with
// nothing that a terminal would act on, whatever of the guest's the detail quotes.
func (e *Error) Line(flow string) string {
	detail := strings.Map(func(c rune) rune {
		if !unicode.IsPrint(c) {
			return unicode.ReplacementChar
		}
		return c
	}, fmt.Sprintf("%.*s", maxDetail, e.Detail))
	return fmt.Sprintf("Weir: %s (%s, flow %s)", detail, e.Reason, flow)
}
