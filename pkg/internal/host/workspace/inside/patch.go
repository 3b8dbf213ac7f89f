package inside

import (
	"bufio"
	"bytes"
	"cmp"
	"compress/zlib"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/ascii85"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/weirproject/weir/pkg/internal/host/workspace/tree"
)

// side is a file before or after its change.
type side struct {
	mode tree.Mode
	size int64
	// text is nil unless the content is text, or there is no file.
	text []byte
	// read passes the content to use.
	read func(use func(io.Reader) error) error
}

// eachChange calls show for each changed file, in the order of their paths.
func (c *Command) eachChange(show func(name string, before, after side) error) error {
	// Git passes over what comes before a patch.
	changed, _, err := c.scan(c.Stdout, "# ")
	if err != nil {
		return err
	}
	for _, name := range changed {
		file, err := c.open(name)
		if err != nil {
			return err
		}
		old := c.base.find(name)
		before := side{mode: old.Mode.Git(), size: old.Size, read: func(use func(io.Reader) error) error { return use(c.base.open(old)) }}
		after := side{mode: file.Mode.Git(), size: file.Size, read: func(use func(io.Reader) error) error {
			fromStart := *file
			return use(&fromStart)
		}}
		for _, s := range []*side{&before, &after} {
			err = errors.Join(err, s.read(func(r io.Reader) (err error) {
				s.text, err = readText(r, s.size)
				return err
			}))
		}
		if err == nil && before.mode|after.mode != 0 {
			err = show(name, before, after)
		}
		if file.Close(); err != nil {
			return err
		}
	}
	return nil
}

// patch prints the changes as `git diff --binary` would.
func (c *Command) patch() error {
	out := bufio.NewWriterSize(c.Stdout, 64<<10)
	none := side{text: []byte{}, read: func(func(io.Reader) error) error { return nil }}
	err := c.eachChange(func(name string, before, after side) error {
		if before.mode != 0 && after.mode != 0 && before.mode.IsRegular() != after.mode.IsRegular() {
			return errors.Join(c.patchFile(out, name, before, none), c.patchFile(out, name, none, after))
		}
		return c.patchFile(out, name, before, after)
	})
	return errors.Join(err, out.Flush())
}

func (c *Command) patchFile(out *bufio.Writer, name string, before, after side) error {
	from, to := quote("a/"+name), quote("b/"+name)
	fmt.Fprintf(out, "diff --git %s %s\n", from, to)
	if !strings.HasSuffix(from, `"`) && strings.Contains(name, " ") {
		from, to = from+"\t", to+"\t"
	}
	sameMode := ""
	switch {
	case before.mode == 0:
		from = "/dev/null"
		fmt.Fprintf(out, "new file mode %06o\n", after.mode)
	case after.mode == 0:
		to = "/dev/null"
		fmt.Fprintf(out, "deleted file mode %06o\n", before.mode)
	case before.mode != after.mode:
		fmt.Fprintf(out, "old mode %06o\nnew mode %06o\n", before.mode, after.mode)
	default:
		sameMode = fmt.Sprintf(" %06o", after.mode)
	}
	oldID, oldErr := c.blobID(before)
	newID, newErr := c.blobID(after)
	if err := errors.Join(oldErr, newErr); err != nil || oldID == newID {
		return err
	}
	if before.text == nil || after.text == nil {
		fmt.Fprintf(out, "index %s..%s%s\nGIT binary patch\n", oldID, newID, sameMode)
		return writeLiteral(out, after)
	}
	fmt.Fprintf(out, "index %.12s..%.12s%s\n", oldID, newID, sameMode)
	if hunks := tree.Hunks(before.text, after.text); len(hunks) > 0 {
		fmt.Fprintf(out, "--- %s\n+++ %s\n%s", from, to, hunks)
	}
	return nil
}

// blobID returns git's name for a file's content.
func (c *Command) blobID(s side) (string, error) {
	h := sha1.New()
	if shared := c.base.state.Shared; len(shared) > 0 && len(shared[0]) == 2*sha256.Size {
		h = sha256.New()
	}
	if s.mode == 0 {
		return strings.Repeat("0", 2*h.Size()), nil
	}
	fmt.Fprintf(h, "blob %d\x00", s.size)
	err := s.read(func(r io.Reader) error {
		_, err := tree.Copy(h, r)
		return err
	})
	return fmt.Sprintf("%x", h.Sum(nil)), err
}

// quote writes a path as git does.
func quote(name string) string {
	var b strings.Builder
	for _, c := range []byte(name) {
		switch i := strings.IndexByte("\"\\\t\n", c); {
		case i >= 0:
			b.WriteString(`\` + `"\tn`[i:i+1])
		case c < ' ' || c > '~':
			fmt.Fprintf(&b, `\%03o`, c)
		default:
			b.WriteByte(c)
		}
	}
	if b.Len() == len(name) {
		return name
	}
	return `"` + b.String() + `"`
}

func writeLiteral(out *bufio.Writer, s side) error {
	fmt.Fprintf(out, "literal %d\n", s.size)
	lines := &base85Lines{out: out}
	packed, _ := zlib.NewWriterLevel(lines, zlib.BestSpeed)
	err := s.read(func(r io.Reader) error {
		_, err := io.Copy(packed, r)
		return err
	})
	err = errors.Join(err, packed.Close())
	lines.flush()
	return errors.Join(err, out.WriteByte('\n'))
}

// base85Lines writes the lines of a binary patch: a letter for the length, and up to 52 bytes.
type base85Lines struct {
	out     *bufio.Writer
	pending []byte
}

const (
	lengthLetters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
	base85Digits  = "0123456789" + lengthLetters + "!#$%&()*+-;<=>?@^_`{|}~"
)

func (l *base85Lines) Write(p []byte) (int, error) {
	for _, c := range p {
		if l.pending = append(l.pending, c); len(l.pending) == len(lengthLetters) {
			l.flush()
		}
	}
	_, err := l.out.Write(nil)
	return len(p), err
}

func (l *base85Lines) flush() {
	n := len(l.pending)
	if n == 0 {
		return
	}
	// Git's encoding is ascii85 with other digits, whole groups only, and no "z" for zeros.
	var buf [len(lengthLetters) / 4 * 5]byte
	digits := buf[:ascii85.Encode(buf[:], append(l.pending, make([]byte, -n&3)...))]
	line := append(l.out.AvailableBuffer(), lengthLetters[n-1])
	for _, d := range digits {
		if d == 'z' {
			line = append(line, "00000"...)
		} else {
			line = append(line, base85Digits[d-'!'])
		}
	}
	_, _ = l.out.Write(append(line, '\n'))
	l.pending = l.pending[:0]
}

// stat prints a line for each changed file, and a sum.
func (c *Command) stat() error {
	var names, details []string
	var width, allAdded, allRemoved int
	err := c.eachChange(func(name string, before, after side) error {
		detail := fmt.Sprintf("binary, %d -> %d bytes", before.size, after.size)
		if before.text != nil && after.text != nil {
			hunks := tree.Hunks(before.text, after.text)
			added, removed := bytes.Count(hunks, []byte("\n+")), bytes.Count(hunks, []byte("\n-"))
			detail, allAdded, allRemoved = fmt.Sprintf("+%d -%d", added, removed), allAdded+added, allRemoved+removed
		}
		switch {
		case before.mode == 0:
			detail += " (new)"
		case after.mode == 0:
			detail += " (deleted)"
		case before.mode != after.mode:
			detail += fmt.Sprintf(" (mode %06o -> %06o)", before.mode, after.mode)
		}
		name = quote(name)
		names, details, width = append(names, name), append(details, detail), min(max(width, len(name)), 60)
		return nil
	})
	if err != nil {
		return err
	}
	out := bufio.NewWriter(c.Stdout)
	for i, name := range names {
		fmt.Fprintf(out, " %-*s | %s\n", width, name, details[i])
	}
	if len(names) > 0 {
		fmt.Fprintf(out, " %s changed, %s(+), %s(-)\n", counted(len(names), "file"), counted(allAdded, "insertion"), counted(allRemoved, "deletion"))
	}
	for _, tip := range c.newTips() {
		fmt.Fprintf(out, " new commits on %s, up to %.12s\n", quote(cmp.Or(tip.Branch, "HEAD")), tip.Commit)
	}
	return out.Flush()
}

func counted(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}
