package jsonstring

import (
	"bytes"
	"encoding/json"
	"strings"
)

// Valid is json.Valid, several times faster on a document that is mostly strings, as a prompt is.
// It checks their text itself, and gives the library the document without it.
func Valid(doc []byte) bool {
	if len(doc) < 512 {
		return json.Valid(doc)
	}
	outline := make([]byte, 0, 4<<10)
	for {
		from := bytes.IndexByte(doc, '"') + 1
		if from == 0 {
			return json.Valid(append(outline, doc...))
		}
		to := End(doc, from)
		if to < 0 || !validText(doc[from:to]) {
			return false
		}
		outline, doc = append(append(outline, doc[:from]...), '"'), doc[to+1:]
	}
}

// The states of reading a string's text. Each is the place of its next state in a word of steps.
const (
	broken = 6 * iota
	inText
	afterBackslash
	fourDigitsLeft
	threeDigitsLeft
	twoDigitsLeft
	oneDigitLeft
)

// steps has, for each byte, the next state after each state. So a step is a shift, and no branch.
var steps = func() (table [256]uint64) {
	for c := ' '; c < 256; c++ {
		step := func(from, to uint64) { table[c] |= to << from }
		if c == '\\' {
			step(inText, afterBackslash)
		} else {
			step(inText, inText)
		}
		if strings.ContainsRune(escapeLetters, c) {
			step(afterBackslash, inText)
		} else if c == 'u' {
			step(afterBackslash, fourDigitsLeft)
		}
		if strings.ContainsRune("0123456789abcdefABCDEF", c) {
			step(fourDigitsLeft, threeDigitsLeft)
			step(threeDigitsLeft, twoDigitsLeft)
			step(twoDigitsLeft, oneDigitLeft)
			step(oneDigitLeft, inText)
		}
	}
	return table
}()

func validText(text []byte) bool {
	state := uint64(inText)
	for ; len(text) >= 4; text = text[4:] {
		state = steps[text[3]] >> (steps[text[2]] >> (steps[text[1]] >> (steps[text[0]] >> (state & 63) & 63) & 63) & 63)
	}
	for _, c := range text {
		state = steps[c] >> (state & 63)
	}
	return state&63 == inText
}
