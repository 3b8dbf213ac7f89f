package hclfile

import (
	"strings"
	"testing"
	"time"
	"unicode/utf16"
)

type sample struct {
	name, mode, host string
	size             int64
	wait             time.Duration
}

func decode(src string) (out sample, err error) {
	var s Source
	if file := s.Parse("f.hcl", []byte(src)); file != nil {
		for _, b := range file.Blocks("thing", "name") {
			b.Require("hosts")
			b.Conceal("pin")
			b.Int("pin", 0)
			out = sample{b.Name(), b.OneOf("mode", "", "deny", "flag"), b.Hosts("hosts").String(), b.Size("size", 0), b.Duration("wait", 0)}
		}
		file.Close()
	}
	return out, s.Err()
}

const clean = "thing \"é\" {\n  hosts = [\"A.example\"] # note\n  mode = \"Deny\"\n  size = \"1.5 KiB\"\n  wait = \"2d\"\n}\n"

func TestFilesAsPeopleSaveThem(t *testing.T) {
	var little, big []byte
	for _, u := range utf16.Encode([]rune("\ufeff" + clean)) {
		little, big = append(little, byte(u), byte(u>>8)), append(big, byte(u>>8), byte(u))
	}
	want := sample{"é", "deny", "a.example", 1536, 48 * time.Hour}
	for _, src := range []string{
		clean, "\ufeff" + clean, strings.ReplaceAll(clean, "\n", "\r\n"), strings.ReplaceAll(clean, "\n", "\r"),
		strings.TrimSpace(clean), strings.ReplaceAll(clean, "  ", "\t"), string(little), string(big),
	} {
		if got, err := decode(src); got != want || err != nil {
			t.Errorf("%q: got %v, %v", src, got, err)
		}
	}
}

func TestEveryProblemAtOnce(t *testing.T) {
	_, err := decode("thing \"a\" {\n  host = [\"a\"]\n  mode = \"denny\"\n  size = \"big\"\n  wait = 5\n}\nthing {}\nthng \"b\" {}\nthing \"c\" { hosts = [\"a\", \"b:1\"] }\n")
	for _, want := range []string{
		`f.hcl:1:1: error: thing "a" needs "hosts"`,
		"f.hcl:2:3: error: unknown attribute \"host\" in thing \"a\"; did you mean \"hosts\"?\n    2 |   host = [\"a\"]\n      |   ^^^^\n",
		`did you mean "deny"?`, `"big" is not a size`, `"5" is not a duration`, `thing "NAME" {`, `did you mean "thing"?`, "f.hcl:9:27",
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q in:\n%v", want, err)
		}
	}
}

func TestExcerptsHideSecretsAndControls(t *testing.T) {
	for _, line := range []string{`pin = "hunter2"`, `secret = "hunter2"`, `password = "hunter2`, `api_token = hunter2`, `proxy = "http://u:hunter2@p"`, "x = \"\x1b[2J\""} {
		_, err := decode("thing \"a\" {\n" + line + "\n}")
		if err == nil || strings.Contains(err.Error(), "hunter2") || strings.Contains(err.Error(), "\x1b") {
			t.Errorf("%s: %v", line, err)
		}
	}
}

func TestNestingIsBounded(t *testing.T) {
	for _, unit := range []string{"[", "(", "!", "-", `"${`, "a ? b : ", "{a="} {
		if _, err := decode("x = " + strings.Repeat(unit, 5000)); err == nil || !strings.Contains(err.Error(), "nested more than") {
			t.Errorf("%s: %.200v", unit, err)
		}
	}
	if _, err := decode("thing \"a\" {\nhosts = [" + strings.Repeat(`true ? "a" : "b", `, 5000) + "]\n}"); err != nil {
		t.Errorf("a long list is not deep: %.200v", err)
	}
}
