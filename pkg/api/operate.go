package api

import "time"

// Health is the answer to a probe. It says nothing that a stranger may not know.
type Health struct {
	Status string `json:"status"`
}

// Authority is a certificate authority that sandboxes trust.
type Authority struct {
	// ID is the start of the SHA-256 fingerprint of its root.
	ID string `json:"id"`
	// Current marks the one that new sandboxes get.
	Current bool `json:"current"`
	// Subject and Expires are those of the certificate that signs.
	Subject string    `json:"subject"`
	Expires time.Time `json:"expires"`
	// Users counts the sandboxes and snapshots that trust it.
	Users int `json:"users"`
	// Root is the certificate that they trust, as PEM.
	Root string `json:"root"`
}

// Runtime counts what the daemon's process holds, just after a garbage collection.
type Runtime struct {
	PID int `json:"pid"`
	// Gateways are the process ids of the gateways, which every count includes.
	Gateways    []int `json:"gateways,omitempty"`
	Goroutines  int   `json:"goroutines"`
	Descriptors int   `json:"descriptors"`
	// HeapBytes and HeapObjects are what is live.
	HeapBytes   uint64 `json:"heap_bytes"`
	HeapObjects uint64 `json:"heap_objects"`
	StackBytes  uint64 `json:"stack_bytes"`
	// AllocatedBytes and Allocations count from the start.
	AllocatedBytes uint64 `json:"allocated_bytes"`
	Allocations    uint64 `json:"allocations"`
}
