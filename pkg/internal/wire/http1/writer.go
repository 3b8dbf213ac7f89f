package http1

import (
	"bufio"
	"io"
	"sync"
)

// recordSize is the most that one TLS record carries.
const recordSize = 16 << 10

var writers = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, recordSize) }}

// Writer lends a buffer for one message, so that an idle connection holds none.
func Writer(w io.Writer) *bufio.Writer {
	b := writers.Get().(*bufio.Writer)
	b.Reset(w)
	return b
}

// Release takes back what Writer lent.
func Release(b *bufio.Writer) {
	b.Reset(nil)
	writers.Put(b)
}
