package api

import "time"

// A workspace and a volume are each a disk: a file system of a fixed size that
// outlives the sandboxes that write to it, one at a time.
const (
	// WorkspaceDir is where a guest finds its workspace.
	WorkspaceDir = "/workspace"
	// WorkspaceMetaDir is a folder on the same disk for Weir's own files, which
	// the sandbox's user owns too.
	WorkspaceMetaDir = WorkspaceDisk + "/meta"
	// WorkspaceTreeDir is WorkspaceDir on the same mount as WorkspaceMetaDir, so
	// that a file can be renamed or linked from one to the other.
	WorkspaceTreeDir = WorkspaceDisk + "/data"
	// WorkspaceDisk is where the whole of a workspace's disk is mounted.
	WorkspaceDisk = "/.weir"

	// MaxOriginPath bounds the host and the path of a WorkspaceOrigin, and
	// MaxOriginIgnore its patterns.
	MaxOriginPath   = 4096
	MaxOriginIgnore = 256 << 10
)

// WorkspaceSpec asks for a workspace. With no field set, it is a new and empty one.
type WorkspaceSpec struct {
	// ID carries on in a workspace. It may also be the id or name of a sandbox
	// that had the workspace, or a unique prefix of either id.
	ID string `json:"id,omitempty"`
	// Origin says that the client will copy a folder in. Until the client calls
	// CompleteWorkspace, the workspace is removed with its sandbox.
	Origin WorkspaceOrigin `json:"origin,omitzero"`
	// Size is in bytes. With ID, it enlarges the workspace.
	Size int64 `json:"size,omitempty"`
}

// WorkspaceOrigin is the client's note of where a workspace came from. The
// daemon opens no such path, and shows none of it to a guest.
type WorkspaceOrigin struct {
	Host string `json:"host,omitempty"`
	Path string `json:"path,omitempty"`
	// Ignore says what the client left out. A list of workspaces omits it.
	Ignore string `json:"ignore,omitempty"`
}

// VolumeMount gives a sandbox a volume, which is made on its first use.
type VolumeMount struct {
	Name string `json:"name"`
	// Target is an absolute path, or begins with ~ for the home of the sandbox's user.
	Target string `json:"target"`
	// Size is in bytes. It enlarges a volume that exists.
	Size int64 `json:"size,omitempty"`
}

// DiskState says who has a workspace or a volume.
type DiskState string

// The states of a disk.
const (
	// DiskIncomplete has not been filled yet, and is removed with its sandbox.
	DiskIncomplete DiskState = "incomplete"
	DiskInUse      DiskState = "in use"
	// DiskKept has no sandbox.
	DiskKept DiskState = "kept"
	// DiskFailed has a record that cannot be read. Nothing of it is deleted.
	DiskFailed DiskState = "failed"
)

// Workspace describes a workspace.
type Workspace struct {
	ID string `json:"id"`
	// Name is that of the last named sandbox that had it.
	Name    string    `json:"name,omitempty"`
	Owner   string    `json:"owner,omitempty"`
	State   DiskState `json:"state"`
	Problem string    `json:"problem,omitempty"`
	// Sandbox has it now, and Sandboxes have had it, oldest first.
	Sandbox   string          `json:"sandbox,omitempty"`
	Sandboxes []string        `json:"sandboxes,omitempty"`
	Origin    WorkspaceOrigin `json:"origin,omitzero"`
	// Driver and Image are those of its last sandbox.
	Driver string   `json:"driver"`
	Image  string   `json:"image"`
	Labels []string `json:"labels,omitempty"`
	// Size is its quota, and Used what has been written to its disk, in bytes.
	Size     int64     `json:"size"`
	Used     int64     `json:"used"`
	Created  time.Time `json:"created"`
	LastUsed time.Time `json:"last_used"`
}

// Volume describes a volume. Its fields are as in a Workspace.
type Volume struct {
	ID       string    `json:"id"`
	Name     string    `json:"name"`
	Owner    string    `json:"owner,omitempty"`
	State    DiskState `json:"state"`
	Problem  string    `json:"problem,omitempty"`
	Sandbox  string    `json:"sandbox,omitempty"`
	Driver   string    `json:"driver"`
	Labels   []string  `json:"labels,omitempty"`
	Size     int64     `json:"size"`
	Used     int64     `json:"used"`
	Created  time.Time `json:"created"`
	LastUsed time.Time `json:"last_used"`
}
