package scan

import (
	"bytes"
	"io"
	"slices"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/wire/coding"
)

// unpacker removes a reply's content codings.
type unpacker struct {
	pumps   []*pump // the outermost first
	in, out int64
}

func newUnpacker(list []string, out func([]byte) error) *unpacker {
	u := new(unpacker)
	for _, name := range list {
		next := out
		p := newPump(decoderFor(name), func(b []byte) error {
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

func newWatched(s *Scrubber, list []string, hit func(string)) *watched {
	w := new(watched)
	w.content = plain{s: s, hit: func(name string) {
		if w.found = true; hit != nil {
			hit(name)
		}
	}}
	w.unpacker = newUnpacker(list, func(b []byte) error { return w.check(b, false) })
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
	w.held = append(w.held[:copy(w.held, w.held[w.passed:])], b...)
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

func newRecoded(s *Scrubber, list []string, hit func(string)) *recoded {
	r := &recoded{content: plain{s: s, hit: hit}}
	var w io.Writer = &r.out
	for _, name := range slices.Backward(list) {
		c := coding.Named(name).NewWriter(w)
		r.compressors, w = slices.Insert(r.compressors, 0, c), c
	}
	r.unpacker = newUnpacker(list, func(b []byte) error { return r.pass(b, false) })
	return r
}

func (r *recoded) pass(b []byte, last bool) error {
	clean, _ := r.content.filter(b, last)
	r.unflushed = r.unflushed || len(clean) > 0
	_, err := r.compressors[0].Write(clean)
	return err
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
