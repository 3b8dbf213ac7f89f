package redact

import (
	"bytes"
	"encoding/hex"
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

// field is a part of a text that is decoded and edited by itself.
type field struct {
	scan.Span
	// escaping is nil for plain text.
	*escaping
	role llm.Role
}

// fieldsOf returns the fields of a text that could hold a secret, in order.
func fieldsOf(text []byte, contentType string, prompt bool) (fields []field) {
	switch {
	case jsonstring.Valid(text):
		for s := range jsonstring.All(text) {
			f := field{Span: scan.Span{From: s.From, To: s.To}, escaping: &inJSON}
			if s.To-s.From < scan.MinHeld {
				continue
			} else if prompt {
				f.role = llm.RoleOf(text, s)
			}
			fields = append(fields, f)
		}
		return fields
	case !utf8.Valid(text):
		return nil
	// curl gives this type to any file, in which a plus is no space.
	case media.Type(contentType) == formType && !bytes.ContainsAny(bytes.TrimSpace(text), " \r\n"):
		at := 0
		for pair := range bytes.SplitSeq(text, []byte("&")) {
			if len(pair) >= scan.MinHeld {
				fields = append(fields, field{Span: scan.Span{From: at, To: at + len(pair)}, escaping: &inForm})
			}
			at += len(pair) + 1
		}
		return fields
	}
	return []field{{Span: scan.Span{To: len(text)}}}
}

// visit shows a visitor what the field stands for, and returns the edits as they apply to the text itself.
func (f field) visit(text []byte, visit visitor) []edit {
	if f.escaping == nil {
		return visit(text)
	}
	return f.within(text, f.From, f.To, func(decoded []byte) (edits []edit) {
		switch {
		case f.role.Signed, f.role.File && isBase64(decoded):
			return nil
		case f.role.JSON && jsonstring.Valid(decoded):
			for _, inner := range fieldsOf(decoded, "", false) {
				edits = append(edits, inner.visit(decoded, visit)...)
			}
			return edits
		}
		return visit(decoded)
	})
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
