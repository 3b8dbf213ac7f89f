package api

import "time"

// Limits on the operations on a guest's files.
const (
	// MaxPath is Linux's bound on a path.
	MaxPath = 4095
	// MaxListDepth bounds a FileQuery's Depth. A FileList ends after MaxListedFiles entries or MaxListBytes of JSON.
	MaxListDepth   = 64
	MaxListedFiles = 50_000
	MaxListBytes   = 16 << 20
	// MaxWatches bounds a sandbox's watches, and MaxWatchedFolders the folders of one.
	MaxWatches        = 32
	MaxWatchedFolders = 8192
)

// FileQuery names a file in a guest. Each operation reads only the fields that concern it.
type FileQuery struct {
	// Path is absolute, begins with "~/" for the user's home, or starts from the folder in which commands do.
	Path string
	// User has the rights that are used, if not the sandbox's user.
	User string
	// To is the path to rename to.
	To string
	// Mode, in octal, is that of a file that is written or a folder that is made.
	Mode string
	// Depth is how many levels are listed, if more than one.
	Depth int
	// Recursive removes or watches a folder with all that is below it.
	Recursive bool
}

// FileType says what a path is.
type FileType string

// The types. FileOther is a device, a socket or a pipe.
const (
	FileRegular FileType = "file"
	FileFolder  FileType = "dir"
	FileSymlink FileType = "symlink"
	FileOther   FileType = "other"
)

// FileInfo describes a file, and a symbolic link as itself. All of it is the guest's word.
type FileInfo struct {
	Name string `json:"name"`
	// Path is absolute.
	Path string   `json:"path"`
	Type FileType `json:"type"`
	Size int64    `json:"size"`
	// Mode is in octal, such as "0644".
	Mode string `json:"mode"`
	// Owner and Group are names, or numbers where the guest has none.
	Owner    string    `json:"owner"`
	Group    string    `json:"group"`
	Modified time.Time `json:"modified"`
	// Target is what a link holds, and TargetType what it leads to, unless it is broken.
	Target     string   `json:"target,omitempty"`
	TargetType FileType `json:"target_type,omitempty"`
	// Unreadable marks, in a list, an entry that the user may not look at or into.
	Unreadable bool `json:"unreadable,omitempty"`
}

// FileList holds a folder's entries by name, each folder before what it holds.
type FileList struct {
	Entries []FileInfo `json:"entries"`
	// Truncated says that there are more, past a limit.
	Truncated bool `json:"truncated,omitempty"`
}

// FileChange says what happened to a file.
type FileChange string

// The changes. A file that moves is FileRenamed at its old path and FileCreated at its new one.
const (
	FileCreated FileChange = "create"
	FileWritten FileChange = "write"
	FileRemoved FileChange = "remove"
	FileRenamed FileChange = "rename"
	FileChmod   FileChange = "chmod"
)

// FileEvent is one line of a watch. It has a change, or the Error that ends the watch.
type FileEvent struct {
	Change FileChange `json:"change,omitempty"`
	// Name is the path from the watched folder.
	Name  string `json:"name,omitempty"`
	Error *Error `json:"error,omitempty"`
}
