package lookup

import (
	"fmt"
	"strings"
	"testing"
)

func TestSearch(t *testing.T) {
	things := [][2]string{{"sb-abc111", "web"}, {"sb-abc222", ""}, {"sb-db0000", "abc1"}, {"sb-777777", "old"}, {"sb-888888", "old"}}
	for text, want := range map[string]string{
		"sb-abc111": "sb-abc111", "web": "sb-abc111", "sb-abc2": "sb-abc222", "abc2": "sb-abc222", "sb-d": "sb-db0000",
		"abc1": "sb-db0000", "old": "sb-888888", "db": "", "we": "", "": "", "sb-abc1111": "",
		"abc": `"abc" is ambiguous: it could be the sandbox sb-abc111 (web), sb-abc222`,
	} {
		s := Search{Kind: "sandbox", Text: text}
		for _, thing := range things {
			s.Add(thing[0], thing[1])
		}
		got, err := s.ID()
		if err != nil {
			got = err.Error()
		}
		if got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}

func TestTheKindAloneNamesNothing(t *testing.T) {
	s := Search{Text: "sb-"}
	s.Add("sb-000000", "")
	if id, err := s.ID(); err == nil {
		t.Error("it found", id)
	}
	for i := range 1000 {
		s.Add(fmt.Sprintf("sb-%06d", i), "")
	}
	if _, err := s.ID(); strings.Count(err.Error(), "sb-0") != maxListed || !strings.HasSuffix(err.Error(), "and more") {
		t.Error(err)
	}
}

func TestCheckName(t *testing.T) {
	for name, ok := range map[string]bool{
		"": true, "web": true, "A.b_c-1": true, "ws-server": true,
		"sb-1f": false, "ws-": false, "a:b": false, "a/b": false, "-a": false, "a\n": false, strings.Repeat("a", 64): false,
	} {
		if err := CheckName(name); (err == nil) != ok {
			t.Errorf("%q: %v", name, err)
		}
	}
}
