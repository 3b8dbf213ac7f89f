// Package journal keeps a gateway's intents, the records of what it is about to
// send, in a file that outlasts both the gateway and the daemon. The gateway maps
// the file, so an intent is with the kernel without a system call. The daemon
// reads it once the gateway is dead. The package must not know what an intent says.
//
// The file is an array of cells. The first is the header. An intent is a chain of
// cells, and exists while the first of them says so.
package journal

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// MaxIntent is the size of the largest intent, and MaxSize that of the largest file.
	MaxIntent = 64 << 10
	MaxSize   = 128 << 20

	// magic has the format's version.
	magic    = "weir journal 1\n\x00"
	cellSize = 512
)

// The header's fields, of eight bytes each.
const (
	// atCells is how many cells have ever been used, the header included.
	atCells = len(magic) + 8*iota
	atLoose
	// atRecovery is one more than the log's seq when a daemon began to close the intents.
	atRecovery
)

// A cell's fields.
const (
	// atLength is that of the intent which starts here, or zero.
	atLength = 8 * iota
	atNext
	// atAfter is zero, or one more than a seq which the flow's closing record will come after.
	atAfter
	atText
	cellText = cellSize - atText
)

var order = binary.NativeEndian

// ErrFull means that the file, or the memory behind it, has no room.
var ErrFull = errors.New("the journal is full")

// Intent is the first cell of one. Zero stands for none.
type Intent uint32

// Cells says how many an intent of some size takes.
func Cells(size int) int { return (size + cellText - 1) / cellText }

// Writer is the gateway's side. It is not safe for concurrent use.
type Writer struct {
	memory []byte
	used   int
	// free is a stack, so that few pages are ever touched.
	free []Intent
}

// Map takes up a file that Dir.Create has made. The mapping keeps the file's lock,
// so the file may be closed.
func Map(f *os.File) (*Writer, error) {
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	memory, err := unix.Mmap(int(f.Fd()), 0, int(info.Size()), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, fmt.Errorf("cannot map the journal: %w", err)
	}
	if len(memory) < cellSize || string(memory[:len(magic)]) != magic {
		return nil, errors.Join(errFormat, unix.Munmap(memory))
	}
	return &Writer{memory: memory, used: 1}, nil
}

// store is atomic, so that no write moves across it, wherever the process is killed.
func (w *Writer) store(cell Intent, at int, value uint64) {
	atomic.StoreUint64((*uint64)(unsafe.Pointer(&w.cell(cell)[at])), value)
}

func (w *Writer) cell(i Intent) []byte { return w.memory[int(i)*cellSize:][:cellSize] }

// Free returns the number of cells that are.
func (w *Writer) Free() int { return len(w.memory)/cellSize - w.used + len(w.free) }

// Put writes an intent of 1 to MaxIntent bytes.
func (w *Writer) Put(text []byte) (Intent, error) {
	n := Cells(len(text))
	if n == 0 || len(text) > MaxIntent || n > w.Free() || !w.extend(n) {
		return 0, ErrFull
	}
	cells := w.free[len(w.free)-n:]
	w.free = w.free[:len(w.free)-n]
	for i, at := range cells {
		cell, next := w.cell(at), Intent(0)
		if i+1 < n {
			next = cells[i+1]
		}
		order.PutUint64(cell[atNext:], uint64(next))
		order.PutUint64(cell[atAfter:], 0)
		copy(cell[atText:], text[i*cellText:])
	}
	w.store(cells[0], atLength, uint64(len(text)))
	return cells[0], nil
}

// extend has n cells on the stack. The file is sparse, so the first write to a
// page faults if its file system is full.
func (w *Writer) extend(n int) (ok bool) {
	if len(w.free) >= n {
		return true
	}
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() { ok = recover() == nil }()
	for len(w.free) < n {
		w.store(Intent(w.used), atLength, 0)
		w.free = append(w.free, Intent(w.used))
		w.used++
		w.store(0, atCells, uint64(w.used))
	}
	return true
}

// Closing says that the flow's closing record is about to be sent, and that the log has reached seq.
func (w *Writer) Closing(i Intent, seq uint64) { w.store(i, atAfter, seq+1) }

// Release ends an intent, and returns how many cells it had.
func (w *Writer) Release(i Intent) (cells int) {
	w.store(i, atLength, 0)
	for ; i != 0; i = Intent(order.Uint64(w.cell(i)[atNext:])) {
		w.free = append(w.free, i)
		cells++
	}
	return cells
}

// SetLoose says how many records that have no intent are not known to be in the log.
func (w *Writer) SetLoose(n int) { w.store(0, atLoose, uint64(n)) }
