package coding

import (
	"bytes"
	"compress/flate"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/weirproject/weir/pkg/internal/base/memory"
)

var text = []byte(strings.Repeat("Some ordinary words, and then a few more. ", 5000))

func TestEveryStackDecodesWhatItEncodes(t *testing.T) {
	for _, header := range []string{"", "identity", "gzip", "X-Gzip", "deflate", "zstd", "br", "gzip, br,zstd"} {
		stack, err := Parse(header)
		if err != nil {
			t.Fatal(err)
		}
		packed := stack.Encode(text)
		if got, err := stack.Decode(packed, len(text), memory.Uncounted); err != nil || !bytes.Equal(got, text) {
			t.Errorf("%q whole: %d bytes, %v", header, len(got), err)
		}
		r := stack.NewReader(iotest.OneByteReader(bytes.NewReader(packed)), memory.Uncounted)
		if got, err := io.ReadAll(r); err != nil || !bytes.Equal(got, text) || r.Close() != nil {
			t.Errorf("%q streamed: %d bytes, %v", header, len(got), err)
		}
		if len(stack) == 0 {
			continue
		}
		if _, err := stack.Decode(packed, len(text)-1, memory.Uncounted); !errors.Is(err, ErrTooLarge) {
			t.Errorf("%q past its limit: %v", header, err)
		}
		if _, err := io.ReadAll(stack.NewReader(bytes.NewReader(packed[:len(packed)/2]), memory.Uncounted)); err == nil {
			t.Errorf("%q: half of it passed for the whole", header)
		}
	}
	for header, want := range map[string]error{"lzma": ErrUnknown, "gzip,gzip,gzip,gzip,gzip": ErrLayers} {
		if _, err := Parse(header); !errors.Is(err, want) {
			t.Errorf("%q: %v", header, err)
		}
	}
}

func TestStrictRefusesWhatHasTwoReadings(t *testing.T) {
	var bare bytes.Buffer
	w, _ := flate.NewWriter(&bare, flate.BestSpeed)
	_, _ = w.Write(text)
	_ = w.Close()
	gzipped := Stack{Gzip}.Encode(text)
	for name, c := range map[string]struct {
		coding *Coding
		data   []byte
		want   error
	}{
		"gzip":         {Gzip, gzipped, nil},
		"zlib":         {Deflate, Stack{Deflate}.Encode(text), nil},
		"zstd":         {Zstd, Stack{Zstd}.Encode(text), nil},
		"two members":  {Gzip, bytes.Repeat(gzipped, 2), ErrAmbiguous},
		"bare deflate": {Deflate, bare.Bytes(), ErrAmbiguous},
		"brotli":       {Brotli, Stack{Brotli}.Encode(text), ErrAmbiguous},
	} {
		stack := Stack{c.coding}
		if _, err := stack.Strict().Decode(c.data, 1<<20, memory.Uncounted); !errors.Is(err, c.want) {
			t.Errorf("%s, strictly: %v", name, err)
		}
		if _, err := stack.Decode(c.data, 1<<20, memory.Uncounted); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestAReaderGivesEachFlushedPieceAtOnce(t *testing.T) {
	for name, c := range byName {
		var wire bytes.Buffer
		w := c.NewWriter(&wire)
		_, _ = w.Write([]byte("data: one\n\n"))
		_ = w.Flush()
		r := Stack{c}.NewReader(io.MultiReader(&wire, iotest.ErrReader(errors.New("waited for more"))), memory.Uncounted)
		got := make([]byte, 100)
		if n, err := r.Read(got); string(got[:n]) != "data: one\n\n" || err != nil {
			t.Errorf("%s: %q, %v", name, got[:n], err)
		}
		_ = r.Close()
		if _, err := r.Read(got); err == nil {
			t.Errorf("%s: it can be read after Close", name)
		}
	}
}

func TestLimitAccepted(t *testing.T) {
	for offer, want := range map[string]string{"gzip, br;q=0.5": "gzip, br;q=0.5", "dcb, gzip, compress": "gzip, identity", "lzma": "identity"} {
		h := http.Header{"Accept-Encoding": {offer}}
		if LimitAccepted(h, false); h.Get("Accept-Encoding") != want {
			t.Errorf("%s became %s", offer, strconv.Quote(h.Get("Accept-Encoding")))
		}
	}
}
