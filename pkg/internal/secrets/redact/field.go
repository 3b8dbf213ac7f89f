package redact

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"net/url"
	"strings"
	"unicode/utf8"

	"github.com/weirproject/weir/pkg/internal/secrets/scan"
	"github.com/weirproject/weir/pkg/internal/wire/jsonstring"
	"github.com/weirproject/weir/pkg/internal/wire/llm"
	"github.com/weirproject/weir/pkg/internal/wire/media"
)

const formType = "application/x-www-form-urlencoded"

// IsText reports whether a body of some content type is text that can be edited.
func IsText(contentType string) bool {
	kind := media.Type(contentType)
	return strings.HasPrefix(kind, "text/") || kind == formType || kind == "multipart/form-data" ||
		media.MayBeJSON(kind) || strings.HasSuffix(kind, "xml") || strings.HasSuffix(kind, "yaml")
}

// IsDocument reports whether a server has to read all of such a body before it can answer.
func IsDocument(contentType string) bool {
	kind := media.Type(contentType)
	return kind == formType || media.IsJSON(kind)
}

// A visitor returns the edits for one decoded field, in order.
type visitor func(field []byte) []edit

// fields visits each field of a text, and returns the edits as they apply to the text itself.
func (r *Redactor) fields(text []byte, contentType string, visit visitor) []edit {
	switch {
	case json.Valid(text):
		return jsonFields(text, r.Prompt, visit)
	case !utf8.Valid(text):
		return nil
	// curl gives this type to any file, in which a plus is no space.
	case media.Type(contentType) == formType && !bytes.ContainsAny(bytes.TrimSpace(text), " \r\n"):
		var edits []edit
		at := 0
		for field := range bytes.SplitSeq(text, []byte("&")) {
			edits = append(edits, inForm.within(text, at, at+len(field), visit)...)
			at += len(field) + 1
		}
		return edits
	}
	return visit(text)
}

func jsonFields(doc []byte, prompt bool, visit visitor) (edits []edit) {
	for s := range jsonstring.All(doc) {
		if s.To-s.From < scan.MinHeld {
			continue
		}
		var role llm.Role
		if prompt {
			role = llm.RoleOf(doc, s)
		}
		edits = append(edits, inJSON.within(doc, s.From, s.To, func(field []byte) []edit {
			switch {
			case role.Signed, role.File && isBase64(field):
				return nil
			case role.JSON && json.Valid(field):
				return jsonFields(field, false, visit)
			}
			return visit(field)
		})...)
	}
	return edits
}

// isBase64 tells an attachment, which a marker would corrupt, from a text or a token in the same field.
func isBase64(field []byte) bool {
	const alphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/="
	return bytes.HasPrefix(field, []byte("data:")) || len(field)%4 == 0 && len(bytes.TrimLeft(field, alphabet)) == 0
}

// escaping is a way to write text.
type escaping struct {
	// next appends what the start of raw stands for: one escape, or plain text.
	next   func(out, raw []byte) (_ []byte, size int)
	escape func(string) string
}

var (
	inJSON = escaping{jsonstring.Next, jsonstring.Escape}
	inForm = escaping{nextInForm, url.QueryEscape}
)

func nextInForm(out, raw []byte) ([]byte, int) {
	if raw[0] == '+' {
		return append(out, ' '), 1
	}
	if raw[0] == '%' && len(raw) >= 3 {
		if decoded, err := hex.AppendDecode(out, raw[1:3]); err == nil {
			return decoded, 3
		}
	}
	return append(out, raw[0]), 1
}

// within visits what text[from:to] stands for, and moves the edits to their places in text.
func (e escaping) within(text []byte, from, to int, visit visitor) []edit {
	field := make([]byte, 0, to-from)
	for at, size := from, 0; at < to; at += size {
		field, size = e.next(field, text[at:to])
	}
	edits := visit(field)

	// The current step stands at text[at:at+size], for field[done:done+len(step)].
	var step []byte
	at, size, done := from, 0, 0
	place := func(offset int) int {
		for offset >= done+len(step) && at+size < to {
			at, done = at+size, done+len(step)
			step, size = e.next(step[:0], text[at:to])
		}
		switch {
		case offset == done+len(step):
			return at + size
		case len(step) == size:
			return at + offset - done
		}
		return at
	}
	for i, change := range edits {
		edits[i] = edit{place(change.from), place(change.to), e.escape(change.text)}
	}
	return edits
}
