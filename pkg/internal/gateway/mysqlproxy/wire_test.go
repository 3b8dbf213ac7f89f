package mysqlproxy

import (
	"bytes"
	"testing"
	"unicode/utf8"

	"github.com/weirproject/weir/pkg/internal/base/memory"
)

func FuzzPackets(f *testing.F) {
	f.Add([]byte("\x05\x00\x00\x00\x00\x08\x00\xfd\x00"))
	f.Add([]byte("\xff\xff\xff\x00"))
	f.Fuzz(func(t *testing.T, wire []byte) {
		payload, err := newPeer(bytes.NewBuffer(bytes.Clone(wire))).read(memory.Uncounted)
		if err != nil {
			return
		}
		var again bytes.Buffer
		if _ = newPeer(&again).send(payload); !bytes.HasPrefix(wire, again.Bytes()) {
			t.Errorf("%q became %q", wire, again.Bytes())
		}
		c := cursor(payload)
		if nulls, types := c.take(1), c.take(4); !utf8.ValidString(new(prepared).show(nulls, types, c)) {
			t.Errorf("%q is not shown as text", payload)
		}
	})
}
