package api

// GuestRun runs Command with Order.Run, and replies with its id and pid. With Order.Follow
// it goes on as GuestExec does, but the end of the connection only detaches the command.
const GuestRun GuestOp = "run"

// GuestRunOptions are as in a RunRequest.
type GuestRunOptions struct {
	Input     []byte   `json:"input,omitempty"`
	KeepInput bool     `json:"keep_input,omitempty"`
	Timeout   Duration `json:"timeout,omitempty"`
	Tag       string   `json:"tag,omitempty"`
	Detach    bool     `json:"detach,omitempty"`
}

// GuestFiles is the built-in command that works on files. Its arguments are a FileOp and a FileQuery's
// Path, To, Mode, Depth and Recursive. If it fails, its standard error is an Error with Detail and Code.
const GuestFiles = "weir-init:files"

// FileOp is an operation of GuestFiles.
type FileOp string

// The operations. Unless it says otherwise, each prints a line with a FileInfo.
const (
	// FileRead prints the file.
	FileRead FileOp = "read"
	// FileWrite reads the content in frames. An empty one says that it is whole.
	FileWrite FileOp = "write"
	// FileRemove prints nothing.
	FileRemove FileOp = "remove"
	FileStat   FileOp = "stat"
	// FileWalk prints a line for each entry.
	FileWalk   FileOp = "list"
	FileMkdir  FileOp = "mkdir"
	FileRename FileOp = "rename"
	// FileWatch prints an empty FileEvent once it has begun, and then one for each change.
	FileWatch FileOp = "watch"
)
