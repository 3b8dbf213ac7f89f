package driver

// KernelSharer is a Machine whose sockets are the host kernel's. They draw on the
// one allowance that all of the host's connections share.
type KernelSharer interface {
	// SocketMemory returns how many bytes its commands' sockets hold.
	SocketMemory() int64
	// BacklogMemory estimates what the connections that its servers have yet to accept may
	// hold. The kernel charges those to nobody, and keeps them even after a reset.
	BacklogMemory() int64
	// ResetSockets resets its fullest TCP connections and listeners, until that part of their bytes is gone.
	ResetSockets(part float64) (count int, err error)
}
