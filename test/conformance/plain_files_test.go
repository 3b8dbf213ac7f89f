package conformance

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

func at(path string) api.FileQuery { return api.FileQuery{Path: path} }

func (p program) read(q api.FileQuery) (string, error) {
	body, err := p.ReadFile(p.t.Context(), "dev", q)
	if err != nil {
		return "", err
	}
	defer body.Close()
	content, err := io.ReadAll(body)
	return string(content), err
}

func (p program) write(q api.FileQuery, content string) (api.FileInfo, error) {
	return p.WriteFile(p.t.Context(), "dev", q, strings.NewReader(content))
}

func testFileContent(t *testing.T, p program, dir string) {
	random := make([]byte, 2*api.MaxControlBody+1)
	_, _ = rand.Read(random)
	path := dir + "/a b&c/größe?"
	info, err := p.write(api.FileQuery{Path: "~/" + path, Mode: "750"}, string(random))
	must(t, err)
	equal(t, "the written file", fmt.Sprintln(info.Name, info.Type, info.Size, info.Mode, info.Owner), fmt.Sprintln("größe? file", len(random), "0750 agent"))
	equal(t, "as the guest sees it", p.sh(fmt.Sprintf(`sha256sum <'%s'`, info.Path)), fmt.Sprintf("%x  -\n", sha256.Sum256(random)))

	broken := io.MultiReader(strings.NewReader(strings.Repeat("x", 1<<18)), iotest.ErrReader(errors.New("broken")))
	equal(t, "an upload that breaks off fails", second(p.WriteFile(t.Context(), "dev", at(path), broken)) != nil, true)
	p.Eventually("the draft's removal", func() bool { return p.sh(`ls -A `+dir+`/a*`) == "größe?\n" })
	back, err := p.read(at(path))
	must(t, err)
	equal(t, "the file is as it was", back == string(random), true)

	p.sh(fmt.Sprintf(`ln -s '../%s' %s/link`, path, dir))
	info, err = p.write(at(dir+"/link"), "")
	must(t, err)
	equal(t, "the link stays", fmt.Sprintln(info.Type, info.Target, info.TargetType), "symlink ../"+path+" file\n")
	equal(t, "its target is emptied, and keeps its mode", p.sh(`stat -Lc '%s %a' `+dir+`/link`), "0 750\n")
	back, err = p.read(at(dir + "/link"))
	must(t, err)
	equal(t, "an empty file", back, "")
}

func testFileRights(t *testing.T, p program) {
	secret := api.FileQuery{Path: "/tmp/roots/secret", User: "root", Mode: "600"}
	must(t, second(p.write(secret, "root's")), second(p.read(secret)))
	refused(t, second(p.read(at(secret.Path))), http.StatusForbidden, "EACCES")
	refused(t, second(p.write(at(secret.Path), "")), http.StatusForbidden, "EACCES")
	refused(t, p.RemoveFile(t.Context(), "dev", at(secret.Path)), http.StatusForbidden, "EACCES")
	secret.Mode = "666"
	must(t, second(p.write(secret, "anybody's")), second(p.write(at(secret.Path), "mine")))
	equal(t, "another's file is written in place", p.sh(`cat /tmp/roots/*; stat -c %U /tmp/roots/*`), "mineroot\n")

	refused(t, second(p.read(at("missing"))), http.StatusNotFound, "ENOENT")
	refused(t, second(p.read(at("/tmp"))), http.StatusConflict, "EISDIR")
	refused(t, second(p.read(at("/dev/zero"))), http.StatusBadRequest, "a device")
	refused(t, second(p.read(at("a\x00"))), http.StatusBadRequest, "NUL")
	refused(t, second(p.read(api.FileQuery{Path: "/tmp", User: "stranger"})), http.StatusConflict, "no user")
	refused(t, second(p.write(at("/tmp"), strings.Repeat("x", 4<<20))), http.StatusConflict, "EISDIR")
	if lab.Driver == "namespace" { // it takes long under emulation
		refused(t, second(p.WriteFile(t.Context(), "dev", at("/tmp/endless"), rand.Reader)), http.StatusInsufficientStorage, "ENOSPC")
		equal(t, "what is left of it", p.sh(`ls -A /tmp`), "roots\n")
	}
}

func testFolders(t *testing.T, p program) {
	ctx := t.Context()
	must(t, second(p.MakeFolder(ctx, "dev", at("top/a/b"))), second(p.write(at("top/file"), "x")))
	refused(t, second(p.MakeFolder(ctx, "dev", at("top/a"))), http.StatusConflict, "EEXIST")
	must(t, second(p.RenameFile(ctx, "dev", api.FileQuery{Path: "top/file", To: "top/a/b/new/file"})))
	p.sh(`ln -s a top/link; mkdir -m 0 top/closed`)
	list := func(depth int) (names []string) {
		found, err := p.ListFiles(ctx, "dev", api.FileQuery{Path: "top", Depth: depth})
		must(t, err)
		for _, e := range found.Entries {
			if names = append(names, strings.TrimPrefix(e.Path, "/home/agent/top/")); e.Unreadable {
				names = append(names, "(unreadable)")
			}
		}
		return names
	}
	equal(t, "one level", fmt.Sprint(list(0)), "[a closed link]")
	equal(t, "three", fmt.Sprint(list(3)), "[a a/b a/b/new closed (unreadable) link]")
	refused(t, second(p.ListFiles(ctx, "dev", at("top/a/b/new/file"))), http.StatusConflict, "ENOTDIR")
	refused(t, p.RemoveFile(ctx, "dev", at("top/a")), http.StatusConflict, "ENOTEMPTY")
	must(t, p.RemoveFile(ctx, "dev", api.FileQuery{Path: "top/a", Recursive: true}))
	refused(t, second(p.StatFile(ctx, "dev", at("top/a"))), http.StatusNotFound, "ENOENT")
}

func testWatch(t *testing.T, p program) {
	p.sh(`mkdir -p watched/old`)
	watch := func(recursive bool) func() string {
		ctx, cancel := context.WithTimeout(t.Context(), lab.Patience)
		begun, ended := make(chan struct{}), make(chan error, 1)
		var seen []string
		go func() {
			defer cancel()
			ended <- p.WatchFiles(ctx, "dev", api.FileQuery{Path: "watched", Recursive: recursive}, func() { close(begun) }, func(event api.FileEvent) error {
				seen = append(seen, fmt.Sprint(event.Change, " ", event.Name))
				return nil
			})
		}()
		select {
		case <-begun:
		case err := <-ended:
			t.Fatal(err)
		}
		return func() string {
			refused(t, <-ended, http.StatusNotFound, "ENOENT")
			return strings.Join(seen, ", ")
		}
	}
	flat, deep := watch(false), watch(true)
	must(t, second(p.write(at("watched/a"), "1")), second(p.write(at("watched/a"), "2")))
	p.sh(`cd watched; chmod 600 a; echo x >old/b; rm a; mv old new`)
	must(t, second(p.write(at("watched/new/b"), "3")))
	p.sh(`mv watched gone`)
	const start = "create a, write a, write a, chmod a, "
	equal(t, "one folder's changes", flat(), start+"remove a, rename old, create new")
	equal(t, "all changes", deep(), start+"create old/b, write old/b, remove a, rename old, create new, create new/b, write new/b")
}
