package ignore

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestRandomRulesIgnoreWhatGitDoes(t *testing.T) {
	random, top := rand.New(rand.NewPCG(1, 2)), t.TempDir()
	pick := func(list ...string) string { return list[random.IntN(len(list))] }
	write := func(name, text string) {
		path := filepath.Join(top, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	// Each round has a folder of its own, so that git runs once.
	var files []string
	rules := map[string]string{}
	for round := range 150 {
		for _, dir := range []string{"", "/a"} {
			dir = fmt.Sprint("r", round, dir)
			for range 1 + random.IntN(3) {
				var segments []string
				for range 1 + random.IntN(3)*random.IntN(2) {
					segments = append(segments, pick("a", "b", "**", "***", "*", "*.c", "?", "x.?", "[a-b]", "[!a]", "[]x]*", "[[:upper:]]*",
						"*b*", `\#x`, "#x", `x\ `, "é", "??", "[a", "[^/]*", "X*c", "*.*", `\*`))
				}
				rules[dir] += pick("", "", "!") + pick("", "", "/") + strings.Join(segments, "/") + pick("", "", "", "/", " ", "\r") + "\n"
			}
			write(dir+"/"+FileName, rules[dir])
		}
		for range 10 {
			name := fmt.Sprint("r", round, "/", pick("", "a/", "b/", "a/a/", "a/b/", "b/a/b/"), pick("x.c", "X.c", "#x", "x ", "é", "c", "abc", "*", "[a"))
			files = append(files, name)
			write(name, "")
		}
	}
	git := exec.Command("sh", "-c", "git init -q && git ls-files -z --others --exclude-standard")
	git.Dir, git.Env = top, []string{"PATH=" + os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM=1"}
	out, err := git.Output()
	if err != nil {
		t.Fatal(err)
	}
	listed, tree, ignored := strings.Split(string(out), "\x00"), NewTree(Outer{}, func(dir string) string { return rules[dir] }), 0
	for _, name := range files {
		round, _, _ := strings.Cut(name, "/")
		want := !slices.Contains(listed, name)
		if want {
			ignored++
		}
		if tree.Ignores(name) != want {
			t.Errorf("%q: git says ignored=%v under %q and, in a, %q", name, want, rules[round], rules[round+"/a"])
		}
	}
	if ignored < len(files)/10 || ignored > len(files)*9/10 {
		t.Errorf("%d of %d files were ignored, which tests little", ignored, len(files))
	}
}

func TestRulesFromAboveASubfolder(t *testing.T) {
	outer := Outer{Prefix: "a/b/", Sources: []Source{{Text: "/a/b/one\n/two\n"}, {Dir: "a", Text: "b/three\n*.log\n"}}}
	tree := NewTree(outer, func(dir string) string { return map[string]string{"c": "!/kept.log"}[dir] })
	for name, want := range map[string]bool{"one": true, "two": false, "three/x": true, "x.log": true, "c/kept.log": false, "c/one": false} {
		if tree.Ignores(name) != want {
			t.Errorf("%s: want ignored=%v", name, want)
		}
	}
}

func TestNoPatternTakesExponentialTime(t *testing.T) {
	rules := (&Rules{}).With("", strings.Repeat("*a", 100)+"b\n"+strings.Repeat("**/a/", 50)+"b\n")
	if rules.Match(strings.Repeat("a/", 100)+strings.Repeat("a", 200), false) {
		t.Error("it matched")
	}
}
