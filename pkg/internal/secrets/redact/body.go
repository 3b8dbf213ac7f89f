package redact

import (
	"crypto/md5"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"hash"
	"hash/crc32"
	"hash/crc64"
	"net/http"
	"strings"

	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/secrets/scan"
	"github.com/weirproject/weir/pkg/internal/wire/coding"
	"github.com/weirproject/weir/pkg/internal/wire/llm"
)

// MaxBody is the size of the largest body that is redacted, also once decoded.
const MaxBody = llm.MaxRequest

// Body is Text for a request's body, which keeps its content encoding. One that
// cannot be decoded is returned as it is.
func (r *Redactor) Body(body []byte, h http.Header) ([]byte, []scan.Finding, error) {
	lease := r.Table.Memory.Part()
	defer lease.Close()
	var text []byte
	codings, err := coding.Of(h)
	if err == nil {
		text, err = codings.Decode(body, MaxBody, &lease)
	}
	if err == nil {
		// The text is copied as it is unescaped and edited.
		err = lease.Take(2*len(text) + len(codings)*coding.WriterSize)
	}
	if refusal.As(err) != nil {
		return nil, nil, err
	} else if err != nil {
		return body, nil, nil //nolint:nilerr // the scan that follows refuses it
	}
	text, findings, err := r.Text(text, h.Get("Content-Type"))
	if err != nil || findings == nil {
		return body, nil, err
	}
	return codings.Encode(text), findings, nil
}

// checksums are the headers that hold a body's digest in base64.
var checksums = map[string]func() hash.Hash{
	"Content-Md5": md5.New, "X-Amz-Checksum-Sha1": sha1.New, "X-Amz-Checksum-Sha256": sha256.New,
	"X-Amz-Checksum-Crc32":     func() hash.Hash { return crc32.NewIEEE() },
	"X-Amz-Checksum-Crc32c":    func() hash.Hash { return crc32.New(crc32.MakeTable(crc32.Castagnoli)) },
	"X-Amz-Checksum-Crc64nvme": func() hash.Hash { return crc64.New(crc64.MakeTable(0x9a6c9329ac4bc9b5)) },
}

// Redigest brings the digests in a header up to date with a redacted body.
func Redigest(h http.Header, body []byte) {
	sum := func(algorithm func() hash.Hash) string {
		digest := algorithm()
		digest.Write(body)
		return base64.StdEncoding.EncodeToString(digest.Sum(nil))
	}
	for name, algorithm := range checksums {
		if h[name] != nil {
			h.Set(name, sum(algorithm))
		}
	}
	for name, frame := range map[string]string{"Content-Digest": ":", "Repr-Digest": ":", "Digest": ""} {
		switch old := strings.ToLower(h.Get(name)); {
		case strings.HasPrefix(old, "sha-512"):
			h.Set(name, "sha-512="+frame+sum(sha512.New)+frame)
		case old != "":
			h.Set(name, "sha-256="+frame+sum(sha256.New)+frame)
		}
	}
}
