package redis

import (
	"bufio"
	"bytes"
	"fmt"
	"reflect"
	"testing"

	"github.com/weirproject/weir/pkg/internal/base/memory"
)

func TestDescribe(t *testing.T) {
	for text, want := range map[string]string{
		`get "a b"`: "GET [a b] read", "MSET a 1 b 2": "MSET [a b]", "BLPOP a b 0": "BLPOP [a b]", "ZUNIONSTORE d 2 a b WEIGHTS 1 2": "ZUNIONSTORE [d a b]",
		"XREAD COUNT 1 STREAMS a b 0 0": "XREAD [a b] read", "XREADGROUP GROUP streams c STREAMS a >": "XREADGROUP [a]", "BITOP AND d a": "BITOP [d a]",
		"object encoding a": "OBJECT ENCODING [a] read", "SORT_RO a GET secret:*": "SORT_RO [a] read opaque", "LMPOP 9 a": "LMPOP [] opaque",
		"config get x": "CONFIG GET [] read opaque restricted", "EVAL x 1 a": "EVAL [] opaque restricted", "ſet a b": "?ET [] opaque restricted",
		"'object|encoding' a": "OBJECT?ENCODING [] opaque restricted",
	} {
		words, _ := Parse(text)
		c := Describe(words)
		got := fmt.Sprint(c.Name, " ", c.Keys) + map[bool]string{true: " read"}[c.ReadOnly] + map[bool]string{true: " opaque"}[c.Opaque] + map[Class]string{Restricted: " restricted"}[c.Class]
		if got != want {
			t.Errorf("%s: %s", text, got)
		}
	}
}

func FuzzACommandIsSentAsItWasRead(f *testing.F) {
	for _, seed := range []string{"*2\r\n$3\r\nGET\r\n$1\r\na\r\n", "SET 'a b' \"\\x00\"\r\n", "*1\r\n$99999999999\r\n", "*-1\r\n", "XREAD STREAMS\n", "BLMPOP 0 1\n"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		words, err := Read(bufio.NewReader(bytes.NewReader(text)), memory.Uncounted)
		if err != nil || words == nil {
			return
		}
		again, err := Read(bufio.NewReader(bytes.NewReader(Encode(words))), memory.Uncounted)
		if err != nil || !reflect.DeepEqual(Describe(words), Describe(again)) || !bytes.Equal(Encode(again), Encode(words)) {
			t.Errorf("%q became %q, %v", words, again, err)
		}
	})
}
