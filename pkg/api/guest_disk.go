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

// GuestDisk is a workspace or a volume.
type GuestDisk struct {
	// Target is WorkspaceDir for the workspace. A leading ~ stands for the user's home.
	Target string `json:"target"`
	// Enlarge, if set, is the size in bytes that the file system is to grow to.
	Enlarge int64 `json:"enlarge,omitempty"`
}

// GuestDisks says where a guest's writable disks go.
type GuestDisks struct {
	// List is in the driver's order.
	List []GuestDisk `json:"list,omitempty"`
	// Mounts are the targets of the read-only mounts, which no disk may hide.
	Mounts []string `json:"mounts,omitempty"`
	// AsOwner makes the user whoever owns the workspace, so that no file changes.
	AsOwner bool `json:"as_owner,omitempty"`
}
