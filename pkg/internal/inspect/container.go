package inspect

import (
	"bytes"
	"errors"
	"io"
	"strings"
)

// container is a file format that hides its content from a search.
type container struct {
	what, magic string
	// read is nil for a format that Weir does not unpack.
	read decoder
}

var containers = []*container{
	{"gzip data", "\x1f\x8b\x08\x00", readGzip},
	{"gzip data", "\x1f\x8b\x08\x08", readGzip},
	{"zstd data", "\x28\xb5\x2f\xfd", readZstd},
	{"a git pack", "PACK\x00\x00\x00", readPack},
	{"a zip archive", "PK\x03\x04", nil},
	{"xz data", "\xfd7zXZ\x00", nil},
	{"bzip2 data", "BZh91AY&SY", nil},
	{"lz4 data", "\x04\x22\x4d\x18", nil},
	{"a 7z archive", "7z\xbc\xaf\x27\x1c", nil},
	{"a rar archive", "Rar!\x1a\x07", nil},
	{"age ciphertext", "age-encryption.org/v1\n", nil},
	{"OpenSSL ciphertext", "Salted__", nil},
}

// zlibFile is known by two bytes, which other data has by chance. So what fails
// to unpack at once is taken for something else.
var zlibFile = &container{"zlib data", "x", readDeflate}

// zlibLevels has the second bytes, but for one that is common in text.
const zlibLevels = "\x01\x9c\xda"

func isZlib(b []byte) bool {
	return len(b) >= 2 && b[0] == 'x' && strings.IndexByte(zlibLevels, b[1]) >= 0
}

var containerByGram = func() map[uint32]*container {
	m := map[uint32]*container{}
	for _, c := range containers {
		m[gramOf([]byte(c.magic))] = c
	}
	return m
}()

// sniff returns the container that a body is, if it is one that Weir unpacks.
func sniff(b []byte) *container {
	if len(b) < gramSize {
		return nil
	}
	if bytes.HasPrefix(b, []byte("\x1f\x8b\x08")) {
		return containers[0]
	}
	if isZlib(b) {
		return zlibFile
	}
	if c := containerByGram[gramOf(b)]; c != nil && c.read != nil && c.starts(b) {
		return c
	}
	return nil
}

func (c *container) starts(b []byte) bool {
	return string(b[:min(len(b), len(c.magic))]) == c.magic[:min(len(b), len(c.magic))]
}

func encodedContainer(chars []byte) *container {
	if len(chars) < minRun {
		return nil
	}
	var start [6]byte
	gram := gramOf(decodeBase64(start[:0], chars[:8]))
	if isZlib(start[:]) {
		return zlibFile
	}
	if !mayStartContainer[start[0]] {
		return nil
	}
	return containerByGram[gram]
}

var mayStartContainer = func() (t [256]bool) {
	for _, c := range containers {
		t[c.magic[0]] = true
	}
	return t
}()

// fileGap stands before each file in a tar archive.
const fileGap = "\x00\x00\x00\x00\x00\x00\x00\x00"

// startsFile reports whether a file can start after these bytes: in a body, in
// a part of a form, in a tar archive, or after git's commands.
func startsFile(before []byte) bool {
	for _, lead := range []string{"\r\n\r\n", "\n\n", fileGap, "0000"} {
		if bytes.HasSuffix(before, []byte(lead)) {
			return true
		}
	}
	return len(before) == 0
}

// file unpacks and searches a container that lies within a text.
func (x *scan) file(v view, c *container) {
	if !c.starts(v.b) || len(v.b) < len(c.magic) || x.masking {
		return
	}
	if c.read == nil || v.depth == maxDepth || x.effort > freeEffort+maxEffort*x.sifted {
		x.unscannable(c.what)
		return
	}
	x.effort += 4 << 10 // for setting up a decoder
	content := boundedBuffer{most: int(min(maxEmbedded, x.room()))}
	err := c.read(bytes.NewReader(v.b), &content)
	x.expanded += int64(len(content.b))
	short := errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF)
	x.searchDecoded(view{b: content.b, depth: v.depth + 1, open: short && v.open}, origin{})
	switch {
	case short && v.open && len(v.b) < reach/2:
		x.wait()
	case c == zlibFile && len(content.b) < reach/2 && !errors.Is(err, errTooLarge):
	case err != nil && !errors.Is(err, errTrailing):
		x.unscannable(c.what + " that is damaged or too large")
	}
}

// room returns how much further the input may expand.
func (x *scan) room() int64 { return freeExpansion + maxRatio*x.received - x.expanded }

var errTooLarge = errors.New("it expands too far")

type boundedBuffer struct {
	b    []byte
	most int
}

func (w *boundedBuffer) Write(p []byte) (int, error) {
	if len(w.b)+len(p) > w.most {
		return 0, errTooLarge
	}
	w.b = append(w.b, p...)
	return len(p), nil
}
