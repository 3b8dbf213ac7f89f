package scan

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"io"
	"net/http"
	"slices"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/memory"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/wire/coding"
)

func wideZstd() []byte {
	var out bytes.Buffer
	w, _ := zstd.NewWriter(&out, zstd.WithWindowSize(maxWindow))
	_, _ = w.Write(make([]byte, 1<<20))
	_ = w.Close()
	return out.Bytes()
}

// needsMemory runs work with a quota of 2 MiB, in which it must be refused, and with a large one.
func needsMemory(t *testing.T, name string, work func(*memory.Lease) error) {
	t.Helper()
	for quota, refused := range map[int64]bool{2 << 20: true, 64 << 20: false} {
		err := work(new((&memory.Pool{Limits: memory.Limits{Quota: quota}}).NewAccount().Lease()))
		if why := refusal.As(err); refused && (why == nil || why.Reason != api.ReasonLimit) || !refused && err != nil {
			t.Errorf("%s with %d MiB: %v", name, quota>>20, err)
		}
	}
}

func TestAnUploadWithoutMemoryStopsEvenIfUnscannableOnesPass(t *testing.T) {
	var xzData bytes.Buffer
	w, _ := xz.NewWriter(&xzData)
	_, _ = w.Write([]byte("a few words"))
	_ = w.Close()
	noOutput := slices.Concat([]byte("\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\xff"), bytes.Repeat([]byte("\x00\x00\x00\xff\xff"), 600_000))
	for name, c := range map[string]struct {
		body    []byte
		headers []string
	}{
		"declared zstd":   {wideZstd(), []string{"Content-Encoding", "zstd"}},
		"a zstd file":     {wideZstd(), nil},
		"zstd in gzip":    {coding.Stack{coding.Gzip}.Encode(wideZstd()), nil},
		"zstd in base64":  {[]byte(`{"file": "` + base64.StdEncoding.EncodeToString(wideZstd()) + `"}`), nil},
		"xz":              {xzData.Bytes(), nil},
		"uncleared input": {noOutput, nil},
	} {
		h := http.Header{}
		if c.headers != nil {
			h.Set(c.headers[0], c.headers[1])
		}
		needsMemory(t, name, func(lease *memory.Lease) error {
			_, err := io.Copy(io.Discard, shipped.Guard(bytes.NewReader(c.body), h, Watch{Memory: lease, Found: func(Finding) error { return nil }}))
			return err
		})
	}
}

func TestAReplyCountsWhatItKeeps(t *testing.T) {
	scrubber := NewScrubber([]Pair{{Name: "key", Secret: []byte("plum orchard at dusk"), StandIn: []byte("placeholder")}})
	message := coding.Stack{coding.Gzip}.Encode(make([]byte, 4<<20))
	for name, c := range map[string]struct {
		body   []byte
		header http.Header
	}{
		"gathered": {wideZstd(), http.Header{"Content-Encoding": {"zstd"}}},
		"streamed": {wideZstd(), http.Header{"Content-Encoding": {"zstd"}, "Content-Type": {"text/event-stream"}}},
		"gRPC": {append(binary.BigEndian.AppendUint32([]byte{1}, uint32(len(message))), message...),
			http.Header{"Content-Type": {"application/grpc"}, "Grpc-Encoding": {"gzip"}}},
	} {
		needsMemory(t, name, func(lease *memory.Lease) error {
			r := &http.Response{Header: c.header.Clone(), ContentLength: int64(len(c.body)), Body: io.NopCloser(bytes.NewReader(c.body))}
			err := scrubber.Reply(r, nil, lease)
			if err == nil {
				_, err = io.Copy(io.Discard, r.Body)
			}
			return err
		})
	}
}
