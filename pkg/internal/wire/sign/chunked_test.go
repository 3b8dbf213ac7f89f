package sign

import (
	"bytes"
	"errors"
	"io"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/weirproject/weir/pkg/internal/wire/request"
)

// The two worked examples of chunked uploads in S3's API reference.
var (
	exampleKey = AWSKey{ID: "AKIAIOSFODNN7EXAMPLE", Secret: "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY"}

	exampleHead = "PUT /examplebucket/chunkObject.txt HTTP/1.1\nHost:s3.amazonaws.com\nX-Amz-Date:20130524T000000Z\n" +
		"X-Amz-Storage-Class:REDUCED_REDUNDANCY\nContent-Encoding:aws-chunked\nX-Amz-Decoded-Content-Length:66560\n" +
		"Authorization:AWS4-HMAC-SHA256 Credential=AKIAIOSFODNN7EXAMPLE/20130524/us-east-1/s3/aws4_request,"

	exampleChunks = exampleHead + "SignedHeaders=content-encoding;content-length;host;x-amz-content-sha256;x-amz-date;" +
		"x-amz-decoded-content-length;x-amz-storage-class,Signature=4f232c4386841ef735655705268965c44a0e4690baa4adea153f7db9fa80a0a9\n" +
		"Content-Length:66824\nX-Amz-Content-Sha256:STREAMING-AWS4-HMAC-SHA256-PAYLOAD\n\n" +
		"10000;chunk-signature=ad80c730a21e5b8d04586a2213dd63b9a0e99e0e2307b0ade35a65485a288648\r\n" + strings.Repeat("a", 65536) + "\r\n" +
		"400;chunk-signature=0055627c9e194cb4542bae2aa5492e3c1575bbb81b612b7d234b86a503ef5497\r\n" + strings.Repeat("a", 1024) + "\r\n" +
		"0;chunk-signature=b6c6ea8a5354eaf15b3cb7646744f4275b71ea724fed81ceb9323e279d449df9\r\n\r\n"

	exampleTrailer = exampleHead + "SignedHeaders=content-encoding;host;x-amz-content-sha256;x-amz-date;x-amz-decoded-content-length;" +
		"x-amz-storage-class;x-amz-trailer,Signature=106e2a8a18243abcf37539882f36619c00e2dfc72633413f02d3b74544bfeb8e\n" +
		"X-Amz-Trailer:x-amz-checksum-crc32c\nX-Amz-Content-Sha256:STREAMING-AWS4-HMAC-SHA256-PAYLOAD-TRAILER\n\n" +
		"10000;chunk-signature=b474d8862b1487a5145d686f57f013e54db672cee1c953b3010fb58501ef5aa2\r\n" + strings.Repeat("a", 65536) + "\r\n" +
		"400;chunk-signature=1c1344b170168f8e65b41376b44b20fe354e373826ccbbe2c1d40a8cae51e5c7\r\n" + strings.Repeat("a", 1024) + "\r\n" +
		"0;chunk-signature=2ca2aba2005185cf7159c6277faf83795951dd77a3a99e6e65d5c9f85863f992\r\n" +
		"x-amz-checksum-crc32c:sOO8/Q==\r\nx-amz-trailer-signature:d81f82fc3505edab99d459891051a732e8730629a2e4a59689829ca17fe2e435\r\n\r\n"
)

// reframe verifies a chunked request, and frames it again under the same key.
func reframe(t *testing.T, text string) (framed string, err error) {
	t.Helper()
	r := parseRequest(text)
	a, payload, err := verifyAWS(r, exampleKey)
	if err != nil {
		t.Fatal(err)
	}
	in, _ := a.Verify(r, exampleKey, payload)
	out := *in
	chunks, err := NewChunks(r, payload, in)
	if err != nil {
		return "", err
	}
	body, err := io.ReadAll(chunks.Frame(iotest.HalfReader(chunks), &out))
	if err == nil && int64(len(body)) != chunks.FramedLen() {
		t.Errorf("%d bytes, not the %d announced", len(body), chunks.FramedLen())
	}
	return string(body), err
}

func TestChunksOfTheS3Reference(t *testing.T) {
	for _, example := range []string{exampleChunks, exampleTrailer} {
		_, want, _ := strings.Cut(example, "\n\n")
		if got, err := reframe(t, example); err != nil || got != want {
			t.Errorf("%v: it ends %q", err, got[max(0, len(got)-300):])
		}
	}
}

func TestABadChunkLeavesTheBodyUnfinished(t *testing.T) {
	for _, c := range []struct {
		old, new string
		want     error
	}{
		{"a\r\n0;", "b\r\n0;", ErrMismatch},
		{"=2ca2", "=3ca2", ErrMismatch},
		{"sOO8/Q==", "tOO8/Q==", ErrMismatch},
		{"x-amz-trailer-signature:d8", "x-amz-trailer-signature:00", ErrMismatch},
		{"sOO8/Q==", "a secret, past inspection", ErrFraming},
		{"x-amz-checksum-crc32c:s", "x-other:1\r\nx-amz-checksum-crc32c:s", ErrFraming},
		{"400;chunk-signature", "400;other", ErrFraming},
		{"400;", "401;", ErrFraming},
		{"400;", "1000001;", ErrChunkTooLarge},
		{"400;", strings.Repeat("0", 5000) + ";", ErrFraming},
		{exampleTrailer[len(exampleTrailer)-400:], "", ErrFraming},
	} {
		got, err := reframe(t, strings.Replace(exampleTrailer, c.old, c.new, 1))
		if !errors.Is(err, c.want) || strings.Contains(got, "\r\n0;") {
			t.Errorf("with %.40q: %v, after %d bytes", c.new, err, len(got))
		}
	}
}

// FuzzChunks reads an unsigned body, and takes what it accepts through every signed form.
func FuzzChunks(f *testing.F) {
	f.Add([]byte("5\r\nhello\r\n0\r\nx-amz-checksum-crc32:NhCmhg==\r\n\r\n"))
	f.Add([]byte("1\r\na\r\n2\r\nbc\r\n0\r\nX-Amz-Checksum-Crc32: NhCmhg==\n\r\n"))
	f.Add([]byte("0;chunk-signature=00\r\n\r\n"))
	f.Fuzz(func(t *testing.T, body []byte) {
		open := func(body []byte, mode string, a *AWS) (*Chunks, *Chain) {
			r := parseRequest("PUT / HTTP/1.1\nX-Amz-Trailer:x-amz-checksum-crc32")
			r.Body = request.Stream(bytes.NewReader(body), -1)
			chain, _ := a.chain(exampleKey)
			twin := *chain
			c, err := NewChunks(r, mode, chain)
			if err != nil {
				t.Fatal(err)
			}
			return c, &twin
		}
		for _, algorithm := range []string{sigV4, sigV4a} {
			a, mode := &AWS{algorithm: algorithm, Regions: []string{"r"}, Time: time.Unix(0, 0)}, "STREAMING-"+algorithm+"-PAYLOAD-TRAILER"
			signed, chain := open(body, mode, a)
			if _, err := io.ReadAll(signed); err == nil {
				t.Fatal("it passes for signed")
			}
			unsigned, _ := open(body, unsignedTrailer, a)
			payload, err := io.ReadAll(unsigned)
			if err != nil {
				return
			}
			signed.checksum, signed.format.length = unsigned.checksum, int64(len(payload))
			framed, _ := io.ReadAll(signed.Frame(bytes.NewReader(payload), chain))
			again, _ := open(framed, mode, a)
			if got, err := io.ReadAll(again); err != nil || !bytes.Equal(got, payload) || signed.FramedLen() != int64(len(framed)) {
				t.Fatalf("%s, announced as %d bytes: %v", strconv.Quote(string(framed)), signed.FramedLen(), err)
			}
		}
	})
}
