package api

import "time"

// weir-init numbers a sandbox's commands from one, and keeps each one's status and
// the end of its output. The daemon keeps nothing of them, so its restart loses nothing.
const (
	// MaxDetached bounds a sandbox's detached commands that run at once.
	MaxDetached = 256
	// KeptDetached and KeptAttached are how many commands that have ended stay listed.
	KeptDetached = 256
	KeptAttached = 32
	// MaxDetachedOutput and MaxAttachedOutput bound the memory for one command's
	// output, and MaxKeptOutput that for all of a sandbox's. The oldest is cut first.
	MaxDetachedOutput = 1 << 20
	MaxAttachedOutput = 128 << 10
	MaxKeptOutput     = 8 << 20
	// MaxListedArgs is how many bytes of its arguments a Command shows.
	MaxListedArgs = 512
	// MaxInput bounds the data of one Input, and InputTimeout how long a command may take to read it.
	MaxInput     = 512 << 10
	InputTimeout = 30 * time.Second
	// MaxForwards bounds the connections to one sandbox's ports that are open at once.
	MaxForwards = 256

	// HeaderSandbox and HeaderCommand, in the reply to an exec request, hold the sandbox's
	// whole id and the command's. Without the second, the command cannot be detached.
	HeaderSandbox = "Weir-Sandbox"
	HeaderCommand = "Weir-Command"
)

// CommandSpec asks for a detached command: one that no client waits for.
type CommandSpec struct {
	GuestCommand
	// Input keeps the command's standard input open, as a terminal's always is. Otherwise it is empty.
	Input bool `json:"input,omitempty"`
}

// Command describes a command that runs in a sandbox, or has. All of it is the guest's word.
type Command struct {
	ID int `json:"id"`
	// Args are cut after MaxListedArgs.
	Args []string `json:"args"`
	// Env, Dir and Tag are those of its RunRequest. Env is cut after MaxListedEnv.
	Env []string `json:"env,omitempty"`
	Dir string   `json:"dir,omitempty"`
	Tag string   `json:"tag,omitempty"`
	// PID is its process in the guest.
	PID      int       `json:"pid"`
	Terminal bool      `json:"terminal,omitempty"`
	Detached bool      `json:"detached,omitempty"`
	Started  time.Time `json:"started"`
	// Ended and Exit are left out while it runs.
	Ended time.Time  `json:"ended,omitzero"`
	Exit  *GuestExit `json:"exit,omitempty"`
}

// LogQuery asks for a command's output.
type LogQuery struct {
	// After leaves out so many bytes. An Output's Offset goes on where that one ended.
	After uint64
	// Follow waits for more, until the command ends.
	Follow bool
}

// Output is one line of a command's log. It has one member besides Offset.
type Output struct {
	// Offset counts the bytes of both streams up to this line's end, cut ones too.
	Offset uint64 `json:"offset"`
	Stdout []byte `json:"stdout,omitempty"`
	Stderr []byte `json:"stderr,omitempty"`
	// Cut counts bytes that belong here, and are no longer kept.
	Cut    uint64  `json:"cut,omitempty"`
	Expiry *Expiry `json:"expiry,omitempty"`
	// Exit is the last line once the command has ended, and Error if the log cannot go on.
	Exit  *GuestExit `json:"exit,omitempty"`
	Error *Error     `json:"error,omitempty"`
}

// Expiry warns that a sandbox's time to live is about to end a running command.
type Expiry struct {
	// Sandbox is its name, or else its id.
	Sandbox string   `json:"sandbox"`
	Left    Duration `json:"left"`
	// Fixed says that there is no daemon to ask for an extension.
	Fixed bool `json:"fixed,omitempty"`
}

// Signal is a signal for a command's process group, by its number on Linux.
type Signal struct {
	Signal int `json:"signal"`
}

// Input is data for a command's standard input.
type Input struct {
	Data []byte `json:"data,omitempty"`
	// Close ends the input after Data. A terminal gets Ctrl-D.
	Close bool `json:"close,omitempty"`
}

// ForwardRequest asks for a TCP connection to a port of the guest itself. It upgrades to
// ExecProtocol: the client's bytes go in FrameStdin and the server's in FrameStdout. An
// empty frame is a half-close, and a FrameReply says why the connection broke.
type ForwardRequest struct {
	Port uint16 `json:"port"`
}

// More kinds of frame.
const (
	// FrameDetach, from a client, leaves the command running. It is answered with FrameExit.
	FrameDetach FrameKind = iota + 32
	// FrameCut, from a guest, holds how many bytes of output are missing at this point.
	FrameCut
	// FrameExpiry, from the daemon to a client that asked for it, holds an Expiry. It is not numbered.
	FrameExpiry
	// FrameCommand, from a guest, holds a Command.
	FrameCommand
)

// The operations that take a GuestOrder. Where the guest streams, it ends with
// FrameReply or FrameExit, and leaves it to the host to close the connection: a
// VMM may drop what it has not delivered soon after the guest closes.
const (
	// GuestStart runs Command, detached, and sends its FrameCommand.
	GuestStart GuestOp = "start"
	// GuestList sends a FrameCommand for each command, oldest first.
	GuestList GuestOp = "list"
	// GuestOutput sends what is kept of a command's output.
	GuestOutput GuestOp = "output"
	// GuestJoin is GuestAttach, or without an Attachment GuestExec, for a command that is
	// there already. It begins with the kept output, and its end does not hang the command up.
	GuestJoin GuestOp = "join"
	// GuestControl applies Signal, Size or Input to a command.
	GuestControl GuestOp = "control"
	// GuestForward connects to Port, and carries the frames of a ForwardRequest.
	// The guest ends with FrameExit once both directions have ended.
	GuestForward GuestOp = "forward"
)

// GuestOrder holds the arguments of those operations.
type GuestOrder struct {
	Command   int              `json:"command,omitempty"`
	KeepInput bool             `json:"keep_input,omitempty"`
	After     uint64           `json:"after,omitempty"`
	Follow    bool             `json:"follow,omitempty"`
	Signal    int              `json:"signal,omitempty"`
	Size      *GuestWindow     `json:"size,omitempty"`
	Input     *Input           `json:"input,omitempty"`
	Port      uint16           `json:"port,omitempty"`
	Run       *GuestRunOptions `json:"run,omitempty"`
}
