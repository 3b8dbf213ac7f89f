package inside

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/weirproject/weir/pkg/internal/host/workspace/tree"
)

// The base is each file as the workspace and a folder on the host last agreed on it.
// Its content is in one file that only grows. An index, which is replaced at one stroke,
// says where. Each folder that the work is applied to has its own index.
const (
	contentFile = "content"
	// originIndex is for the folder that the workspace came from.
	originIndex = "index"
	// firstIndex is originIndex as it first was, from which another folder's starts.
	firstIndex  = "index-first"
	indexFormat = "weir base 1\n"
)

// entry is one file of the base.
type entry struct {
	path string
	// Stat is the file's when it last had this content. With no Changed, that is not known.
	tree.Stat
	offset int64
}

// base is one index, and the content.
type base struct {
	state   tree.State
	entries []entry
	byPath  map[string]int32

	dir, index string
	content    *os.File
	// out appends to content, which will then end at end. It ended at saved when the index was read or written.
	out        *bufio.Writer
	end, saved int64
}

// openBase reads the base for the host's folder that key stands for, "" being the origin.
// With write, it waits until no other command writes. Call close.
func openBase(dir, key string, write bool) (_ *base, err error) {
	b := &base{dir: dir, index: originIndex}
	if strings.ContainsAny(key, "/.") {
		return nil, fmt.Errorf("%q is no key of a folder", key)
	} else if key != "" {
		b.index += "-for-" + key
	}
	flags := os.O_RDONLY
	if write {
		flags = os.O_RDWR | os.O_CREATE | os.O_APPEND
	}
	if b.content, err = os.OpenFile(filepath.Join(dir, contentFile), flags, 0o644); err != nil && (write || !errors.Is(err, fs.ErrNotExist)) {
		return nil, err
	}
	if write {
		if err = syscall.Flock(int(b.content.Fd()), syscall.LOCK_EX); err == nil {
			b.end, err = b.content.Seek(0, io.SeekEnd)
		}
		if err != nil {
			return nil, errors.Join(err, b.content.Close())
		}
		b.saved, b.out = b.end, bufio.NewWriterSize(struct{ io.Writer }{b.content}, 1<<20)
	}
	data, err := os.ReadFile(filepath.Join(dir, b.index))
	if errors.Is(err, fs.ErrNotExist) && key != "" {
		data, err = os.ReadFile(filepath.Join(dir, firstIndex))
	}
	if errors.Is(err, fs.ErrNotExist) { // a workspace that began empty
		b.byPath, err = map[string]int32{}, nil
	} else if err == nil && !b.decode(data) {
		err = errors.New("the record of what the workspace began with is damaged: take the files out with `weir cp`")
	}
	if err != nil {
		b.close()
		return nil, err
	}
	return b, nil
}

// close gives back the space of what was added and not saved.
func (b *base) close() {
	if b.out != nil {
		_ = b.content.Truncate(b.saved)
	}
	_ = b.content.Close()
}

// An index is indexFormat, the state as a line of JSON, and the entries: these numbers, and a path.
const entryHead = 6 * 8

func (b *base) decode(data []byte) bool {
	text, ok := strings.CutPrefix(string(data), indexFormat)
	state, text, _ := strings.Cut(text, "\n")
	if !ok || json.Unmarshal([]byte(state), &b.state) != nil {
		return false
	}
	b.entries = make([]entry, 0, len(text)/(entryHead+16))
	for data = data[len(data)-len(text):]; len(data) >= entryHead; {
		number := func(i int) int64 { return int64(binary.LittleEndian.Uint64(data[8*i:])) }
		end := entryHead + number(0)
		if end <= entryHead || end > int64(len(data)) {
			return false
		}
		st := tree.Stat{Mode: tree.Mode(number(1)), Size: number(2), Modified: number(3), Changed: number(4)}
		b.entries = append(b.entries, entry{text[entryHead:end], st, number(5)})
		data, text = data[end:], text[end:]
	}
	b.byPath = make(map[string]int32, len(b.entries))
	for i := range b.entries {
		b.byPath[b.entries[i].path] = int32(i)
	}
	return len(data) == 0
}

// save replaces the index. With flush, that survives a crash.
func (b *base) save(flush bool) error {
	state, err := json.Marshal(b.state)
	if err != nil {
		return err
	}
	data := fmt.Appendf(make([]byte, 0, len(b.entries)*2*entryHead), "%s%s\n", indexFormat, state)
	for _, e := range b.entries {
		if e.Mode == 0 {
			continue
		}
		for _, n := range [...]int64{int64(len(e.path)), int64(e.Mode), e.Size, e.Modified, e.Changed, e.offset} {
			data = binary.LittleEndian.AppendUint64(data, uint64(n))
		}
		data = append(data, e.path...)
	}
	if err := b.out.Flush(); err != nil {
		return err
	}
	draft, err := os.Create(filepath.Join(b.dir, "draft"))
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	if _, err = draft.Write(data); err == nil && flush {
		err = errors.Join(b.content.Sync(), draft.Sync())
	}
	if err = errors.Join(err, draft.Close()); err != nil {
		return err
	}
	if err = os.Rename(draft.Name(), filepath.Join(b.dir, b.index)); err == nil {
		b.saved = b.end
	}
	return err
}

// find returns an entry with no Mode if the base lacks the path.
func (b *base) find(path string) entry {
	if i, ok := b.byPath[path]; ok {
		return b.entries[i]
	}
	return entry{path: path}
}

// set adds, replaces or, with no Mode, removes an entry.
func (b *base) set(e entry) {
	if i, ok := b.byPath[e.path]; ok {
		b.entries[i] = e
		return
	}
	b.byPath[e.path], b.entries = int32(len(b.entries)), append(b.entries, e)
}

// keep returns a reader that appends to the content all that it reads from r, and the entry
// for that. A full disk does not fail the reading, but a later save.
func (b *base) keep(path string, mode tree.Mode, size int64, r io.Reader) (io.Reader, entry) {
	return io.TeeReader(r, appender{b}), entry{path: path, Stat: tree.Stat{Mode: mode, Size: size}, offset: b.end}
}

type appender struct{ *base }

func (a appender) Write(p []byte) (int, error) {
	_, _ = a.out.Write(p) // it keeps its error for Flush
	a.end += int64(len(p))
	return len(p), nil
}

func (b *base) open(e entry) io.Reader { return io.NewSectionReader(b.content, e.offset, e.Size) }

// text returns an entry's content, or nil if that is not text.
func (b *base) text(e entry) ([]byte, error) { return readText(b.open(e), e.Size) }

func readText(r io.Reader, size int64) ([]byte, error) {
	if size < 0 || size > tree.MaxText {
		return nil, nil
	}
	text := make([]byte, size)
	if _, err := io.ReadFull(r, text); err != nil || !tree.IsText(text) {
		return nil, err
	}
	return text, nil
}

func (b *base) version(e entry) (v tree.Version, err error) {
	if v.Mode = e.Mode.Git(); v.Mode != 0 {
		v.Sum, err = tree.Copy(io.Discard, b.open(e))
	}
	return v, err
}
