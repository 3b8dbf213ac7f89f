package scan

import (
	"bytes"
	"errors"
	"strings"

	"github.com/weirproject/weir/pkg/internal/wire/coding"
)

// container is a file format that hides its content from a search.
type container struct {
	what, magic string
	// read is nil for a format that Weir does not unpack.
	read decoder
}

var containers = append([]*container{
	{"gzip data", "\x1f\x8b\x08\x00", coding.Gzip.Decode},
	{"gzip data", "\x1f\x8b\x08\x08", coding.Gzip.Decode},
	{"zstd data", "\x28\xb5\x2f\xfd", coding.Zstd.Decode},
	{"a git pack", "PACK\x00\x00\x00", readPack},
	{"a zip archive", "PK\x03\x04", readZip},
	{"xz data", "\xfd7zXZ\x00", readXZ},
	{"lz4 data", "\x04\x22\x4d\x18", nil},
	{"a 7z archive", "7z\xbc\xaf\x27\x1c", nil},
	{"a rar archive", "Rar!\x1a\x07", nil},
	{"age ciphertext", "age-encryption.org/v1\n", nil},
	{"OpenSSL ciphertext", "Salted__", nil},
}, bzip2Levels()...)

func bzip2Levels() (list []*container) {
	for _, level := range "123456789" {
		list = append(list, &container{"bzip2 data", "BZh" + string(level) + "1AY&SY", readBzip2})
	}
	return list
}

// zlibFile is known by two bytes, which other data has by chance. So what fails
// to unpack at once is taken for something else.
var zlibFile = &container{"zlib data", "x", coding.Deflate.Decode}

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
	var start [15]byte
	gram := gramOf(decodeBase64(start[:0], chars[:8]))
	if isZlib(start[:]) {
		return zlibFile
	}
	if !mayStartContainer[start[0]] {
		return nil
	}
	if c := containerByGram[gram]; c != nil && c.starts(decodeBase64(start[:0], chars[:minRun])) {
		return c
	}
	return nil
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

var errTooLarge = errors.New("it expands too far")
