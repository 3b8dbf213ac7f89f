package hclfile

import (
	"bytes"
	"fmt"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// UTF8 reads r as UTF-8, unless a byte-order mark says UTF-16. It drops the mark.
func UTF8(r io.Reader) io.Reader { return transform.NewReader(r, unicode.BOMOverride(transform.Nop)) }

// Clean returns a file as UTF-8 with plain line ends, no byte-order mark and
// one final newline, however an editor or PowerShell saved it.
func Clean(src []byte) []byte {
	src, _ = io.ReadAll(UTF8(bytes.NewReader(src))) // what cannot be decoded becomes U+FFFD
	src = bytes.TrimLeft(src, "\ufeff")             // some tools add a mark to a file that has one
	src = bytes.ReplaceAll(src, []byte("\r\n"), []byte("\n"))
	src = bytes.ReplaceAll(src, []byte("\r"), []byte("\n"))
	return append(bytes.TrimRight(src, "\n"), '\n')
}

// CleanWhole is Clean, but refuses a file in UTF-16 that stops within a character.
func CleanWhole(path string, src []byte) ([]byte, error) {
	text := Clean(src)
	if bytes.HasSuffix(text, []byte("\ufffd\n")) && !bytes.Contains(src, []byte("\ufffd")) {
		return nil, fmt.Errorf("%s is truncated: it is in UTF-16, and ends in the middle of a character", path)
	}
	return text, nil
}
