package guestkernel

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os/exec"

	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"github.com/ulikunitz/xz"
)

// maxUnpacked bounds a kernel or a module. Distributions' kernels are near 60 MiB.
const maxUnpacked = 512 << 20

const elfMagic = "\x7fELF"

// Offsets in the x86 boot protocol's header.
const (
	setupSectorsAt  = 0x1f1
	headerMagicAt   = 0x202
	payloadOffsetAt = 0x248
	payloadLengthAt = 0x24c
	headerEnd       = 0x250
)

// unpack returns the ELF file inside a bzImage. An ELF file is returned as it is.
func unpack(image []byte) ([]byte, error) {
	if bytes.HasPrefix(image, []byte(elfMagic)) {
		return image, nil
	}
	if len(image) < headerEnd || string(image[headerMagicAt:headerMagicAt+4]) != "HdrS" {
		return nil, errors.New("it is neither an x86-64 bzImage nor an ELF file")
	}
	start := (int(image[setupSectorsAt])+1)*512 + int(binary.LittleEndian.Uint32(image[payloadOffsetAt:]))
	end := start + int(binary.LittleEndian.Uint32(image[payloadLengthAt:]))
	if end > len(image) || end-start < 4 {
		return nil, errors.New("it is cut short")
	}

	// The payload ends with the unpacked size, which only gzip counts as its own.
	size := binary.LittleEndian.Uint32(image[end-4:])
	if size > maxUnpacked {
		return nil, fmt.Errorf("it unpacks to more than %d MiB", maxUnpacked>>20)
	}
	payload := image[start:end]
	if !bytes.HasPrefix(payload, []byte(gzipMagic)) {
		payload = payload[:len(payload)-4]
	}
	elf, err := decompress(payload)
	if err != nil {
		return nil, err
	}
	if len(elf) != int(size) || !bytes.HasPrefix(elf, []byte(elfMagic)) {
		return nil, errors.New("its payload is not a whole ELF file")
	}
	return elf, nil
}

const gzipMagic = "\x1f\x8b"

// decompress knows the formats in which kernels and modules are shipped.
func decompress(packed []byte) ([]byte, error) {
	var (
		r   io.Reader = bytes.NewReader(packed)
		err error
	)
	is := func(magic string) bool { return bytes.HasPrefix(packed, []byte(magic)) }
	switch {
	case is(elfMagic):
		return packed, nil
	case is(gzipMagic):
		r, err = gzip.NewReader(r)
	case is("\x02\x21\x4c\x18"):
		r = lz4.NewReader(r)
	case is("\x28\xb5\x2f\xfd"):
		var d *zstd.Decoder
		if d, err = zstd.NewReader(r, zstd.WithDecoderConcurrency(1)); err == nil {
			defer d.Close()
			r = d
		}
	case is("\xfd7zXZ\x00"):
		if len(packed) > 14 && packed[13]&3 != 0 {
			return unxzFiltered(packed)
		}
		r, err = xz.NewReader(r)
	default:
		err = errors.New("it is compressed with none of gzip, lz4, xz and zstd")
	}
	if err != nil {
		return nil, err
	}
	return readBounded(r)
}

func readBounded(r io.Reader) ([]byte, error) {
	plain, err := io.ReadAll(io.LimitReader(r, maxUnpacked+1))
	if len(plain) > maxUnpacked {
		return nil, fmt.Errorf("it unpacks to more than %d MiB", maxUnpacked>>20)
	}
	return plain, err
}

// unxzFiltered reads an xz stream with more than one filter. Kernels use the
// x86 branch filter, which the Go library lacks.
func unxzFiltered(packed []byte) ([]byte, error) {
	cmd := exec.Command("xz", "--decompress", "--stdout")
	cmd.Stdin = bytes.NewReader(packed)
	out, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("unpacking it takes xz (apt install xz-utils): %w", err)
	}
	plain, err := readBounded(out)
	_ = out.Close()
	return plain, errors.Join(err, cmd.Wait())
}
