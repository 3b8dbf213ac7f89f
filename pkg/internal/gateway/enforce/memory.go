package enforce

import (
	"io"

	"github.com/weirproject/weir/pkg/internal/base/memory"
	"github.com/weirproject/weir/pkg/internal/policy"
)

// About what these take of the gateway's memory before they carry anything.
const (
	// connectionSize is a guest's connection with its goroutine and TLS.
	connectionSize = 40 << 10
	flowSize       = 4 << 10
	// relaySize is a flow's own connection to a server, with a goroutine and a buffer each way.
	relaySize = 112 << 10
	// nameSize is what a table, a function or a ref takes beside its text.
	nameSize = 32
)

// ConnectionMemory returns the lease of a connection that Connect has counted.
// Disconnect closes it.
func (sb *Sandbox) ConnectionMemory(conn io.Closer) *memory.Lease {
	sb.mu.Lock()
	defer sb.mu.Unlock()
	return sb.conns[conn]
}

// Memory returns the flow's lease, which is closed with the flow.
func (f *Flow) Memory() *memory.Lease { return f.body.Lease() }

// KeepMemory has the flow's memory count past Close, until DropBody.
func (f *Flow) KeepMemory() { f.body.Keep() }

// size is what the flow holds from its start: itself, and what it is judged by.
func (f *Flow) size() int {
	q, n := f.query, flowSize
	if f.parent == nil && q.HTTP == nil {
		n += relaySize
	}
	if q.SQL != nil {
		n += sizeOfSQL(q.SQL)
	}
	return n
}

func sizeOfSQL(s *policy.SQL) int {
	n := len(s.Text)
	for _, names := range [][]string{s.Tables, s.Functions} {
		for _, name := range names {
			n += nameSize + len(name)
		}
	}
	return n
}
