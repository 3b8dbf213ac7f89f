package firecracker

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

const (
	// pageSize is the unit in which zeros become holes.
	pageSize   = 4 << 10
	copyBuffer = 256 * pageSize
)

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	zeroPage   [pageSize]byte
)

// digest describes a file's content, wherever its holes are.
type digest struct {
	Size int64  `json:"size"`
	CRC  uint32 `json:"crc32c"`
}

// linkOrCopy makes to the same file as from, which nobody writes to.
func linkOrCopy(from, to string) error {
	if info, err := os.Lstat(from); err == nil && info.Mode().IsRegular() && info.Mode()&0o004 != 0 && os.Link(from, to) == nil {
		return nil
	}
	_, err := copyFile(from, to, 0o444)
	return err
}

// copyFile makes a new file that takes no room for zeros: most of a guest's
// memory and of its scratch disk is that.
func copyFile(from, to string, mode os.FileMode) (digest, error) {
	out, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return digest{}, err
	}
	d, err := scan(from, func(data []byte, at int64) error {
		_, err := out.WriteAt(data, at)
		return err
	})
	if err == nil {
		err = errors.Join(out.Truncate(d.Size), out.Chmod(mode))
	}
	return d, errors.Join(err, out.Close())
}

// scan calls found with each run of pages that are not all zeros. The file may
// be a VMM's, and must not be a link or a device.
func scan(path string, found func(data []byte, at int64) error) (d digest, err error) {
	f, err := os.OpenFile(path, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return d, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return d, err
	}
	if !info.Mode().IsRegular() {
		return d, fmt.Errorf("%s is not a regular file", path)
	}
	d.Size = info.Size()

	buffer := make([]byte, copyBuffer)
	for at := int64(0); at < d.Size; {
		if at, err = f.Seek(at, unix.SEEK_DATA); errors.Is(err, unix.ENXIO) {
			break
		} else if err != nil {
			return d, err
		}
		at &^= pageSize - 1
		n, err := f.ReadAt(buffer, at)
		if n == 0 || err != nil && err != io.EOF {
			return d, err
		}
		if err := d.add(buffer[:n], at, found); err != nil {
			return d, err
		}
		if at += int64(n); n < len(buffer) {
			break
		}
	}
	return d, nil
}

func (d *digest) add(data []byte, at int64, found func([]byte, int64) error) error {
	run := 0
	flush := func(end int) error {
		if run >= end {
			return nil
		}
		return found(data[run:end], at+int64(run))
	}
	var place [8]byte
	for i := 0; i < len(data); i += pageSize {
		page := data[i:min(i+pageSize, len(data))]
		if !bytes.Equal(page, zeroPage[:len(page)]) {
			binary.BigEndian.PutUint64(place[:], uint64(at)+uint64(i))
			d.CRC = crc32.Update(crc32.Update(d.CRC, castagnoli, place[:]), castagnoli, page)
			continue
		}
		if err := flush(i); err != nil {
			return err
		}
		run = i + pageSize
	}
	return flush(len(data))
}
