package journal

import (
	"errors"
	"io"
	"math"
	"os"
)

var errFormat = errors.New("the journal is damaged, or of another release's format")

// Remains is what a dead gateway has left. It may have been taken over by a guest,
// so any of this may be made up.
type Remains struct {
	Intents [][]byte
	// Loose is how many other records may be lost, and Damaged how many intents cannot be read.
	Loose, Damaged int
	// After is a seq. Any of the intents' closing records that the log has comes after it.
	After uint64
	// Resumed says that an earlier recovery was cut short.
	Resumed bool
}

// Read returns what a file holds, at a cost that its size bounds. Seq is the log's,
// which it notes in the file in case this recovery is cut short.
func Read(f *os.File, seq uint64) (r Remains, err error) {
	header := make([]byte, cellSize)
	if _, err := f.ReadAt(header, 0); err != nil || string(header[:len(magic)]) != magic {
		return r, errFormat
	}
	cells := min(order.Uint64(header[atCells:]), MaxSize/cellSize)
	r.Loose, r.After = int(min(order.Uint64(header[atLoose:]), math.MaxInt32)), seq
	if began := order.Uint64(header[atRecovery:]); began != 0 {
		r.After, r.Resumed = min(seq, began-1), true
	} else if _, err := f.WriteAt(order.AppendUint64(nil, seq+1), int64(atRecovery)); err != nil {
		return r, err
	}
	memory := make([]byte, cells*cellSize)
	if _, err := f.ReadAt(memory, 0); errors.Is(err, io.EOF) {
		r.Damaged++
	} else if err != nil {
		return r, err
	}
	taken := make([]bool, cells)
	for first := uint64(1); first < cells; first++ {
		length := order.Uint64(memory[first*cellSize+atLength:])
		if length == 0 {
			continue
		}
		var text []byte
		for i := first; length <= MaxIntent && uint64(len(text)) < length && i != 0 && i < cells && !taken[i]; {
			cell := memory[i*cellSize:][:cellSize]
			text = append(text, cell[atText:][:min(cellText, length-uint64(len(text)))]...)
			taken[i], i = true, order.Uint64(cell[atNext:])
		}
		if uint64(len(text)) != length {
			r.Damaged++
			continue
		}
		r.Intents = append(r.Intents, text)
		if after := order.Uint64(memory[first*cellSize+atAfter:]); after != 0 {
			r.After = min(r.After, after-1)
		}
	}
	return r, nil
}
