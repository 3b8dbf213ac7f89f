package image

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/binary"
	"encoding/pem"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

const (
	// A needle is the end of what is looked for, which is its most random part.
	minNeedle, maxNeedle = 8, 64
	// maxBundle bounds a file from which the certificate is cut. A larger one is left out.
	maxBundle = 8 << 20
)

// finding says what a file holds.
type finding uint8

const (
	holdsCA finding = 1 << iota
	holdsPlaceholder
)

// scrub takes Weir's certificate and the placeholders out of a tree that nothing
// else can reach. It goes by content, since programs copy both to files of their
// own. It returns the files that it removed for a placeholder.
func scrub(ctx context.Context, root string, private Private) (leftOut []string, err error) {
	f := newFinder(private)
	linked := map[uint64]finding{}
	err = filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		if err = errors.Join(err, context.Cause(ctx)); err != nil || !info.Mode().IsRegular() {
			return err
		}
		stat := info.Sys().(*syscall.Stat_t)
		found, known := linked[stat.Ino]
		if !known {
			if found, err = f.inFile(path); found == holdsCA && info.Size() <= maxBundle && err == nil {
				found, err = f.cutCA(path, private.CA)
			}
			if stat.Nlink > 1 {
				linked[stat.Ino] = found
			}
		}
		switch {
		case err != nil, found == 0:
			return err
		case found&holdsPlaceholder != 0:
			leftOut = append(leftOut, strings.TrimPrefix(path, root))
		case info.Name() == "cacerts":
			return os.Truncate(path, 0) // the next sandbox fills the Java keystores that it finds
		}
		return os.Remove(path)
	})
	return leftOut, err
}

// cutCA removes the certificate from a bundle that has others, and says what the file then holds.
func (f *finder) cutCA(path string, ca []byte) (finding, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return 0, err
	}
	rest := bytes.ReplaceAll(text, append([]byte("\n\n"), ca...), []byte("\n"))
	rest = bytes.ReplaceAll(rest, bytes.TrimSpace(ca), nil)
	if len(bytes.TrimSpace(rest)) == 0 || f.in(rest) != 0 {
		return holdsCA, nil
	}
	return 0, os.WriteFile(path, rest, 0)
}

// finder looks for any number of needles in one pass.
type finder struct {
	// likely and needles are indexed by a hash of a needle's last bytes.
	likely  [1 << 16]bool
	needles map[uint16][]needle
	buffer  []byte
}

type needle struct {
	text  []byte
	means finding
}

func newFinder(private Private) *finder {
	f := &finder{needles: map[uint16][]needle{}, buffer: make([]byte, 256<<10)}
	for block, rest := pem.Decode(private.CA); block != nil; block, rest = pem.Decode(rest) {
		f.add(block.Bytes, holdsCA)
		f.add(lastLongLine(string(pem.EncodeToMemory(block))), holdsCA)
	}
	for _, placeholder := range private.Placeholders {
		text := lastLongLine(placeholder)
		f.add(text, holdsPlaceholder)
		// Within base64, as in Docker's and npm's logins, it can begin at three offsets.
		for skip := range min(3, len(text)) {
			whole := text[skip : skip+(len(text)-skip)/3*3]
			f.add(base64.StdEncoding.AppendEncode(nil, whole), holdsPlaceholder)
		}
	}
	return f
}

// lastLongLine returns the part of a PEM text that is found however its lines are joined.
func lastLongLine(text string) (chosen []byte) {
	for line := range strings.SplitSeq(text, "\n") {
		if len(line) >= len(chosen) && !strings.HasPrefix(line, "-----") {
			chosen = []byte(line)
		}
	}
	return chosen
}

func (f *finder) add(text []byte, means finding) {
	if text = text[max(len(text)-maxNeedle, 0):]; len(text) >= minNeedle {
		key := hashEnd(text)
		f.likely[key], f.needles[key] = true, append(f.needles[key], needle{text, means})
	}
}

func hashEnd(text []byte) uint16 {
	const spread = 0x9e3779b97f4a7c15
	return uint16(binary.LittleEndian.Uint64(text[len(text)-minNeedle:]) * spread >> 48)
}

func (f *finder) in(data []byte) (found finding) {
	for end := minNeedle; end <= len(data); end++ {
		if key := hashEnd(data[:end]); f.likely[key] {
			for _, n := range f.needles[key] {
				if bytes.HasSuffix(data[:end], n.text) {
					found |= n.means
				}
			}
		}
	}
	return found
}

func (f *finder) inFile(path string) (found finding, err error) {
	file, err := os.Open(path)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	for kept := 0; ; {
		n, err := file.Read(f.buffer[kept:])
		if err == io.EOF {
			return found, nil
		} else if err != nil {
			return 0, err
		}
		data := f.buffer[:kept+n]
		found |= f.in(data)
		kept = copy(f.buffer, data[max(len(data)-maxNeedle, 0):])
	}
}
