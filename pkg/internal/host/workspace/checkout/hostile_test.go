package checkout

import (
	"bytes"
	"context"
	"crypto/sha256"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/weirproject/weir/pkg/internal/host/workspace/tree"
)

// These tests play a guest that lies, which weir-init never does. test/conformance has the honest one.

const secret = "KEY=hunter2\n"

func sh(t testing.TB, dir, script string) string {
	t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir = dir
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "GIT_AUTHOR_NAME=a", "GIT_AUTHOR_EMAIL=a@example.com", "GIT_COMMITTER_NAME=a", "GIT_COMMITTER_EMAIL=a@example.com"}
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v: %s", script, err, out)
	}
	return strings.TrimSpace(string(out))
}

func project(t testing.TB, script string) string {
	dir := t.TempDir()
	sh(t, dir, `git init -q; printf '.env\nnode_modules\n' >.gitignore; echo one >a; git add .; git commit -qm first; echo KEY=hunter2 >.env;`+script)
	return dir
}

func open(t testing.TB, dir, firstRules string) *Checkout {
	t.Helper()
	c, err := Open(t.Context(), dir, Options{FirstRules: firstRules, Warn: t.Logf})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { c.Close() })
	return c
}

type item struct {
	tree.Record
	content string
}

func file(name, content string) item {
	return item{tree.Record{Kind: tree.KindFile, Path: name, Mode: tree.Plain}, content}
}
func link(name, to string) item {
	return item{tree.Record{Kind: tree.KindFile, Path: name, Mode: tree.Link}, to}
}
func gone(name string) item { return item{Record: tree.Record{Kind: tree.KindFile, Path: name}} }
func was(name, content string) item {
	return item{tree.Record{Kind: tree.KindBase, Path: name, Mode: tree.Plain, Sum: sha256.Sum256([]byte(content))}, content}
}

func stream(state tree.State, items ...item) []byte {
	var buf bytes.Buffer
	out := tree.NewWriter(&buf)
	for _, i := range items {
		i.Size = int64(len(i.content))
		_ = out.Put(i.Record, strings.NewReader(i.content))
	}
	_ = out.End(state)
	return buf.Bytes()
}

// says is a guest that sends data, and keeps what it is told.
func says(data []byte, told io.Writer) Guest {
	return func(_ context.Context, _ string, talk func(io.Reader, io.Writer) error) error {
		return talk(bytes.NewReader(data), told)
	}
}

// overwriteAll shows that no choice of the user's lifts a guard.
var overwriteAll = ApplyOptions{Choices: tree.Choices{Overwrite: []string{""}}, Branch: "weir/x", MaxBytes: 1 << 20}

const listing = `find . -mindepth 1 -printf '%p %y %m %l\n' -type f -exec cksum {} + | sort`

func TestALyingGuestChangesNothing(t *testing.T) {
	outside := t.TempDir()
	dir := project(t, `ln -s `+outside+` out; mkdir d fixture; ln -s d/../a mine; echo 'ref: refs/heads/x' >fixture/HEAD
		git config include.path ../shared.cfg; mkdir node_modules; echo x >node_modules/x`)
	before, c := sh(t, dir, listing), open(t, dir, "")
	device := file("null", "")
	device.Mode = 0o020666
	cases := map[string][]item{
		"a guess at an ignored file":      {was(".env", secret), file(".env", "mine")},
		"its deletion":                    {was(".env", secret), gone(".env")},
		"a folder in its place":           {was(".env", secret), gone(".env"), file(".env/x", "")},
		"a file for an ignored folder":    {was("node_modules/x", "x\n"), gone("node_modules/x"), file("node_modules", "")},
		"a new file that git won't show":  {file("node_modules/y", ""), file("d/.env", "")},
		"one under rules that never come": {file("d/.gitignore", "!.env\n.gitignore\n"), file("d/.env", "")},
		"through the user's link":         {file("out/x", "")},
		"through its own link":            {link("l", "d"), file("l/x", "")},
		"links by way of the user's":      {link("l", "out"), link("m", "out/x"), link("n", "l/x")},
		"links by way of each other":      {link("l", "m/.."), link("n", "o"), link("o", "n")},
		"links out":                       {link("l", "/"), link("d/l", "../.."), link("m", ".git/config"), link("n", "d/../.git")},
		"a link that bends the user's":    {link("d", ".")},
		"an included setting":             {file("shared.cfg", "[core]\nfsmonitor=x")},
		"a bare repository":               {file("b/HEAD", "ref: refs/heads/x"), file("b/config", ""), file("b/objects/x", ""), file("b/refs/x", "")},
		"one with a link for its HEAD":    {link("b/HEAD", "refs/heads/x"), file("b/config", "")},
		"the user's bare repository":      {file("fixture/config", ""), file("fixture/hooks/x", "")},
		"a repository at the top":         {file("HEAD", strings.Repeat("A", 40))},
		"a device":                        {device},
		"a path twice":                    {file("x", ""), file("x", "")},
		"a base that is not as it claims": {{tree.Record{Kind: tree.KindBase, Path: "a", Mode: tree.Plain}, "one\n"}, file("a", "")},
		"too much":                        {file("x", strings.Repeat("x", 2<<20))},
		"too deep":                        {file(strings.Repeat("x/", 200)+"x", "")},
		"an object's name":                {{tree.Record{Kind: tree.KindObject, Path: "info/alternates"}, "/"}},
		"an extra":                        {{tree.Record{Kind: tree.KindExtra, Path: "x", Mode: tree.Plain}, ""}},
	}
	for _, name := range []string{"../x", "/x", "d/../../x", "d//x", "", ".", "x\x00", ".git/hooks/x", ".GIT/config", "d/.git", "d/.git./x", ".git /x", "GIT~1/x",
		".g\u200cit/x", ".git::$INDEX_ALLOCATION/x", `d\.git\x`, tree.StagePrefix + "x/1"} {
		cases["the path "+name] = []item{file(name, "")}
	}
	for name, items := range cases {
		a, err := c.Apply(t.Context(), says(stream(tree.State{}, items...), io.Discard), overwriteAll)
		if sh(t, dir, listing) != before || sh(t, outside, "ls -A") != "" {
			t.Fatalf("%s: %v, %v", name, a.Report, err)
		}
	}

	whole := stream(tree.State{}, was("a", "one\n"), file("a", "two\n"), link("d/l", "../a"))
	if _, err := c.Apply(t.Context(), says(whole[:len(whole)-1], io.Discard), overwriteAll); err == nil || sh(t, dir, listing) != before {
		t.Errorf("a stream that broke off: %v", err)
	}
	if _, err := c.Apply(t.Context(), says(whole, io.Discard), overwriteAll); err != nil || sh(t, dir, "cat d/l") != "two" {
		t.Errorf("control: an honest change: %v", err)
	}
}

func TestSyncTellsNothingOfAnIgnoredFile(t *testing.T) {
	dir := project(t, "")
	first := open(t, dir, "").Rules()
	told := func(firstRules, guess string) string {
		var got bytes.Buffer
		list := append(stream(tree.State{}, was(".env", guess)), stream(tree.State{})...)
		if _, err := open(t, dir, firstRules).Sync(t.Context(), says(list, &got), tree.Choices{}); err != nil {
			t.Fatal(err)
		}
		return got.String()
	}
	want := told(first, "wrong")
	if strings.Contains(want, ".env\x00") || strings.Contains(want, secret) || told(first, secret) != want {
		t.Errorf("the guest was told %q", want)
	}
	// As if the user had merged a branch of the guest's.
	sh(t, dir, ": >.gitignore")
	want = told(first, "wrong")
	if strings.Contains(want, secret) || !strings.Contains(told("", "wrong"), secret) {
		t.Error("the first rules made no difference")
	}
	if sh(t, dir, "rm .env"); told(first, "wrong") != want {
		t.Error("the guest can tell whether the file exists")
	}
}

func TestHostileCommitsNeverReachTheRepository(t *testing.T) {
	dir := project(t, "")
	c, before := open(t, dir, ""), sh(t, dir, listing)
	guest := t.TempDir()
	sh(t, guest, "git clone -q "+dir+" . && git repack -qad")
	apply := func(script string) Branch {
		tip := sh(t, guest, `rm -rf .git/objects/??; blob() { printf "$1" | git hash-object -w --stdin; }
			tree() { printf "$@" | git mktree --missing; }; commit() { git commit-tree -p HEAD -m x "$@"; }; `+script)
		var items []item
		for name := range strings.FieldsSeq(sh(t, guest, "cd .git/objects; find . -path './??/*' -printf '%P\n'")) {
			content, _ := os.ReadFile(guest + "/.git/objects/" + name)
			items = append(items, item{tree.Record{Kind: tree.KindObject, Path: name}, string(content)})
		}
		a, err := c.Apply(t.Context(), says(stream(tree.State{Branches: []tree.Tip{{Branch: "../../config", Commit: tip}}}, items...), io.Discard), overwriteAll)
		if err != nil {
			t.Fatal(err)
		}
		return a.Branches[0]
	}
	for name, script := range map[string]string{
		".git":             `commit $(tree '100644 blob %s\t.GiT\n' $(blob x))`,
		"a link out":       `commit $(tree '120000 blob %s\tl\n' $(blob ../x))`,
		"one since undone": `git commit-tree -m x -p $(commit $(tree '120000 blob %s\tl\n' $(blob /x))) HEAD^{tree}`,
		"an ignored file":  `commit $(tree '100644 blob %s\t.env\n' $(blob x))`,
		"a bare one":       `commit $(tree '040000 tree %s\tb\n' $(tree '100644 blob %s\tHEAD\n' $(blob 'ref: refs/heads/x')))`,
		"a missing object": `commit $(tree '100644 blob %040d\tx\n' 1)`,
		"a broken commit":  `printf 'tree %s\nauthor x\n\n' $(git rev-parse HEAD^{tree}) | git hash-object -w -t commit --literally --stdin`,
		"no commit":        `blob x`,
		"an option":        `echo --all`,
		"a false name": `path() { echo $1 | sed 's|..|.git/objects/&/|'; }; a=$(blob a)
			commit $(tree '120000 blob %s\tl\n' $(blob /x)); cp -f $(path $a) $(path $(blob /x))`,
	} {
		if b := apply(script); b.Problem == nil || sh(t, dir, listing) != before {
			t.Fatalf("%s: %+v", name, b)
		}
	}
	if b := apply(`commit $(tree '120000 blob %s\tl\n' $(blob a))`); b.Problem != nil || sh(t, dir, "git fsck --strict; git show weir/x:l") != "a" {
		t.Errorf("control: an honest commit: %+v", b)
	}
}

func TestPlainURL(t *testing.T) {
	for address, want := range map[string]string{
		"https://token@example.com/a.git":          "https://example.com/a.git",
		"https://me:p@ss@example.com:8443/a?key=1": "https://example.com:8443/a",
		"ssh://git:secret@example.com/a":           "ssh://git@example.com/a",
		"git@example.com:a/b.git":                  "git@example.com:a/b.git",
		"../other":                                 "../other",
		"https://me:12/34@example.com/a":           "",
		"https://me:a/b@example.com/a":             "",
		"me:secret@example.com:a":                  "",
		"ext::run --token x":                       "",
		"hg::https://me:secret@example.com":        "",
	} {
		if got, ok := plainURL(address); ok != (want != "") || ok && got != want {
			t.Errorf("%s: got %q, %v", address, got, ok)
		}
	}
}

func FuzzApply(f *testing.F) {
	f.Add(stream(tree.State{}, was("a", "one\n"), file("a", "two\n"), link("d/l", "../a"), was(".env", secret), gone(".env"), file("out/x", "")))
	f.Fuzz(func(t *testing.T, data []byte) {
		top := t.TempDir()
		sh(t, top, "mkdir in; cd in; echo .env >.gitignore; echo KEY=hunter2 >.env; echo one >a; ln -s .. out")
		_, _ = open(t, top+"/in", "").Apply(t.Context(), says(data, io.Discard), overwriteAll)
		if got := sh(t, top, "ls -A; cat in/.env; find . -iname .git -o -perm /6000"); got != "in\nKEY=hunter2" {
			t.Errorf("afterwards: %s", got)
		}
	})
}
