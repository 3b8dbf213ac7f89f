package tree

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/weirproject/weir/pkg/internal/host/workspace/ignore"
)

// StagePrefix begins the name of a folder in which an Update gathers its files.
const StagePrefix = ".weir-stage-"

// maxFsyncs is how many files are flushed one by one. For more, the whole file system is.
const maxFsyncs = 100

// Change is what the other end has done to one path.
type Change struct {
	Result
	// Base is what both ends last had, and New what the other has now.
	Base, New Version
	// BaseText returns the base's content, or nil if that is not at hand.
	BaseText func() ([]byte, error)
	// Target is the new link's.
	Target string

	// perm is for a new file. staged names the content to write, and mode is its Git mode.
	perm, mode Mode
	staged     string
	// found is what Plan saw at the path.
	found Stat
}

// Update brings another end's changes into a folder, and keeps those that were made there
// meanwhile. Add the changes, Plan, and Commit. Until then the folder only has a staging folder more.
type Update struct {
	*Folder
	// Changes are in the order of their paths, once planned.
	Changes []*Change

	byPath  map[string]*Change
	dirs    map[string]bool
	owner   *Owner
	stage   string
	stageFD int
	count   int
}

// NewUpdate returns an Update whose files belong to owner, or if that is nil to this process. Call Close.
func NewUpdate(f *Folder, owner *Owner) *Update {
	return &Update{Folder: f, owner: owner, byPath: map[string]*Change{}, dirs: map[string]bool{}}
}

// Close removes the staging folder.
func (u *Update) Close() error {
	if u.stage == "" {
		return nil
	}
	_ = unix.Close(u.stageFD)
	return os.RemoveAll(filepath.Join(u.Path, u.stage))
}

// At returns the change to a path, or nil.
func (u *Update) At(name string) *Change { return u.byPath[name] }

// Add adds a KindFile record. The caller fills in the base.
func (u *Update) Add(r Record, content io.Reader) (c *Change, err error) {
	for dir, _ := Split(r.Path); dir != "" && !u.dirs[dir]; dir, _ = Split(dir) {
		u.dirs[dir] = true
	}
	if u.byPath[r.Path] != nil {
		return nil, Unexpected(r)
	} else if len(u.Changes)+len(u.dirs) >= MaxFiles {
		return nil, fmt.Errorf("more than %d files and folders have changed", MaxFiles)
	}
	c = &Change{Result: Result{Path: r.Path}, New: Version{Mode: r.Mode.Git()}, perm: r.Mode&0o755 | 0o600, mode: r.Mode.Git()}
	if r.Mode.IsRegular() {
		c.staged, c.New.Sum, err = u.Stage(content, c.perm)
	} else if r.Mode != 0 {
		var target strings.Builder
		c.New.Sum, err = Copy(&target, content)
		if c.Target = target.String(); err == nil && (c.Target == "" || strings.Contains(c.Target, "\x00")) {
			err = Unexpected(r)
		}
	}
	u.Changes, u.byPath[r.Path] = append(u.Changes, c), c
	return c, err
}

// Stage keeps content in the staging folder, and returns its path in the Folder.
func (u *Update) Stage(content io.Reader, perm Mode) (name string, sum Sum, err error) {
	if name, err = u.stagedName(); err != nil {
		return "", sum, err
	}
	sum, err = u.Create(name, content, perm, u.owner)
	return name, sum, err
}

func (u *Update) stagedName() (_ string, err error) {
	if u.stage == "" {
		name := StagePrefix + rand.Text()
		if err := unix.Mkdirat(u.fd, name, 0o700); err != nil {
			return "", fmt.Errorf("cannot write in %s: %w", u.Path, err)
		}
		u.stage = name
		if u.stageFD, err = u.open(name, unix.O_RDONLY|unix.O_DIRECTORY, 0); err != nil {
			return "", failed("open", name, err)
		}
		// So that git never takes it for part of the project.
		if _, err := u.Create(Join(name, ignore.FileName), strings.NewReader("*\n"), 0o600, u.owner); err != nil {
			return "", err
		}
	}
	u.count++
	return Join(u.stage, strconv.Itoa(u.count)), nil
}

// Content opens what a change would write, which before Plan is what was added. Call Close.
func (u *Update) Content(c *Change) (*File, error) {
	if c.staged == "" {
		return &File{Stat: Stat{Mode: c.New.Mode, Size: int64(len(c.Target))}, Target: c.Target, fd: -1}, nil
	}
	return u.Open(c.staged)
}

// TextAfter is Text as it will be once the planned changes are made.
func (u *Update) TextAfter(name string, limit int64) string {
	if c := u.byPath[name]; c != nil && c.Outcome.Writes() {
		if name = c.staged; name == "" {
			return ""
		}
	}
	return u.Text(name, limit)
}

// Report returns each change's Result.
func (u *Update) Report() (report []Result) {
	for _, c := range u.Changes {
		report = append(report, c.Result)
	}
	return report
}

// Commit makes the planned changes, of which none may be a conflict. Each file is
// replaced at one stroke, and all are on the disk when it returns.
func (u *Update) Commit() error {
	writes := slices.DeleteFunc(slices.Clone(u.Changes), func(c *Change) bool { return !c.Outcome.Writes() })
	many := len(writes) > maxFsyncs
	for _, c := range writes {
		if err := u.finish(c, !many); err != nil {
			return err
		}
	}
	if many {
		_ = unix.Syncfs(u.fd)
	}
	for _, c := range writes {
		if now, err := u.Lstat(c.Path); err != nil {
			return err
		} else if now.Mode != c.found.Mode || now.Mode.IsFile() && now != c.found {
			return fmt.Errorf("%s has just changed, so nothing was written: try again", c.Path)
		}
	}
	// Deletions make room for files that take the place of folders, and the reverse.
	touched := map[string]bool{}
	for _, deleting := range []bool{true, false} {
		for _, c := range writes {
			if (c.Outcome == Deleted) != deleting {
				continue
			}
			if err := u.write(c); err != nil {
				return fmt.Errorf("only some of the changes were made: %w", err)
			}
			dir, _ := Split(c.Path)
			touched[dir] = true
		}
	}
	for dir := range touched {
		u.prune(dir, !many)
	}
	if many {
		_ = unix.Syncfs(u.fd)
	}
	return nil
}

// finish makes what a change will write ready to be moved into place.
func (u *Update) finish(c *Change, flush bool) (err error) {
	if c.mode == Link {
		if c.staged, err = u.stagedName(); err != nil {
			return err
		}
		_, last := Split(c.staged)
		if err = unix.Symlinkat(c.Target, u.stageFD, last); err == nil && u.owner != nil {
			err = unix.Fchownat(u.stageFD, last, u.owner.UID, u.owner.GID, unix.AT_SYMLINK_NOFOLLOW)
		}
		return failed("link", c.Path, err)
	}
	if c.staged == "" {
		return nil
	}
	fd, err := u.open(c.staged, unix.O_RDONLY, 0)
	if err != nil {
		return failed("open", c.Path, err)
	}
	defer unix.Close(fd)
	// A file that is there keeps its permissions, but for those to run it.
	if perm := c.found.Mode & 0o777; c.found.Mode.IsRegular() {
		if c.mode == Plain {
			perm &^= 0o111
		} else if c.found.Mode.Git() == Plain {
			perm |= perm&0o044>>2 | 0o100
		}
		err = unix.Fchmod(fd, uint32(perm))
	}
	if err == nil && flush {
		err = unix.Fsync(fd)
	}
	return failed("write", c.Path, err)
}

func (u *Update) write(c *Change) error {
	dir, last := Split(c.Path)
	fd, err := u.OpenDir(dir, u.owner)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if c.Outcome == Deleted {
		return failed("delete", c.Path, unix.Unlinkat(fd, last, 0))
	}
	if c.found.Mode.Git() == Dir {
		u.removeEmpty(c.Path)
	}
	_, staged := Split(c.staged)
	return failed("write", c.Path, unix.Renameat(u.stageFD, staged, fd, last))
}

// removeEmpty removes a folder that holds nothing but folders.
func (u *Update) removeEmpty(dir string) {
	fd, names, err := u.list(dir)
	if err != nil {
		return
	}
	_ = unix.Close(fd)
	for _, last := range names {
		u.removeEmpty(Join(dir, last))
	}
	u.rmdir(dir)
}

func (u *Update) rmdir(dir string) bool {
	above, last := Split(dir)
	fd, err := u.open(above, unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	return unix.Unlinkat(fd, last, unix.AT_REMOVEDIR) == nil
}

// prune removes the folders that deletions have emptied, as git does, and flushes the first that stays.
func (u *Update) prune(dir string, flush bool) {
	for dir != "" && u.rmdir(dir) {
		dir, _ = Split(dir)
	}
	if !flush {
		return
	}
	if fd, err := u.open(dir, unix.O_RDONLY|unix.O_DIRECTORY, 0); err == nil {
		_ = unix.Fsync(fd)
		_ = unix.Close(fd)
	}
}

// readText returns a file's content, or nil if it is past MaxText.
func (u *Update) readText(name string) ([]byte, error) {
	file, err := u.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if file.Size > MaxText {
		return nil, nil
	}
	return io.ReadAll(file)
}

// StagedText returns a BaseText for content that Stage has kept.
func (u *Update) StagedText(name string) func() ([]byte, error) {
	return func() ([]byte, error) { return u.readText(name) }
}

func (u *Update) restage(c *Change, content []byte) (sum Sum, err error) {
	c.staged, sum, err = u.Stage(bytes.NewReader(content), c.perm)
	return sum, err
}
