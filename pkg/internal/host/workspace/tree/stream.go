package tree

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"

	"github.com/weirproject/weir/pkg/internal/host/workspace/ignore"
)

// Limits on a stream from a guest.
const (
	MaxFiles = 1_000_000
	MaxPath  = 4095
	MaxDepth = 128
	// maxNames bounds all paths and links' targets together, which are held in memory.
	maxNames = 256 << 20
	maxState = 32 << 20
	// recordCost is what each record is taken to use of the disk, beside its content.
	recordCost = 4096
)

// Kind says what a record is.
type Kind byte

// The kinds of record.
const (
	// KindEnd closes one side's turn.
	KindEnd Kind = iota + 1
	// KindState holds a State.
	KindState
	// KindFile is a file of the project, as its sender has it now. With no Mode, it is deleted.
	KindFile
	// KindExtra is a file or folder whose changes nobody follows, such as git's own.
	KindExtra
	// KindBase is a file as both ends last had it. Only text has its content.
	KindBase
	// KindObject is a loose object of git's, at its path below objects/, or with no path a pack.
	KindObject
	// KindSettled names a change that the host has taken.
	KindSettled
)

// Record is the head of one item of a stream. Size bytes of content follow it.
type Record struct {
	Kind           Kind
	Path           string
	Mode           Mode
	Size, Modified int64
	// Sum is sent only with KindBase.
	Sum Sum
}

// State is what one end says that is not a file. Each message fills what it needs.
type State struct {
	// Ignore is the host's rules from outside the folder.
	Ignore ignore.Outer `json:"ignore,omitzero"`
	// Shared lists commits that both ends have.
	Shared []string `json:"shared,omitempty"`
	// Head is the sender's current commit, and its branch unless it is detached.
	Head Tip `json:"head,omitzero"`
	// Branches are the sender's.
	Branches []Tip `json:"branches,omitempty"`
	// Choices, Report and Moved belong to a sync. Moved says that the guest's branch has followed Head.
	Choices Choices  `json:"choices,omitzero"`
	Report  []Result `json:"report,omitempty"`
	Moved   bool     `json:"moved,omitempty"`
}

// Tip is a branch, without refs/heads/, and its commit.
type Tip struct {
	Branch string `json:"branch,omitempty"`
	Commit string `json:"commit,omitempty"`
}

// KeepNote is the content of the .keep file of a pack that the host has sent.
const KeepNote = "from the host\n"

// IsHash reports whether s is the full name of an object of git's.
func IsHash(s string) bool {
	return (len(s) == 40 || len(s) == 64) && strings.Trim(s, "0123456789abcdef") == ""
}

const headSize = 1 + 2 + 4 + 8 + 8

// Writer writes a stream.
type Writer struct{ out *bufio.Writer }

// NewWriter returns a Writer. Nothing is sure to be written before End.
func NewWriter(w io.Writer) *Writer {
	return &Writer{bufio.NewWriterSize(struct{ io.Writer }{w}, 256<<10)}
}

// Put writes a record. Content, which may be nil, must have exactly its Size.
func (w *Writer) Put(r Record, content io.Reader) error {
	if len(r.Path) > MaxPath {
		return fmt.Errorf("the path %.200q is longer than %d bytes", r.Path, MaxPath)
	}
	head := append(w.out.AvailableBuffer(), byte(r.Kind))
	head = binary.BigEndian.AppendUint16(head, uint16(len(r.Path)))
	head = binary.BigEndian.AppendUint32(head, uint32(r.Mode))
	head = binary.BigEndian.AppendUint64(head, uint64(r.Size))
	head = binary.BigEndian.AppendUint64(head, uint64(r.Modified))
	if head = append(head, r.Path...); r.Kind == KindBase {
		head = append(head, r.Sum[:]...)
	}
	_, err := w.out.Write(head)
	if err == nil && content != nil {
		_, err = w.out.ReadFrom(content)
	}
	return err
}

// PutFile writes an open file as a record.
func (w *Writer) PutFile(kind Kind, name string, f *File) error {
	return w.Put(Record{Kind: kind, Path: name, Mode: f.Mode, Size: f.Size, Modified: f.Modified}, f)
}

// End writes s and KindEnd, and flushes the stream.
func (w *Writer) End(s State) error {
	text, err := json.Marshal(s)
	if err == nil {
		err = w.Put(Record{Kind: KindState, Size: int64(len(text))}, bytes.NewReader(text))
	}
	if err == nil {
		err = w.Put(Record{Kind: KindEnd}, nil)
	}
	if err != nil {
		return err
	}
	return w.out.Flush()
}

// ErrTooLarge means that a stream is past the size that its Reader was given.
var ErrTooLarge = errors.New("the sandbox sent too much")

// ErrCutShort means that a stream ended before its KindEnd.
var ErrCutShort = errors.New("the stream of files broke off")

// Reader reads a stream, which may be hostile.
type Reader struct {
	in *bufio.Reader
	// content is what is left of the current record. The others are what the stream may yet use.
	content, bytes, names int64
	records               int
}

// NewReader returns a Reader for at most maxBytes.
func NewReader(r io.Reader, maxBytes int64) *Reader {
	// A change has two records, and there are git's objects too.
	return &Reader{in: bufio.NewReaderSize(r, 256<<10), bytes: maxBytes, names: maxNames, records: 3 * MaxFiles}
}

// Each calls handle for each record of one turn, and returns the turn's State. Handle may Read
// the record's content. Paths are relative and clean, and modes are those of files, links and folders.
func (r *Reader) Each(handle func(Record) error) (s State, err error) {
	for {
		record, err := r.next()
		switch {
		case err != nil || record.Kind == KindEnd:
			return s, err
		case record.Kind != KindState:
			err = handle(record)
		case record.Size > maxState:
			err = fmt.Errorf("a message is past the limit of %d MiB", maxState>>20)
		default:
			err = json.NewDecoder(r).Decode(&s)
		}
		if err != nil {
			return s, err
		}
	}
}

// Unexpected is the error for a record that has no place where it came.
func Unexpected(r Record) error {
	return fmt.Errorf("the stream of files has an unexpected record for %.200q", r.Path)
}

func (r *Reader) next() (Record, error) {
	if _, err := r.in.Discard(int(r.content)); err != nil {
		return Record{}, cutShort(err)
	}
	head, err := r.in.Peek(headSize)
	if err != nil {
		return Record{}, cutShort(err)
	}
	order := binary.BigEndian
	record := Record{Kind: Kind(head[0]), Mode: Mode(order.Uint32(head[3:])), Size: int64(order.Uint64(head[7:])), Modified: int64(order.Uint64(head[15:]))}
	pathEnd := headSize + int(order.Uint16(head[1:]))
	end := pathEnd
	if record.Kind == KindBase {
		end += len(record.Sum)
	}
	if head, err = r.in.Peek(end); err != nil {
		return Record{}, cutShort(err)
	}
	record.Path = string(head[headSize:pathEnd])
	copy(record.Sum[:], head[pathEnd:])
	_, _ = r.in.Discard(end)
	r.content = record.Size
	return record, r.check(record)
}

func (r *Reader) check(record Record) error {
	if record.Size < 0 || record.Size > r.bytes {
		return ErrTooLarge
	}
	if r.bytes -= record.Size; record.Kind == KindFile || record.Kind == KindObject {
		r.bytes = max(r.bytes-recordCost, 0)
	}
	isLink := record.Mode.Git() == Link
	if r.names -= int64(len(record.Path)); isLink {
		r.names -= record.Size
	}
	needsPath := record.Kind != KindEnd && record.Kind != KindState && record.Kind != KindObject
	switch r.records--; {
	case r.records < 0 || r.names < 0:
		return fmt.Errorf("there are more than %d files, or %d MiB of their names", MaxFiles, maxNames>>20)
	case strings.Count(record.Path, "/") > MaxDepth:
		return fmt.Errorf("the path %.200q lies more than %d folders deep", record.Path, MaxDepth)
	case needsPath && !validPath(record.Path):
		return fmt.Errorf("the path %.200q has no place in a workspace", record.Path)
	case record.Mode != 0 && !record.Mode.IsFile() && (record.Kind != KindExtra || record.Mode.Git() != Dir):
		return fmt.Errorf("%.200q is neither a file nor a link", record.Path)
	case isLink && record.Size > MaxPath:
		return fmt.Errorf("the link %.200q is longer than %d bytes", record.Path, MaxPath)
	}
	return nil
}

// validPath is fs.ValidPath for names in any encoding, and without ".".
func validPath(name string) bool {
	return len(name) <= MaxPath && name != "." && !strings.Contains(name, "\x00") && fs.ValidPath(strings.ToValidUTF8(name, "?"))
}

// Read reads the current record's content.
func (r *Reader) Read(p []byte) (int, error) {
	if r.content == 0 {
		return 0, io.EOF
	}
	n, err := r.in.Read(p[:min(int64(len(p)), r.content)])
	r.content -= int64(n)
	return n, cutShort(err)
}

func cutShort(err error) error {
	if err == io.EOF {
		return ErrCutShort
	}
	return err
}
