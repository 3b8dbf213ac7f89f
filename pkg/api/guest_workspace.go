package api

// GuestWorkspace is the built-in command that works on a workspace. Its first argument is an operation.
const GuestWorkspace = "weir-init:workspace"

// The operations of GuestWorkspace.
const (
	// WorkspacePatch prints the changes that have not been applied, as a patch for `git apply`.
	WorkspacePatch = "patch"
	// WorkspaceStat prints a line for each of them.
	WorkspaceStat = "stat"
	// WorkspaceCount prints a WorkspaceChanges.
	WorkspaceCount = "count"
	// These three exchange a stream of files with the command line: the first
	// copy, `weir apply` and `weir sync`.
	WorkspaceReceive = "receive"
	WorkspaceExport  = "export"
	WorkspaceSync    = "sync"
)

// WorkspaceChanges counts the work that has not been applied to a workspace's origin. It is the guest's word.
type WorkspaceChanges struct {
	Files int `json:"files"`
	// Branches counts the branches that have new commits.
	Branches int `json:"branches"`
}
