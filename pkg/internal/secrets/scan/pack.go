package scan

import (
	"encoding/binary"
	"errors"
	"io"

	"github.com/weirproject/weir/pkg/internal/base/memory"
	"github.com/weirproject/weir/pkg/internal/wire/coding"
)

var errPack = errors.New("it is no git pack")

// readPack writes each object of a git pack. Of a delta that is the text it
// inserts, between the instructions that copy the rest from older objects.
func readPack(in source, w io.Writer, lease *memory.Lease) error {
	var head [12]byte
	if _, err := io.ReadFull(in, head[:]); err != nil {
		return err
	}
	if v := binary.BigEndian.Uint32(head[4:]); string(head[:4]) != "PACK" || v != 2 && v != 3 {
		return errPack
	}
	for range binary.BigEndian.Uint32(head[8:]) {
		if err := readObject(in, w, lease); err != nil {
			return coding.Unexpected(err)
		}
	}
	// What follows is the pack's hash, of SHA-1 or SHA-256.
	if n, err := io.CopyN(io.Discard, in, 33); n > 32 {
		return coding.ErrTrailing
	} else if n < 20 {
		return err
	}
	return nil
}

func readObject(in source, w io.Writer, lease *memory.Lease) error {
	const offsetDelta, referenceDelta = 6, 7
	first, err := skipNumber(in)
	if err != nil {
		return err
	}
	if _, err := io.WriteString(w, fileGap); err != nil {
		return err
	}
	out := w
	switch first >> 4 & 7 {
	case offsetDelta:
		_, err = skipNumber(in)
		out = &delta{w: w, sizes: 2}
	case referenceDelta:
		_, err = io.CopyN(io.Discard, in, 20)
		out = &delta{w: w, sizes: 2}
	}
	if err != nil {
		return err
	}
	var zlib [4]byte // its header, and then its checksum
	if _, err := io.ReadFull(in, zlib[:2]); err != nil {
		return err
	}
	if zlib[0]&0x8f != 8 {
		return errPack
	}
	if err := coding.Inflate(in, out, lease); err != nil {
		return err
	}
	_, err = io.ReadFull(in, zlib[:])
	return err
}

// skipNumber reads a number of seven bits a byte, and returns its first byte.
func skipNumber(in source) (first byte, err error) {
	first, err = in.ReadByte()
	for c, n := first, 1; err == nil && c&0x80 != 0; n++ {
		if n == binary.MaxVarintLen64 {
			return 0, errPack
		}
		c, err = in.ReadByte()
	}
	return first, err
}

// delta passes on what a git delta inserts. That comes in pieces of at most 127
// bytes, which have to be joined again.
type delta struct {
	w io.Writer
	// What is still to come of the header, of an insertion, of a copy.
	sizes, insert, skip int
	out                 []byte
}

func (d *delta) Write(p []byte) (int, error) {
	d.out = d.out[:0]
	for _, c := range p {
		switch {
		case d.sizes > 0:
			d.sizes -= int(^c >> 7)
		case d.insert > 0:
			d.out = append(d.out, c)
			d.insert--
		case d.skip > 0:
			d.skip--
		case c < 0x80:
			d.insert = int(c)
		default:
			d.out = append(d.out, 0)
			for c &= 0x7f; c != 0; c &= c - 1 {
				d.skip++
			}
		}
	}
	_, err := d.w.Write(d.out)
	return len(p), err
}
