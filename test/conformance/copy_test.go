package conformance

import (
	"crypto/rand"
	"os"
	"strings"
	"testing"
)

func testCopy(t *testing.T, w *world) {
	from, to, text := t.TempDir()+"/project", t.TempDir(), strings.Repeat(rand.Text(), 20_000)
	must(t, os.MkdirAll(from+"/a dir/empty", 0o755), os.WriteFile(from+"/a dir/größe", []byte(text), 0o600),
		os.WriteFile(from+"/run", []byte("#!/bin/sh\necho ran"), 0o755), os.Symlink("a dir/größe", from+"/link"))

	w.Weir("cp", from, w.box.ID+":/tmp").OK()
	equal(t, "the copied program", w.box.Exec(`cd /tmp/project && ./run && test -d "a dir/empty" && printf + >>link`).OK(), "ran")
	w.Weir("cp", w.box.ID+":/tmp/project", to).OK()
	back, err := os.ReadFile(to + "/project/link")
	equal(t, "the file came back with its change", err == nil && string(back) == text+"+", true)

	// One file under another name, relative to where commands start.
	w.Weir("cp", from+"/run", w.box.ID+":renamed").OK()
	w.Weir("cp", w.box.ID+":renamed", to+"/again").OK()
	info, err := os.Stat(to + "/again")
	equal(t, "it is still a program", err == nil && info.Mode()&0o100 != 0, true)

	w.Weir("cp", w.box.ID+":/missing", to).Fails("/missing", "no such file")
	w.Weir("cp", from+"/missing", w.box.ID+":/tmp").Fails("no such file")
	w.Weir("cp", from, w.box.ID+":/src").Fails("read-only")
	w.Weir("cp", from, to).Fails("ID:PATH")
}

func testHostileCopy(t *testing.T, w *world) {
	to := t.TempDir()
	w.box.Exec(`mkdir /tmp/out && cd /tmp/out && echo fine >file && chmod 6777 file &&
		ln -s /etc/passwd absolute && ln -s ../../x up && mkfifo "$(printf 'pipe\033[2J')"`).OK()
	r := w.Weir("cp", w.box.ID+":/tmp/out/.", to).Has("absolute", "up", "pipe")
	r.OK()
	equal(t, "an escape sequence reached the terminal", strings.Contains(r.Stderr, "\x1b"), false)
	entries, err := os.ReadDir(to)
	must(t, err)
	if len(entries) != 1 {
		t.Fatalf("the copy holds %v", entries)
	}
	info, err := entries[0].Info()
	must(t, err)
	equal(t, "special and shared permissions", info.Mode()&^0o755, 0)

	w.box.Exec(`truncate -s 100G /tmp/out/file`).OK()
	w.Weir("cp", w.box.ID+":/tmp/out/file", to).Fails("--max-size")
	kept, _ := os.ReadFile(to + "/file")
	equal(t, "the file that was there", string(kept), "fine\n")
	w.Weir("cp", w.box.ID+":/dev/zero", to).Fails("neither a file nor a folder")
}
