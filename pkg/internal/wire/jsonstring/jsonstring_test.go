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

// FuzzValid compares with encoding/json. The padding takes a document past the length that goes straight there.
func FuzzValid(f *testing.F) {
	for _, doc := range []string{
		`{"a\"":["\ud83d\n\u00E9\/", {"":"\\\\"}, 1]}`, `"\u12"`, `"\u123g"`, `"\x"`, "\"a\nb\"", "\"\xff\x7f\"", `"a\"`, `"a""b"`, `\"a"`, `["a",]`, `{"a" "b"}`, `"\\\"`, `1"`, `"`, ``,
	} {
		f.Add([]byte(doc))
	}
	f.Fuzz(func(t *testing.T, doc []byte) {
		for _, padded := range [][]byte{append(bytes.Repeat([]byte(" "), 512), doc...), append(slices.Clone(doc), bytes.Repeat([]byte(" "), 512)...)} {
			if got := Valid(padded); got != json.Valid(padded) {
				t.Fatalf("%q is valid: %v", doc, got)
			}
		}
	})
}
