package scan

import (
	"encoding/binary"
	"io"
	"net/http"
	"slices"
	"strconv"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/memory"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/wire/coding"
)

// Reply scrubs a reply's headers, and replaces its body with a scrubbed one.
// Trailers are left to the caller. Its errors, and those of the body that are
// not the origin's, are refusals. What it keeps counts against the lease, which the
// caller closes after the body.
func (s *Scrubber) Reply(r *http.Response, hit func(name string), lease *memory.Lease) error {
	s.Header(r.Header, hit)
	if r.Body == nil || r.Body == http.NoBody || r.Header.Get("Content-Length") == "0" {
		return nil
	}
	list := slices.DeleteFunc(coding.Names(r.Header["Content-Encoding"]), func(name string) bool {
		// Object stores repeat what the uploader said, and some say these.
		return slices.Contains([]string{"aws-chunked", "utf-8", "utf8", "none", "binary", "base64"}, name)
	})
	if len(list) > 0 && s.idle() && !isEvents(r) {
		r.Body = whileIdle{r.Body, s}
		return nil
	}
	if len(list) > maxLayers || slices.ContainsFunc(list, func(name string) bool { return decoderFor(name) == nil }) {
		return refusal.New(api.ReasonUnscannable, "the reply has a content encoding that Weir cannot check for real secrets")
	}
	in := &inflow{r: r.Body, lease: lease}
	switch {
	case len(list) > 0 && !isPartial(r):
		return s.compressed(r, in, list, hit)
	case isFramed(r.Header):
		f := &framed{plain: plain{s: s, hit: hit}, read: messageDecoder(r.Header), lease: lease.Part()}
		if f.read != nil {
			setLength(r, -1)
		}
		r.Body = &filtered{in: in, filter: f, scrubber: s}
	default:
		r.Body = &filtered{in: in, filter: &plain{s: s, hit: hit}, scrubber: s}
	}
	return nil
}

// Reader scrubs a stream that is not encoded, and keeps its length.
func (s *Scrubber) Reader(r io.Reader, hit func(name string)) io.Reader {
	return &filtered{in: &inflow{r: io.NopCloser(r)}, filter: &plain{s: s, hit: hit}}
}

// isPartial reports whether the reply is a range that is less than the whole,
// and so cannot be decompressed.
func isPartial(r *http.Response) bool {
	n := r.ContentLength
	return r.StatusCode == http.StatusPartialContent &&
		r.Header.Get("Content-Range") != "bytes 0-"+strconv.FormatInt(n-1, 10)+"/"+strconv.FormatInt(n, 10)
}

func setLength(r *http.Response, n int64) {
	r.ContentLength = n
	if r.Header.Del("Content-Length"); n >= 0 {
		r.Header.Set("Content-Length", strconv.FormatInt(n, 10))
	}
}

// compressed gives a clean reply its exact bytes where it can know that it is
// clean, or can stop it in time. A stream is decompressed, scrubbed, and
// compressed again.
func (s *Scrubber) compressed(r *http.Response, in *inflow, list []string, hit func(string)) error {
	sized := r.ContentLength > 0
	if r.ContentLength <= maxWholeReply && !isEvents(r) && in.gather(sized) {
		w := newWatched(s, list, nil, in.lease)
		_, err := w.filter(in.ahead, true)
		w.stop()
		w.buffers.Close()
		if short := refusal.As(err); short != nil && short.Reason == api.ReasonLimit {
			return err
		}
		if err == nil {
			r.Body = &filtered{in: in, filter: unchanged{}}
			return nil
		}
	} else if sized {
		r.Body = &filtered{in: in, filter: newWatched(s, list, hit, in.lease)}
		return nil
	}
	if err := in.lease.Take(len(list) * coding.WriterSize); err != nil {
		return err
	}
	setLength(r, -1)
	coding.DropDigests(r.Header)
	r.Body = &filtered{in: in, filter: newRecoded(s, list, hit, in.lease)}
	return nil
}

// A filter returns what may be passed on after b. It may change b, and what it
// returns is valid until the next call. With last set, it keeps nothing back.
type filter interface {
	filter(b []byte, last bool) ([]byte, error)
	stop()
}

type unchanged struct{}

func (unchanged) filter(b []byte, _ bool) ([]byte, error) { return b, nil }
func (unchanged) stop()                                   {}

// plain scrubs uncompressed bytes.
type plain struct {
	s   *Scrubber
	hit func(string)
	// tail could be the beginning of a secret. The first sent bytes of it have
	// been passed on all the same.
	tail, joined []byte
	sent         int
}

func (p *plain) filter(b []byte, last bool) ([]byte, error) {
	if len(p.tail) > 0 {
		p.joined = append(append(p.joined[:0], p.tail...), b...)
		b = p.joined
	}
	clean := p.s.scrub(b, !last, p.hit)
	out := b[min(p.sent, clean):clean]
	p.tail, p.sent = append(p.tail[:0], b[clean:]...), max(0, p.sent-clean)
	return out, nil
}

// brief reports whether the tail is so short that any text may end in it.
func (p *plain) brief() bool { return p.sent < len(p.tail) && isBrief(p.tail) }

// release passes on the tail. If it does begin a secret, the rest is scrubbed.
func (p *plain) release() []byte {
	out := p.tail[p.sent:]
	p.sent = len(p.tail)
	return out
}

func (p *plain) stop() {}

// framed scrubs gRPC messages, and keeps back nothing of a complete one.
type framed struct {
	plain
	read decoder
	// message has the header, and all of a compressed message.
	message, out []byte
	left         int
	lease        memory.Lease
}

func (f *framed) filter(b []byte, last bool) ([]byte, error) {
	if f.out = f.out[:0]; cap(f.out) > 2*chunkSize {
		f.out = nil // or a stream would keep the space of its largest message
	}
	if len(f.message) == 0 && cap(f.message) > 2*chunkSize {
		f.message = nil
	}
	if err := f.lease.Set(cap(f.message) + max(cap(f.out), len(b))); err != nil {
		return nil, err
	}
	for len(b) > 0 {
		if len(f.message) < frameHeader {
			n := min(len(b), frameHeader-len(f.message))
			if f.message, b = append(f.message, b[:n]...), b[n:]; len(f.message) < frameHeader {
				break
			}
			f.left = int(binary.BigEndian.Uint32(f.message[1:]))
			if f.message[0]&^0x83 != 0 { // not gRPC after all
				b, f.left = append(slices.Clone(f.message), b...), 1<<62
				f.message[0] = 0
			} else if f.message[0]&1 == 0 {
				f.out = append(f.out, f.message...)
			} else if f.read == nil || f.left > maxMessage {
				return nil, errMessage
			}
		}
		n := min(len(b), f.left)
		f.left -= n
		if f.message[0]&1 == 0 {
			clean, _ := f.plain.filter(b[:n], f.left == 0)
			f.out = append(f.out, clean...)
		} else if err := f.collect(b[:n]); err != nil {
			return nil, err
		}
		if b = b[n:]; f.left == 0 {
			f.message = f.message[:0]
		}
	}
	if last {
		clean, _ := f.plain.filter(nil, true)
		if f.out = append(f.out, clean...); len(f.message) < frameHeader {
			f.out = append(f.out, f.message...)
		}
	}
	return f.out, nil
}

var errMessage = refusal.New(api.ReasonUnscannable, "a compressed gRPC message in the reply cannot be checked for real secrets")

// collect takes a piece of a compressed message.
func (f *framed) collect(b []byte) (err error) {
	if f.message, err = f.lease.Append(f.message, b); err != nil || f.left > 0 {
		return err
	}
	return f.unpack()
}

// unpack passes on a compressed message as it is if it is clean, and otherwise
// scrubbed and uncompressed.
func (f *framed) unpack() (err error) {
	lease := f.lease.Part()
	defer lease.Close()
	var content []byte
	if len(f.message) > frameHeader {
		content, err = coding.Stack{{Decode: f.read}}.Decode(f.message[frameHeader:], maxMessage, &lease)
	}
	if refusal.As(err) != nil {
		return err
	} else if err != nil {
		return errMessage
	}
	if !f.s.holds(content) {
		f.out, err = f.lease.Append(f.out, f.message)
		return err
	}
	f.s.scrub(content, false, f.hit)
	f.out = binary.BigEndian.AppendUint32(append(f.out, f.message[0]&^1), uint32(len(content)))
	f.out, err = f.lease.Append(f.out, content)
	return err
}
