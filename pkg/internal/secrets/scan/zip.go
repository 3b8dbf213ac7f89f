package scan

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"

	"github.com/weirproject/weir/pkg/internal/base/memory"
	"github.com/weirproject/weir/pkg/internal/wire/coding"
)

// The signatures of a member, of the sizes behind one, and of the archive's end.
const (
	zipMember     = 0x504b0304
	zipDescriptor = 0x504b0708
	zipEnd        = 0x504b0506
)

// readZip writes each member of a zip archive. Package archive/zip starts from
// the directory at the end, which a stream has not brought yet, so this goes by
// the members' own headers, wherever they stand.
func readZip(in source, w io.Writer, lease *memory.Lease) error {
	var last uint32
	for skipped := 1; last != zipEnd; skipped++ {
		c, err := in.ReadByte()
		if err != nil {
			return coding.Unexpected(err)
		}
		// A gap lets a stream's bytes so far be cleared, also within the directory.
		if last = last<<8 | uint32(c); last == zipMember || skipped%chunkSize == 0 {
			if _, err = io.WriteString(w, fileGap); err == nil && last == zipMember {
				err = readMember(in, w, lease)
			}
		}
		if err != nil {
			return coding.Unexpected(err)
		}
	}
	var end [18]byte
	if _, err := io.ReadFull(in, end[:]); err != nil {
		return coding.Unexpected(err)
	}
	if err := skip(in, int64(binary.LittleEndian.Uint16(end[16:]))); err != nil {
		return err
	}
	return coding.AtEnd(in)
}

func readMember(in source, w io.Writer, lease *memory.Lease) error {
	const (
		encrypted, sizeFollows = 1, 8
		stored, deflated       = 0, 8
	)
	var h struct {
		Version, Flags, Method   uint16
		Time, CRC, Packed, Size  uint32
		NameLength, ExtrasLength uint16
	}
	if err := binary.Read(in, binary.LittleEndian, &h); err != nil {
		return err
	}
	if err := skip(in, int64(h.NameLength)); err != nil {
		return err
	}
	extras := make([]byte, h.ExtrasLength)
	if _, err := io.ReadFull(in, extras); err != nil {
		return err
	}
	size := int64(h.Packed)
	if h.Packed == 1<<32-1 {
		size = zip64Size(extras)
	}
	sized := h.Flags&sizeFollows == 0 || size > 0
	read := map[uint16]decoder{12: readBzip2, 93: coding.Zstd.Decode, 95: readXZ}[h.Method]
	switch {
	case h.Flags&encrypted != 0:
		outletOf(w).skipped("an encrypted member of a zip archive")
	case sized && size == 0:
	case h.Method == deflated:
		return coding.Inflate(in, w, lease)
	case h.Method == stored && sized:
		return coding.Copy(w, io.LimitReader(in, size))
	case h.Method == stored:
		return readUnsized(in, w)
	case read != nil && sized:
		return read(bufio.NewReaderSize(io.LimitReader(in, size), 16), w, lease)
	case read != nil:
		if err := read(in, w, lease); !errors.Is(err, coding.ErrTrailing) {
			return err
		}
	default:
		outletOf(w).skipped("a member of a zip archive in an unknown compression")
	}
	return nil
}

// zip64Size returns the compressed size from a member's extra fields.
func zip64Size(extras []byte) int64 {
	for len(extras) >= 20 {
		if binary.LittleEndian.Uint16(extras) == 1 {
			return int64(binary.LittleEndian.Uint64(extras[12:]) &^ (1 << 63))
		}
		extras = extras[min(len(extras), 4+int(binary.LittleEndian.Uint16(extras[2:]))):]
	}
	return 0
}

// readUnsized copies a stored member up to the descriptor that has its size.
func readUnsized(in source, w io.Writer) error {
	const descriptor, batch = 12, 4 << 10
	var buf []byte
	for size := 1 - descriptor; ; size++ {
		c, err := in.ReadByte()
		if err != nil {
			return err
		}
		if buf = append(buf, c); size < 0 {
			continue
		}
		data, rest := buf[:len(buf)-descriptor], buf[len(buf)-descriptor:]
		last := binary.BigEndian.Uint32(rest) == zipDescriptor && binary.LittleEndian.Uint32(rest[8:]) == uint32(size)
		if last || len(data) == batch {
			if _, err := w.Write(data); err != nil || last {
				return err
			}
			buf = append(buf[:0], rest...)
		}
	}
}
