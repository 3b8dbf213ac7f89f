package api

// The operations on a guest's writable disks.
const (
	// GuestFlush replies when all that was written is on the host's disk.
	GuestFlush GuestOp = "flush"
	// GuestFreeze is GuestFlush after which, in a microVM, writes wait for GuestThaw.
	GuestFreeze GuestOp = "freeze"
	GuestThaw   GuestOp = "thaw"
)

// BootDisk on a microVM's command line stands for one writable disk. Such disks
// come after those of the mounts.
const BootDisk = "weir.disk"

// GuestDisks says where a guest's writable disks go.
type GuestDisks struct {
	// Targets has one path for each disk, in the driver's order. WorkspaceDir
	// marks the workspace, and ~ stands for the user's home.
	Targets []string `json:"targets,omitempty"`
	// Mounts are the targets of the read-only mounts, which no disk may hide.
	Mounts []string `json:"mounts,omitempty"`
	// AsOwner makes the user whoever owns the workspace, so that no file changes.
	AsOwner bool `json:"as_owner,omitempty"`
}
