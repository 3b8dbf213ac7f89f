package broker

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"hash"
	"io"
	"os"
	"strconv"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/wire/request"
)

const (
	// MaxSpool is the largest body that is kept on disk so that it can be
	// hashed before its request is signed.
	MaxSpool = 256 << 20
	// maxSpooled is how much of such bodies a node keeps at once.
	maxSpooled = 2 << 30
)

// wholeBody returns a body that has to be in memory for some purpose.
func wholeBody(r *request.Request, purpose string) ([]byte, error) {
	if r.Body.Len() <= request.PeekLimit {
		if body, whole, err := r.Body.Peek(request.PeekLimit); err != nil {
			return nil, unreadable(err)
		} else if whole {
			return body, nil
		}
	}
	return nil, refusal.New(api.ReasonTooLarge, "the body is larger than %d MiB, and Weir needs all of it to %s", request.PeekLimit>>20, purpose)
}

// smallBody returns the body if it is one that is judged whole anyway.
func smallBody(r *request.Request) ([]byte, bool) {
	if n := r.Body.Len(); n > 0 && n <= request.WholeLimit {
		_, _, _ = r.Body.Peek(request.WholeLimit) // whoever reads on meets the error
	}
	return r.Body.Buffered()
}

func unreadable(err error) error {
	if refusal.As(err) != nil {
		return err
	}
	return refusal.New(api.ReasonProtocol, "the body could not be read: %v", err)
}

// setBody replaces a body that a swap has changed.
func setBody(r *request.Request, body []byte) {
	r.Body = request.Bytes(body)
	setLength(r)
}

func setLength(r *request.Request) {
	if r.Header["Content-Length"] != nil && r.Body.Len() >= 0 {
		r.Header.Set("Content-Length", strconv.FormatInt(r.Body.Len(), 10))
	}
}

func sha256Hex(b []byte) string {
	sum := sha256.Sum256(b)
	return hex.EncodeToString(sum[:])
}

var errSpoolFull = refusal.New(api.ReasonTooLarge,
	"the body has to be hashed before it is signed, and Weir keeps at most %d MiB of one, and %d GiB in all", MaxSpool>>20, maxSpooled>>30)

// WithTempFiles sets where the files for large bodies come from, in place of TempFile.
func WithTempFiles(open func() (*os.File, error)) Option {
	return func(b *Broker) { b.tempFile = open }
}

// TempFile returns an empty file that has no name. It is not in /tmp, which is often memory.
func TempFile() (*os.File, error) {
	file, err := os.CreateTemp(cmp.Or(os.Getenv("TMPDIR"), "/var/tmp"), "weir-spool-")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(file.Name()); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// spool reads r's body to its end, and returns its SHA-256.
func (u *Use) spool(r *request.Request) (string, error) {
	if body, whole, _ := r.Body.Peek(request.WholeLimit); whole {
		return sha256Hex(body), nil
	}
	file, err := u.wallet.broker.tempFile()
	if err != nil {
		return "", refusal.New(api.ReasonUpstream, "Weir cannot spool the body: %v", err)
	}
	s := &spool{file: file, broker: u.wallet.broker, hash: sha256.New()}
	u.cleanups = append(u.cleanups, func() {
		file.Close()
		s.broker.spooled.Add(-s.size)
	})
	if _, err := io.Copy(s, r.Body.Reader()); err != nil {
		return "", unreadable(err)
	}
	length := s.size
	if r.Body.Len() < 0 {
		length = -1
	}
	r.Body = r.Body.Through(io.NewSectionReader(file, 0, s.size), length)
	return hex.EncodeToString(s.hash.Sum(nil)), nil
}

type spool struct {
	file   *os.File
	broker *Broker
	hash   hash.Hash
	size   int64
}

func (s *spool) Write(p []byte) (int, error) {
	s.size += int64(len(p))
	if s.broker.spooled.Add(int64(len(p))) > maxSpooled || s.size > MaxSpool {
		return 0, errSpoolFull
	}
	s.hash.Write(p)
	n, err := s.file.Write(p)
	if err != nil {
		return n, refusal.New(api.ReasonTooLarge, "Weir has no room to spool the body: %v", err)
	}
	return n, nil
}

// checkDigest makes sure that r's body has the digest that its signature
// covers. One that is streamed loses its last byte if it does not, so that the
// service never has a whole request.
func checkDigest(r *request.Request, h hash.Hash, want []byte, mismatch error) error {
	if body, whole := smallBody(r); whole {
		if h.Write(body); !bytes.Equal(h.Sum(nil), want) {
			return mismatch
		}
		return nil
	}
	r.Body = r.Body.Through(&digester{source: r.Body.Reader(), hash: h, want: want, mismatch: mismatch, left: r.Body.Len()}, r.Body.Len())
	return nil
}

type digester struct {
	source   io.Reader
	hash     hash.Hash
	want     []byte
	mismatch error
	left     int64 // negative if the length is unknown
}

func (d *digester) Read(p []byte) (int, error) {
	n, err := d.source.Read(p)
	d.hash.Write(p[:n])
	if d.left -= int64(n); (d.left == 0 || errors.Is(err, io.EOF)) && !bytes.Equal(d.hash.Sum(nil), d.want) {
		return 0, d.mismatch
	}
	return n, err
}
