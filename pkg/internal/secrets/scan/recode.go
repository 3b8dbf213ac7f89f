package scan

import (
	"bytes"
	"io"
	"slices"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/memory"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/wire/coding"
)

// unpacker removes a reply's content codings.
type unpacker struct {
	pumps   []*pump // the outermost first
	in, out int64
	// buffers has the space of what waits to be passed on.
	buffers memory.Lease
}

func newUnpacker(list []string, lease *memory.Lease, out func([]byte) error) *unpacker {
	u := &unpacker{buffers: lease.Part()}
	for _, name := range list {
		next := out
		read := func(in source, w io.Writer, lease *memory.Lease) error {
			return counted(decoderFor(name), in, w, lease)
		}
		p := newPump(read, lease, func(b []byte) error {
			// The limit is wider than for requests: the guest does not choose
			// the reply, and gzip reaches a thousand to one on blank data.
			if u.out += int64(len(b)); u.out > freeExpansion+10*maxRatio*u.in {
				return errTooLarge
			}
			return next(b)
		})
		u.pumps = slices.Insert(u.pumps, 0, p)
		out = func(b []byte) error {
			p.write(b)
			return p.err
		}
	}
	return u
}

func (u *unpacker) write(b []byte, last bool) error {
	u.in += int64(len(b))
	u.pumps[0].write(b)
	for _, p := range u.pumps {
		if last && u.in > 0 {
			_ = p.finish() // its error is looked at next
		}
		if refusal.As(p.err) != nil {
			return p.err
		} else if p.err != nil {
			return refusal.New(api.ReasonUnscannable, "the reply cannot be checked for real secrets: it is damaged, or expands too far")
		}
	}
	return nil
}

func (u *unpacker) stop() {
	for _, p := range u.pumps {
		p.stop()
	}
}

// watched passes on compressed bytes once their content has been seen to be
// clean. It cannot replace a secret, so it ends the reply before one.
type watched struct {
	*unpacker
	content plain
	held    []byte
	passed  int // of held
	offset  int64
	clean   int64
	found   bool
}

func newWatched(s *Scrubber, list []string, hit func(string), lease *memory.Lease) *watched {
	w := new(watched)
	w.content = plain{s: s, hit: func(name string) {
		if w.found = true; hit != nil {
			hit(name)
		}
	}}
	w.unpacker = newUnpacker(list, lease, func(b []byte) error { return w.check(b, false) })
	return w
}

func (w *watched) check(b []byte, last bool) error {
	clean, _ := w.content.filter(b, last)
	if w.clean += int64(len(clean)); w.found {
		return refusal.New(api.ReasonSecret, "the reply holds a real secret, and came too slowly or is too large to be compressed anew")
	}
	return nil
}

func (w *watched) filter(b []byte, last bool) ([]byte, error) {
	w.offset += int64(w.passed)
	var err error
	if w.held, err = w.buffers.Append(w.held[:copy(w.held, w.held[w.passed:])], b); err != nil {
		return nil, err
	}
	if err := w.write(b, last); err != nil {
		return nil, err
	}
	if last {
		if err := w.check(nil, true); err != nil {
			return nil, err
		}
		return w.held, nil
	}
	cleared := w.clean
	for _, p := range slices.Backward(w.pumps) {
		cleared = p.cleared(cleared)
	}
	if w.passed = int(cleared - w.offset); len(w.held)-w.passed > maxUncleared {
		return nil, refusal.New(api.ReasonUnscannable, "too much of the reply is compressed data without content")
	}
	return w.held[:w.passed], nil
}

// recoded decompresses, scrubs, and compresses again, flushing after each piece.
type recoded struct {
	*unpacker
	content     plain
	compressors []coding.Writer // the innermost first
	out         bytes.Buffer
	unflushed   bool
}

func newRecoded(s *Scrubber, list []string, hit func(string), lease *memory.Lease) *recoded {
	r := &recoded{content: plain{s: s, hit: hit}}
	var w io.Writer = &r.out
	for _, name := range slices.Backward(list) {
		c := coding.Named(name).NewWriter(w)
		r.compressors, w = slices.Insert(r.compressors, 0, c), c
	}
	r.unpacker = newUnpacker(list, lease, func(b []byte) error { return r.pass(b, false) })
	return r
}

func (r *recoded) pass(b []byte, last bool) error {
	clean, _ := r.content.filter(b, last)
	r.unflushed = r.unflushed || len(clean) > 0
	if _, err := r.compressors[0].Write(clean); err != nil {
		return err
	}
	// One piece of input may expand to far more than the compressor can take back.
	return r.buffers.Set(r.out.Cap())
}

func (r *recoded) filter(b []byte, last bool) ([]byte, error) {
	r.out.Reset()
	err := r.write(b, last)
	if err == nil && last && r.in > 0 {
		err = r.pass(nil, true)
	}
	for _, c := range r.compressors {
		if err == nil && last && r.in > 0 {
			err = c.Close()
		} else if err == nil && r.unflushed {
			err = c.Flush()
		}
	}
	r.unflushed = false
	return r.out.Bytes(), err
}
