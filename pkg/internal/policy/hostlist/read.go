package hostlist

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"slices"
	"strings"
	"unicode"

	"github.com/weirproject/weir/pkg/internal/base/hclfile"
	"github.com/weirproject/weir/pkg/internal/base/match"
)

// The limits of one list.
const (
	MaxSize    = 256 << 20
	MaxEntries = 4_000_000
	maxLine    = 1 << 20
	// maxBadLines is how many bad lines are described.
	maxBadLines = 5
)

var errTooLarge = fmt.Errorf("a list has at most %d MiB", MaxSize>>20)

// Empty has no entry.
var Empty, _ = Read(strings.NewReader(""), 0)

// ReadFile reads the list in a regular file.
func ReadFile(path string) (*Set, error) {
	// Before it is opened, since that would wait for a pipe's writer.
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return Read(f, info.Size())
}

// Read reads a list of about size bytes. Each line may be in any of the formats.
func Read(r io.Reader, size int64) (*Set, error) {
	if size > MaxSize {
		return nil, errTooLarge
	}
	s, names := &Set{names: make([]byte, 0, max(size, 0)+1)}, 0
	limited := &io.LimitedReader{R: r, N: MaxSize + 1}
	lines := bufio.NewScanner(hclfile.UTF8(limited))
	lines.Buffer(make([]byte, 64<<10), maxLine)
	lines.Split(splitLines)
	add := func(e entry) {
		if e.network.IsValid() {
			s.networks = append(s.networks, e.network)
		} else {
			s.names, names = append(append(s.names, e.name...), '\n'), names+1
		}
	}
	number := 0
	for lines.Scan() {
		number++
		if err := readLine(lines.Text(), add); err != nil {
			if s.Bad++; s.Bad <= maxBadLines {
				s.BadLines = append(s.BadLines, BadLine{number, fmt.Sprintf("%.200s", err)})
			}
		}
		if names+len(s.networks) > MaxEntries {
			return nil, fmt.Errorf("a list has at most %d entries", MaxEntries)
		}
	}
	switch err := lines.Err(); {
	case errors.Is(err, bufio.ErrTooLong):
		return nil, fmt.Errorf("line %d is longer than %d MiB", number+1, maxLine>>20)
	case err != nil:
		return nil, err
	case limited.N == 0:
		return nil, errTooLarge
	}
	if len(s.names) < cap(s.names)/2 {
		s.names = bytes.Clone(s.names)
	}
	s.index(names)
	return s, nil
}

// splitLines also ends a line at a lone carriage return, as spreadsheets for the Mac do.
func splitLines(data []byte, atEOF bool) (int, []byte, error) {
	line, _, _ := bytes.Cut(data[:min(len(data), 4096)], []byte("\n"))
	if i := bytes.IndexByte(line, '\r'); i >= 0 && i < len(line)-1 {
		return i + 1, line[:i], nil
	}
	return bufio.ScanLines(data, atEOF)
}

type entry struct {
	name    string
	network netip.Prefix
}

// boilerplate are the names with which every hosts file begins.
var boilerplate = []string{"localhost", "localhost.localdomain", "local", "broadcasthost", "0.0.0.0"}

func blank(r rune) bool { return unicode.IsSpace(r) || r == '\ufeff' || r == '\u200b' }

func readLine(line string, add func(entry)) error {
	line = strings.TrimFunc(line, blank)
	if line == "" || line[0] == '#' || line[0] == '!' || line[0] == ';' || strings.HasPrefix(line, "//") || strings.HasPrefix(line, "[Adblock") {
		return nil
	}
	if i := strings.IndexAny(line, "#;"); i >= 0 {
		// example.com##.banner hides a part of a page, and says nothing against the host.
		if rest := line[i+1:]; line[i] == '#' && !blank(rune(line[i-1])) && rest != "" && strings.Contains("#@?$%", rest[:1]) {
			return errors.New("an Adblock rule for a page's elements names no host to match")
		}
		line = strings.TrimRightFunc(line[:i], blank)
	}
	first, rest := line, ""
	if i := strings.IndexFunc(line, blank); i >= 0 {
		first, rest = line[:i], line[i:]
	}
	if rest == "" {
		e, err := readEntry(first)
		if err == nil {
			add(e)
		}
		return err
	}
	if _, err := netip.ParseAddr(first); err != nil {
		return fmt.Errorf("%q has several words, and is no line of a hosts file", line)
	}
	var failure error
	for word := range strings.FieldsFuncSeq(rest, blank) {
		if slices.Contains(boilerplate, word) || strings.HasPrefix(word, "ip6-") && !strings.Contains(word, ".") {
			continue
		}
		switch e, err := readEntry(word); {
		case err != nil:
			failure = err
		case e.network.IsValid():
			failure = fmt.Errorf("%q: write a network as a CIDR", line)
		default:
			add(e)
		}
	}
	return failure
}

func readEntry(word string) (entry, error) {
	text := strings.Trim(strings.TrimRight(word, ","), `"`) // as a spreadsheet saves a cell
	if strings.HasPrefix(text, "@@") {
		return entry{}, errors.New("Adblock's exceptions are not applied") //nolint:staticcheck // a name
	}
	rule, marked := strings.CutPrefix(text, "||")
	if marked {
		var options string
		if text, options, _ = strings.Cut(rule, "$"); strings.Contains(options, "=") || strings.Contains(options, "badfilter") {
			return entry{}, fmt.Errorf("%q holds only in some cases", word)
		}
		text = strings.TrimSuffix(strings.TrimSuffix(text, "|"), "^")
	}
	if strings.HasPrefix(text, "*.") || strings.HasPrefix(text, ".") {
		_, text, marked = strings.Cut(text, ".")
	}
	if addr, ok := match.Address(text); ok {
		return entry{network: netip.PrefixFrom(addr, addr.BitLen())}, nil
	}
	if strings.Contains(text, "/") {
		p, err := netip.ParsePrefix(text)
		if err != nil || p != p.Masked() || p.Addr().Is4In6() {
			return entry{}, fmt.Errorf("%q is not a name, an address or a CIDR", word)
		}
		return entry{network: p}, nil
	}
	name, err := match.NormalHost(text)
	if odd := hclfile.NameOdd(text); odd != "" {
		return entry{}, fmt.Errorf("%q holds %s", word, odd)
	}
	if err == nil && !marked && !strings.Contains(name, ".") {
		// Or a column's heading, or a word of an error page, would become one.
		err = fmt.Errorf("%q has one label: write %q for a whole top-level domain", word, "."+name)
	}
	return entry{name: name}, err
}
