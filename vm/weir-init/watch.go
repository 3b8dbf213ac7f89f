package main

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/weirproject/weir/pkg/api"
)

const watched = unix.IN_CREATE | unix.IN_MODIFY | unix.IN_ATTRIB | unix.IN_DELETE | unix.IN_MOVE |
	unix.IN_MOVE_SELF | unix.IN_ONLYDIR | unix.IN_EXCL_UNLINK

// watcher turns inotify's events into api.FileEvent.
type watcher struct {
	*fileOp
	inotify int
	// folders has each watch's path from the top, which is "".
	folders map[int32]string
	// replacing is the cookie of the rename with which api.FileWrite last put a file in place, and isNew says which kind.
	replacing uint32
	isNew     bool
}

func (f *fileOp) watch() error {
	inotify, err := unix.InotifyInit1(unix.IN_CLOEXEC)
	if err != nil {
		return err
	}
	w := &watcher{fileOp: f, inotify: inotify, folders: map[int32]string{}}
	if err := w.add("", false); err != nil {
		return err
	}
	_ = w.print(api.FileEvent{}) // Flush has the error
	for buf := make([]byte, api.MaxFrame); ; {
		if err := w.out.Flush(); err != nil {
			return err
		}
		n, err := unix.Read(inotify, buf)
		if errors.Is(err, unix.EINTR) {
			continue
		} else if err != nil {
			return err
		}
		for rest := buf[:n]; len(rest) > 0; {
			var event unix.InotifyEvent
			head, _ := binary.Decode(rest, binary.NativeEndian, &event) // the kernel writes whole events
			name := bytes.TrimRight(rest[head:][:event.Len], "\x00")
			if err := w.handle(event, string(name)); err != nil {
				return err
			}
			rest = rest[head+int(event.Len):]
		}
	}
}

// add watches a folder and, if recursive, those below it. With announce it reports
// what they hold, which may have been made before the watch was in place.
func (w *watcher) add(name string, announce bool) error {
	path, mask := filepath.Join(w.path, name), uint32(watched)
	if name != "" {
		mask |= unix.IN_DONT_FOLLOW
	}
	wd, err := unix.InotifyAddWatch(w.inotify, path, mask)
	switch {
	case errors.Is(err, unix.ENOSPC) || len(w.folders) >= api.MaxWatchedFolders:
		return fileError{unix.EMFILE, fmt.Sprintf("there are more than %d folders, which is the limit", len(w.folders))}
	case err != nil && name == "":
		return err
	case err != nil:
		return nil //nolint:nilerr // it has gone, or is closed to this user
	}
	if w.folders[int32(wd)] = name; !w.recursive {
		return nil
	}
	entries, _ := os.ReadDir(path)
	for _, entry := range entries {
		below := filepath.Join(name, entry.Name())
		if announce && !isDraft(entry.Name()) {
			w.report(api.FileCreated, below)
		}
		if entry.IsDir() {
			if err := w.add(below, announce); err != nil {
				return err
			}
		}
	}
	return nil
}

// forget stops watching a folder that has moved, and those below it.
func (w *watcher) forget(name string) {
	for wd, folder := range w.folders {
		if folder == name || strings.HasPrefix(folder, name+"/") {
			_, _ = unix.InotifyRmWatch(w.inotify, uint32(wd))
			delete(w.folders, wd)
		}
	}
}

func isDraft(name string) bool {
	return strings.HasPrefix(name, draftOfNew) || strings.HasPrefix(name, draftOfOld)
}

func (w *watcher) report(change api.FileChange, name string) {
	_ = w.print(api.FileEvent{Change: change, Name: name}) // Flush has the error
}

func (w *watcher) handle(event unix.InotifyEvent, base string) error {
	is := func(mask uint32) bool { return event.Mask&mask != 0 }
	folder, known := w.folders[event.Wd]
	name := filepath.Join(folder, base)
	switch {
	case is(unix.IN_Q_OVERFLOW):
		return fileError{unix.EOVERFLOW, "changes came faster than they were read, and some are lost"}
	case known && folder == "" && is(unix.IN_IGNORED|unix.IN_MOVE_SELF):
		return fileError{unix.ENOENT, "the folder was removed or moved"}
	case is(unix.IN_IGNORED):
		delete(w.folders, event.Wd)
	case !known || base == "": // what happens to a folder is also told to its parent
	case isDraft(base):
		if is(unix.IN_MOVED_FROM) {
			w.replacing, w.isNew = event.Cookie, strings.HasPrefix(base, draftOfNew)
		}
	case is(unix.IN_MOVED_TO) && event.Cookie == w.replacing:
		if w.isNew {
			w.report(api.FileCreated, name)
		}
		w.report(api.FileWritten, name)
	case is(unix.IN_CREATE | unix.IN_MOVED_TO):
		if w.report(api.FileCreated, name); is(unix.IN_ISDIR) && w.recursive {
			return w.add(name, true)
		}
	case is(unix.IN_MOVED_FROM):
		if w.report(api.FileRenamed, name); is(unix.IN_ISDIR) {
			w.forget(name)
		}
	case is(unix.IN_MODIFY):
		w.report(api.FileWritten, name)
	case is(unix.IN_DELETE):
		w.report(api.FileRemoved, name)
	case is(unix.IN_ATTRIB):
		w.report(api.FileChmod, name)
	}
	return nil
}
