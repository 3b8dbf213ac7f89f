// Package redact takes secrets out of what a guest sends, and puts them back
// where a model repeats their markers. It must not know which secrets a policy
// lets pass, or whose traffic it edits.
//
// Each line of a secret gets a marker of its own. Whatever a tool printed around
// the lines stays, so a model that drops line numbers or indents a key still
// gives the guest exactly the text that it meant.
package redact

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/weirproject/weir/pkg/internal/base/memory"
	"github.com/weirproject/weir/pkg/internal/secrets/scan"
)

const (
	// A request or a socket can have MaxLines lines of secrets, of MaxBytes in all.
	MaxLines = 16384
	MaxBytes = 4 << 20

	markerStart = "[weir:"
	// maxMarker is the length of the longest marker, and idSize that of the id that ends one.
	maxMarker = 256
	idSize    = 12
)

// ErrTooMany says that a Table is full.
var ErrTooMany = errors.New("there are more secrets than Weir redacts at once")

// Table holds the secrets of one request or one socket, in memory only. One
// goroutine redacts with it, and another may restore.
type Table struct {
	// Memory is what the work of redacting and restoring counts against.
	Memory *memory.Lease

	key []byte
	// byText has the lines by what they say, and index those to be looked for elsewhere.
	byText map[string]*line
	index  index
	size   int

	mu   sync.RWMutex
	byID map[string]string
}

// line is one unbroken part of a secret.
type line struct {
	marker  string
	finding scan.Finding
}

// NewTable returns an empty table. Markers are made with the key, so that nobody
// without it can test a guess at a password against one.
func NewTable(key []byte) *Table {
	return &Table{key: key, byText: map[string]*line{}, byID: map[string]string{}}
}

// Size returns about how much memory the table holds. It is 0 while it is empty.
func (t *Table) Size() int { return t.size + len(t.byText)*2*maxMarker }

// add returns the line for a part of a secret. Only the first part's marker explains itself.
func (t *Table) add(text string, m *scan.Match, first bool) (*line, error) {
	if l := t.byText[text]; l != nil && (l.finding.Held || !m.Held) {
		return l, nil
	}
	if t.size += len(text); t.size > MaxBytes || len(t.byText) >= MaxLines {
		return nil, ErrTooMany
	}
	mac := hmac.New(sha256.New, t.key)
	mac.Write([]byte(text))
	id := hex.EncodeToString(mac.Sum(nil))[:idSize]
	l := &line{marker: markerStart + id + "]", finding: m.Finding}
	switch {
	case m.Held:
		l.marker = markerStart + " a real credential is hidden here; the file is intact, but this marker is never turned back into it]"
	case first:
		l.marker = fmt.Sprintf("%s %s is hidden here; the file is intact, and each marker that you copy is turned back into its text; %s]", markerStart, plain(m.Description), id)
	}
	t.byText[text] = l
	t.index.add(text)
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byID[id] = text; m.Held {
		delete(t.byID, id)
	}
	return l, nil
}

// plain keeps of a description what needs no escape in any format.
func plain(description string) string {
	const longest = 80
	description = strings.Map(func(r rune) rune {
		if r == ' ' || r == '-' || r == '.' || '0' <= r && r <= '9' || 'a' <= r|0x20 && r|0x20 <= 'z' {
			return r
		}
		return -1
	}, description)
	return description[:min(len(description), longest)]
}

// original reads the marker that b starts with. It goes by the id alone, since a
// model may reword the rest. The size is 0 if there is no marker of this table,
// and more says that b ends before that is clear.
func (t *Table) original(b []byte) (text string, size int, more bool) {
	b = b[:min(len(b), maxMarker)]
	if n := min(len(b), len(markerStart)); string(b[:n]) != markerStart[:n] {
		return "", 0, false
	}
	end := bytes.IndexAny(b[1:], "[]") + 1
	if end == 0 {
		return "", 0, len(b) < maxMarker
	}
	t.mu.RLock()
	defer t.mu.RUnlock()
	if text, ok := t.byID[string(b[max(0, end-idSize):end])]; ok && b[end] == ']' {
		return text, end + 1, false
	}
	return "", 0, false
}

// Restores reports whether any marker can be turned back.
func (t *Table) Restores() bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return len(t.byID) > 0
}
