package git

import (
	"bytes"
	"compress/gzip"
	"io"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/weirproject/weir/pkg/internal/base/memory"
	"github.com/weirproject/weir/pkg/internal/wire/coding"
	"github.com/weirproject/weir/pkg/internal/wire/request"
)

var one, zero = strings.Repeat("a", 40), strings.Repeat("0", 40)

func packets(lines ...string) string {
	var b []byte
	for _, line := range lines {
		b = AppendPacket(b, line)
	}
	return string(b) + "0000"
}

func zipped(s string) string {
	var b bytes.Buffer
	z := gzip.NewWriter(&b)
	_, _ = z.Write([]byte(s))
	_ = z.Close()
	return b.String()
}

func TestDescribeHTTP(t *testing.T) {
	const push = "POST /o/r.git/git-receive-pack"
	move := one + " " + one + " "
	two := packets("shallow "+one, zero+" "+one+" refs/heads/a\x00 report-status", one+" "+zero+" refs/tags/b\n") + "PACK"
	both := &Facts{Repo: "o/r", Operation: Push, Refs: []string{"refs/heads/a", "refs/tags/b"}, Deletes: []string{"refs/tags/b"}}
	unknown := &Facts{Repo: "o/r", Operation: Push, Unreadable: true}
	signed := func(more ...string) string {
		lines := []string{"push-cert\x00 atomic", "certificate version 0.1\n", "\n", move + "refs/heads/a\n", "-----BEGIN PGP SIGNATURE-----\n"}
		return packets(append(append(lines, more...), "push-cert-end\n")...)
	}
	for _, c := range []struct {
		request, encoding, body string
		want                    *Facts
	}{
		{"GET /o/r", "", "", nil},
		{"GET /O/R.git/info/refs?service=git-upload-pack", "", "", &Facts{Repo: "o/r", Operation: Fetch}},
		{"GET /o/r/info/refs?service=git-upload-pack&service=git-receive-pack", "", "", &Facts{Repo: "o/r", Operation: Push, Pending: true}},
		{"POST /o/r/.git/git-upload-pack", "", "", &Facts{Repo: "o/r", Operation: Fetch}},
		{push, "", two, both},
		{push, "gzip", zipped(two), both},
		{"POST /o/x/../r//git%2Dreceive-pack/", "", two, both},
		{push, "", "0000", &Facts{Repo: "o/r", Operation: Push}},
		{push, "", signed(), &Facts{Repo: "o/r", Operation: Push, Refs: []string{"refs/heads/a"}}},
		{push, "", signed(move+"refs/heads/main\n", "-----BEGIN PGP SIGNATURE-----\n"), unknown},
		{push, "zstd", string(coding.Stack{coding.Zstd}.Encode([]byte(two))), both},
		{push, "br", string(coding.Stack{coding.Brotli}.Encode([]byte(two))), unknown},
		{push, "br", two, unknown},
		{push, "gzip", zipped(two[:60]) + zipped(two[60:]), unknown},
		{push, "", two[:70], unknown},
		{push, "", "0001", unknown},
		{push, "", packets(move + "refs/heads/agent/../main"), unknown},
		{push, "", packets(move + "refs/heads/agent/x\n" + move + "refs/heads/main"), unknown},
		{push, "", strings.Repeat(strings.TrimSuffix(packets(move+"refs/heads/a"), "0000"), 50000) + "0000", unknown},
	} {
		method, target, _ := strings.Cut(c.request, " ")
		r := &request.Request{Method: method, Header: http.Header{}, Body: request.Stream(iotest.HalfReader(strings.NewReader(c.body)), -1)}
		r.Path, r.Query, _ = strings.Cut(target, "?")
		if c.encoding != "" {
			r.Header.Set("Content-Encoding", c.encoding)
		}
		if got := DescribeHTTP(r); !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s %.80q: got %+v, want %+v", c.request, c.body, got, c.want)
		}
		if rest, _ := io.ReadAll(r.Body.Reader()); string(rest) != c.body {
			t.Errorf("%s: the body changed", c.request)
		}
	}
}

type quota struct{ left int }

func (r *quota) Reserve(n int) error {
	if r.left -= n; r.left < 0 {
		return io.ErrShortBuffer
	}
	return nil
}
func (*quota) Lease() *memory.Lease { return memory.Uncounted }
func (*quota) Acquire() error       { return nil }
func (*quota) Release()             {}

func TestCompressedCommandsCountForWhatTheyExpandTo(t *testing.T) {
	commands := packets(slices.Repeat([]string{one + " " + one + " refs/heads/a"}, 10_000)...)
	for left, fits := range map[int]bool{2 * len(commands): true, len(commands) / 2: false} {
		r := &request.Request{
			Method: http.MethodPost, Path: "/o/r/git-receive-pack", Header: http.Header{"Content-Encoding": {"gzip"}},
			Body: request.Stream(strings.NewReader(zipped(commands)), -1),
		}
		r.Body.SetQuota(&quota{left})
		if facts := DescribeHTTP(r); facts.Unreadable == fits || (r.Body.Err() == nil) != fits {
			t.Errorf("with room for %d bytes: unreadable is %v, and the error %v", left, facts.Unreadable, r.Body.Err())
		}
	}
}

func FuzzReadCommands(f *testing.F) {
	f.Add(packets(zero+" "+one+" refs/heads/a\x00 atomic") + "PACK")
	f.Add(packets("push-cert\x00", "\n\n", "-----BEGIN PGP SIGNATURE-----\n", "push-cert-end\n"))
	f.Fuzz(func(t *testing.T, body string) {
		r := strings.NewReader(body)
		if c, err := new(Facts).ReadCommands(r, memory.Uncounted); err == nil && string(c.Raw) != body[:len(body)-r.Len()] {
			t.Fatalf("kept %q of %q", c.Raw, body)
		}
	})
}
