package main

import (
	"fmt"
	"os"
	"testing"
)

const (
	testPasswd = "root:x:0:0::/root:/bin/sh\nbroken\nnode:x:1000:1001::/home/node:/bin/sh\n"
	testGroup  = "node:x:1001:\naudio:x:29:a,node\n"
)

func TestParseAccount(t *testing.T) {
	for spec, want := range map[string]string{
		"":           "{65532 /tmp 65532 65532 []}",
		"node":       "{node /home/node 1000 1001 [29]}",
		"1000":       "{node /home/node 1000 1001 [29]}",
		"node:audio": "{node /home/node 1000 29 []}",
		"7:8":        "{7 /tmp 7 8 []}",
		"ghost":      `the image has no user "ghost"`,
		"node:ghost": `the image has no group "ghost"`,
		// To the kernel this id means "no change", which would leave the command root.
		"4294967295": `the image has no user "4294967295"`,
	} {
		a, err := parseAccount(spec, testPasswd, testGroup)
		if got := fmt.Sprint(a); err == nil && got != want || err != nil && err.Error() != want {
			t.Errorf("%q: %v, %v", spec, a, err)
		}
	}
}

func FuzzParseAccount(f *testing.F) {
	f.Add("node:audio", testPasswd, testGroup)
	f.Fuzz(func(t *testing.T, spec, passwd, group string) {
		if a, err := parseAccount(spec, passwd, group); err == nil && (a.UID|a.GID)>>31 != 0 {
			t.Errorf("%+v", a)
		}
	})
}

func TestAnImagesLinksStayInsideIt(t *testing.T) {
	root := t.TempDir()
	for name, target := range map[string]string{"absolute": "/etc", "up": "../../..", "loop": "loop"} {
		if err := os.Symlink(target, root+"/"+name); err != nil {
			t.Fatal(err)
		}
	}
	for target, want := range map[string]string{"/absolute/x": "/etc/x", "/up/absolute": "/etc", "/../a": "/a"} {
		if got, err := resolveIn(root, target); got != root+want {
			t.Errorf("%s is %s, %v", target, got, err)
		}
	}
	if _, err := resolveIn(root, "/loop"); err == nil {
		t.Error("a loop was resolved")
	}
}
