package coding

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net/http"
	"runtime"
	"slices"
	"testing"
	"testing/iotest"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"

	"github.com/weirproject/weir/pkg/internal/base/memory"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
)

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // the second empties the pools
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// packed compresses a text as a stream, whose size its header does not give.
func packed(open func(io.Writer) Writer, text []byte) []byte {
	var out bytes.Buffer
	w := open(&out)
	_, _ = w.Write(text)
	_, _ = w.Flush(), w.Close()
	return out.Bytes()
}

func zstdWith(window int) func(io.Writer) Writer {
	return func(w io.Writer) Writer {
		c, _ := zstd.NewWriter(w, zstd.WithWindowSize(window), zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedFastest))
		return c
	}
}

func brotliWith(bits int) func(io.Writer) Writer {
	return func(w io.Writer) Writer {
		return brotli.NewWriterOptions(w, brotli.WriterOptions{Quality: 2, LGWin: bits})
	}
}

func TestADecoderCountsWhatItKeeps(t *testing.T) {
	long, wide := slices.Concat(make([]byte, 9<<20), text), packed(zstdWith(MaxWindow), text)
	skippable := []byte("\x50\x2a\x4d\x18\x03\x00\x00\x00abc")
	for name, c := range map[string]struct {
		stack Stack
		data  []byte
		large bool
	}{
		"gzip":                 {Stack{Gzip}, Stack{Gzip}.Encode(long), false},
		"zlib":                 {Stack{Deflate}, Stack{Deflate}.Encode(long), false},
		"narrow zstd":          {Stack{Zstd}, packed(zstdWith(1<<17), long), false},
		"wide zstd":            {Stack{Zstd}, wide, true},
		"wide zstd, at last":   {Stack{Zstd}, slices.Concat(packed(zstdWith(1<<17), long), skippable, wide), true},
		"wide zstd, then less": {Stack{Zstd}, slices.Concat(wide, packed(zstdWith(1<<10), text)), true},
		"wide zstd, inside":    {Stack{Zstd, Gzip}, Stack{Gzip}.Encode(wide), true},
		"narrow brotli":        {Stack{Brotli}, packed(brotliWith(16), long), false},
		"wide brotli":          {Stack{Brotli}, packed(brotliWith(24), long), true},
	} {
		whole, _ := c.stack.Decode(c.data, 1<<30, memory.Uncounted)
		account, before := new(memory.Pool).NewAccount(), liveHeap()
		r := c.stack.NewReader(iotest.HalfReader(bytes.NewReader(c.data)), new(account.Lease()))
		if _, err := io.CopyN(io.Discard, r, int64(len(whole)-1)); err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		runtime.KeepAlive(whole)
		if kept, counted := liveHeap()-before, account.Held(); kept > counted+32<<10 || counted > kept+1<<20 {
			t.Errorf("%s keeps %d KiB, and counts %d", name, kept>>10, counted>>10)
		}
		runtime.KeepAlive(whole)
		if _ = r.Close(); account.Held() != 0 {
			t.Errorf("%s counts %d bytes after Close", name, account.Held())
		}

		small := (&memory.Pool{Limits: memory.Limits{Quota: 4 << 20}}).NewAccount()
		_, err := io.Copy(io.Discard, c.stack.NewReader(bytes.NewReader(c.data), new(small.Lease())))
		if (refusal.As(err) != nil) != c.large || err != nil && !c.large {
			t.Errorf("%s in 4 MiB: %v", name, err)
		}
	}
}

func TestNoCompressorTakesMoreThanWriterSize(t *testing.T) {
	noise := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	for name, c := range byName {
		before, w := liveHeap(), c.NewWriter(io.Discard)
		for piece := range slices.Chunk(slices.Concat(noise, text), bufferSize) {
			_, _ = w.Write(piece)
		}
		if kept := liveHeap() - before; kept > WriterSize {
			t.Errorf("%s keeps %d KiB", name, kept>>10)
		}
		_ = w.Close()
	}
}

func TestLargeWindowsAreNotAskedForWhenMemoryIsShort(t *testing.T) {
	h := http.Header{"Accept-Encoding": {"gzip, deflate, br, zstd, *"}}
	if LimitAccepted(h, true); h.Get("Accept-Encoding") != "gzip, deflate, identity" {
		t.Error(h)
	}
}
