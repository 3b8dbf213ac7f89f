package tree

import (
	"runtime"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/weirproject/weir/pkg/internal/host/workspace/ignore"
)

// MaxRules bounds one file of ignore rules.
const MaxRules = 4 << 20

type buffer [64 << 10]byte

var buffers = sync.Pool{New: func() any { return new(buffer) }}

// Walker visits a folder's tree, several folders at once. It passes over .git and Weir's staging folders.
type Walker struct {
	// Rules returns the text of a folder's ignore rules. If it is nil, that is read from the folder.
	Rules func(dir string) string
	// Visit is called for each entry, with the rules of its folder. For a folder it says whether to enter.
	Visit func(name string, st Stat, rules *ignore.Rules) bool
	// Unreadable is called for what cannot be listed or examined.
	Unreadable func(err error)

	folder  *Folder
	workers errgroup.Group
}

// Walk visits all below dir, where rules are in force.
func (w *Walker) Walk(f *Folder, dir string, rules *ignore.Rules) {
	w.folder = f
	w.workers.SetLimit(runtime.GOMAXPROCS(0))
	w.workers.Go(func() error { w.walk(dir, rules); return nil })
	_ = w.workers.Wait()
}

// RulesIn returns the text of a folder's own ignore rules.
func (f *Folder) RulesIn(dir string) string { return f.Text(Join(dir, ignore.FileName), MaxRules) }

func (w *Walker) walk(dir string, rules *ignore.Rules) {
	fd, names, err := w.folder.list(dir)
	if err != nil {
		if !isAbsent(err) {
			w.Unreadable(failed("list", dir, err))
		}
		return
	}
	if dir != "" && slices.Contains(names, ".git") {
		rules = &ignore.Rules{} // another repository has only its own
	}
	if w.Rules != nil {
		rules = rules.With(dir, w.Rules(dir))
	} else if slices.Contains(names, ignore.FileName) {
		rules = rules.With(dir, w.folder.RulesIn(dir))
	}
	var below []string
	var st unix.Stat_t
	for _, last := range names {
		if last == ".git" || strings.HasPrefix(last, StagePrefix) {
			continue
		}
		name := Join(dir, last)
		if err := unix.Fstatat(fd, last, &st, unix.AT_SYMLINK_NOFOLLOW); err != nil {
			if !isAbsent(err) {
				w.Unreadable(failed("stat", name, err))
			}
		} else if s := StatOf(&st); w.Visit(name, s, rules) && s.Mode.Git() == Dir {
			below = append(below, name)
		}
	}
	_ = unix.Close(fd)
	for _, name := range below {
		if !w.workers.TryGo(func() error { w.walk(name, rules); return nil }) {
			w.walk(name, rules)
		}
	}
}

// list opens a folder and reads its names. Unless it fails, the caller closes fd.
func (f *Folder) list(dir string) (fd int, names []string, err error) {
	if fd, err = f.open(dir, unix.O_RDONLY|unix.O_DIRECTORY, 0); err != nil {
		return -1, nil, err
	}
	buf := buffers.Get().(*buffer)
	defer buffers.Put(buf)
	for {
		n, err := unix.Getdents(fd, buf[:])
		if err != nil {
			_ = unix.Close(fd)
			return -1, nil, err
		}
		if n == 0 {
			return fd, names, nil
		}
		_, _, names = unix.ParseDirent(buf[:n], -1, names)
	}
}
