package enforce

import (
	"io"

	"github.com/weirproject/weir/pkg/internal/base/memory"
)

// About what these take of the gateway's memory before they carry anything.
const (
	// connectionSize is a guest's connection with its goroutine and TLS.
	connectionSize = 40 << 10
	flowSize       = 4 << 10
	// relaySize is a flow's own connection to a server, with a goroutine and a buffer each way.
	relaySize = 112 << 10
)

// MemoryUsage says how full the node's pool is.
func (r *Registry) MemoryUsage() memory.Usage { return r.pool.Usage() }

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

// size is what the flow holds from its start.
func (f *Flow) size() int {
	if f.parent == nil && f.query.HTTP == nil {
		return flowSize + relaySize
	}
	return flowSize
}
