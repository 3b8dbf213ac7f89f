package jsonstring

import (
	"bytes"
	"encoding/json"
	"slices"
	"testing"
	"unicode/utf8"
)

func TestPaths(t *testing.T) {
	doc := []byte(`{"a":[{"b":"1","c":{"d":"2"}},"3"],"e" : "4\\"}`)
	var got []string
	for s := range All(doc) {
		if !s.Key {
			got = append(got, string(s.Path)+"="+string(doc[s.From:s.To]))
		}
	}
	if want := []string{"a.b=1", "a.c.d=2", "a=3", `e=4\\`}; !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

// FuzzAll compares the strings with those that encoding/json reads.
func FuzzAll(f *testing.F) {
	f.Add([]byte(`{"a\"":["\ud83d\ude00\ud83d\n\u00e9\/", {"":"\\\\"}, 1]}`))
	f.Add([]byte(`"a":}"\"`))
	f.Fuzz(func(t *testing.T, doc []byte) {
		if !json.Valid(doc) || !utf8.Valid(doc) {
			for s := range All(doc) {
				if doc[s.To] != '"' {
					t.Fatalf("a string ends at %d", s.To)
				}
			}
			return
		}
		var got, want []string
		for s := range All(doc) {
			got = append(got, string(Unescape(nil, doc[s.From:s.To])))
		}
		decoder := json.NewDecoder(bytes.NewReader(doc))
		decoder.UseNumber()
		for token, err := decoder.Token(); err == nil; token, err = decoder.Token() {
			if text, ok := token.(string); ok {
				want = append(want, text)
			}
		}
		if !slices.Equal(got, want) {
			t.Fatalf("got %q, want %q", got, want)
		}
	})
}
