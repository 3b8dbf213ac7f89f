package hclfile

import (
	"strings"
	"testing"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
)

func TestAFileLoadsHoweverItWasSaved(t *testing.T) {
	const saved = "name = \"café 🙂\"\r\n# 🙂"
	for name, c := range map[string]struct {
		encoding.Encoding
		cuts []int
	}{
		"UTF-8":             {unicode.UTF8, nil},
		"UTF-8 with a mark": {unicode.UTF8BOM, nil},
		"UTF-16LE":          {unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), []int{1, 2, 3, 5}},
		"UTF-16BE":          {unicode.UTF16(unicode.BigEndian, unicode.UseBOM), []int{1, 2, 3, 5}},
	} {
		src, err := c.NewEncoder().Bytes([]byte(saved))
		if err != nil {
			t.Fatal(err)
		}
		var source Source
		if r := source.Parse("a.hcl", src); r == nil || r.String("name") != "café 🙂" {
			t.Errorf("%s: %v", name, source.Err())
		}
		for _, cut := range c.cuts {
			var source Source
			if source.Parse("a.hcl", src[:len(src)-cut]) != nil || !strings.Contains(source.Err().Error(), "a.hcl is truncated") {
				t.Errorf("%s without its last %d bytes: %v", name, cut, source.Err())
			}
		}
	}
	if _, err := CleanWhole("a.hcl", []byte("# \ufffd")); err != nil {
		t.Errorf("a replacement character that was saved as one: %v", err)
	}
}
