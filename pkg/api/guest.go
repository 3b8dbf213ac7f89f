package api

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/netip"
	"time"
)

// The host-guest protocol. The host always dials, and a connection carries one
// operation: a GuestRequest, a GuestReply, and then that operation's frames. No
// message lets a guest ask the host for anything.
const (
	// GuestProtocol is the version that both sides must speak.
	GuestProtocol = 1
	// GuestPort is the vsock port on which weir-init listens in a microVM.
	GuestPort = 52

	// MaxGuestRequest bounds the request, which may hold a whole command line.
	MaxGuestRequest = 8 << 20
	// MaxFrame bounds every other frame, in both directions.
	MaxFrame = 64 << 10
	// StdinWindow is how many FrameStdin may await their FrameStdinAck. It keeps
	// the connection free for signals while a command is not reading.
	StdinWindow = 8
)

// FrameKind says what a frame holds. A frame is its kind, a big-endian 32-bit
// length, and that many bytes.
type FrameKind byte

// The kinds of frame. Those that name a type hold it as JSON.
const (
	FrameRequest  FrameKind = iota + 1 // host: GuestRequest
	FrameReply                         // guest: GuestReply
	FrameStdin                         // host: bytes; empty at the end of input
	FrameStdinAck                      // guest: empty
	FrameStdout                        // guest: bytes
	FrameStderr                        // guest: bytes
	FrameSignal                        // host: a signal's number
	FrameResize                        // host: GuestWindow
	FrameExit                          // guest: GuestExit
	FrameSyscall                       // guest: GuestSyscall
	FrameLogged                        // host: the Seq up to which it has logged them
	FrameReceived                      // either: how many of the other's frames it has; see GuestAttach
)

// GuestOp names an operation.
type GuestOp string

// The operations.
const (
	// GuestPing only replies.
	GuestPing GuestOp = "ping"
	// GuestWarm does ahead what every sandbox of the image needs, before a booted snapshot is taken.
	GuestWarm GuestOp = "warm"
	// GuestConfigure applies Config, once, before anything can run.
	GuestConfigure GuestOp = "configure"
	// GuestRefresh applies Identity: after a restore, a pause or a change of policy.
	GuestRefresh GuestOp = "refresh"
	// GuestExec runs Command, and ends with FrameExit.
	GuestExec GuestOp = "exec"
	// GuestAttach is GuestExec for a command that outlives its connection. It runs
	// Command only if there has been none with the key of Attachment.
	GuestAttach GuestOp = "attach"
	// GuestHangUp does to the command of Attachment what the end of a GuestExec's connection does.
	GuestHangUp GuestOp = "hangup"
	// GuestCommands lists the running commands that GuestAttach started.
	GuestCommands GuestOp = "commands"
	// GuestSyscalls streams the records that the host has not yet logged. After
	// is how far it has, if it knows.
	GuestSyscalls GuestOp = "syscalls"
)

// Commands that weir-init has built in, so that they work in any image. They
// run as the workload does, with no more rights.
const (
	// GuestPack is WriteTree of its argument.
	GuestPack = "weir-init:pack"
	// GuestUnpack unpacks such a stream at its first argument or, if that is a
	// folder, at its second within it.
	GuestUnpack = "weir-init:unpack"
	// GuestLook prints a GuestView.
	GuestLook = "weir-init:look"
	// GuestExport writes the guest's root as a tar stream. It alone has a right
	// that the workload may lack: run as root, it reads every user's files.
	GuestExport = "weir-init:export"
)

// GuestUID is the user and group id of a workload that names no user.
const GuestUID = 65532

// GuestRequest opens every connection.
type GuestRequest struct {
	Version  int            `json:"version"`
	Op       GuestOp        `json:"op"`
	Config   *GuestConfig   `json:"config,omitempty"`
	Identity *GuestIdentity `json:"identity,omitempty"`
	Command  *GuestCommand  `json:"command,omitempty"`
	After    uint64         `json:"after,omitempty"`

	Attachment *GuestAttachment `json:"attachment,omitempty"`
	Order      GuestOrder       `json:"order,omitzero"`
}

// GuestReply says whether an operation has begun.
type GuestReply struct {
	Version int    `json:"version"`
	Error   string `json:"error,omitempty"`
	// After is, for GuestSyscalls, the Seq up to which a host has logged. For
	// GuestAttach, it is how many of the client's frames the command has.
	After uint64 `json:"after,omitempty"`
	// Attaches says that this weir-init knows GuestAttach.
	Attaches bool `json:"attaches,omitempty"`
	// Commands holds the keys that GuestCommands asks for.
	Commands []string `json:"commands,omitempty"`
	// Command is the id of the command that a connection has, if it is listed.
	Command int `json:"command,omitempty"`
	PID     int `json:"pid,omitempty"`
	// Missing says that the Error is about a command that is not there.
	Missing bool `json:"missing,omitempty"`
	// Hint is set by the daemon alone: what can be done about its Error.
	Hint string `json:"hint,omitempty"`
}

// GuestConfig is what stays the same for a guest's whole life.
type GuestConfig struct {
	// CA is Weir's certificate, as PEM.
	CA []byte `json:"ca,omitempty"`
	// User is NAME, UID, NAME:GROUP or UID:GID. Empty means an unprivileged user.
	User string `json:"user,omitempty"`
	// Dir is where commands start. Empty means the user's home.
	Dir       string        `json:"dir,omitempty"`
	Processes int           `json:"processes,omitempty"`
	Syscalls  SyscallPolicy `json:"syscalls"`
	Identity  GuestIdentity `json:"identity"`
	// Sudo lets User become root with the command sudo.
	Sudo  bool       `json:"sudo,omitempty"`
	Disks GuestDisks `json:"disks,omitzero"`
}

// GuestIdentity is what may change while a guest lives. A field that is left
// out stays as it was.
type GuestIdentity struct {
	Hostname string        `json:"hostname,omitempty"`
	Network  *GuestNetwork `json:"network,omitempty"`
	// Env is the base environment of later commands, as K=V. The last K wins.
	Env   []string    `json:"env,omitempty"`
	Files []GuestFile `json:"files,omitempty"`
	// Time and Entropy matter only to a guest with a kernel of its own.
	Time    time.Time `json:"time,omitzero"`
	Entropy []byte    `json:"entropy,omitempty"`
}

// GuestNetwork configures the guest's only interface. The gateway's MAC is
// MACOf its address.
type GuestNetwork struct {
	Address netip.Prefix `json:"address"`
	Gateway netip.Addr   `json:"gateway"`
	// DNS defaults to Gateway. MAC and MTU default to what the interface has.
	DNS netip.Addr `json:"dns,omitzero"`
	MAC string     `json:"mac,omitempty"`
	MTU int        `json:"mtu,omitempty"`
}

// MACOf is the MAC address of a guest or gateway with that IPv4 address.
func MACOf(addr netip.Addr) net.HardwareAddr {
	return append(net.HardwareAddr{0x06, 0x00}, addr.AsSlice()...)
}

// GuestFile is a file that belongs to the workload's user. A Path that begins
// with "~/" is in that user's home. Mode defaults to 0600.
type GuestFile struct {
	Path string `json:"path"`
	Mode uint32 `json:"mode,omitempty"`
	Data []byte `json:"data"`
}

// GuestCommand is one command to run. Env adds to the base environment; User
// and Dir default to those of the GuestConfig.
type GuestCommand struct {
	Args RawStrings `json:"args"`
	Env  RawStrings `json:"env,omitempty"`
	User string     `json:"user,omitempty"`
	Dir  string     `json:"dir,omitempty"`
	// Terminal, if set, gives the command a terminal of that size.
	Terminal *GuestWindow `json:"terminal,omitempty"`
}

// RawStrings are strings that keep their bytes in JSON, even if not UTF-8.
type RawStrings []string

// MarshalJSON implements json.Marshaler.
func (r RawStrings) MarshalJSON() ([]byte, error) {
	raw := make([][]byte, len(r))
	for i, s := range r {
		raw[i] = []byte(s)
	}
	return json.Marshal(raw)
}

// UnmarshalJSON implements json.Unmarshaler.
func (r *RawStrings) UnmarshalJSON(data []byte) error {
	var raw [][]byte
	err := json.Unmarshal(data, &raw)
	*r = nil
	for _, b := range raw {
		*r = append(*r, string(b))
	}
	return err
}

// GuestWindow is a terminal's size.
type GuestWindow struct {
	Rows uint16 `json:"rows"`
	Cols uint16 `json:"cols"`
}

// GuestExit says how a command ended.
type GuestExit struct {
	// Code is as a shell gives it: 128 plus the signal that ended the command,
	// 127 if it was not found, 126 if it could not be run.
	Code   int `json:"code"`
	Signal int `json:"signal,omitempty"`
	// OOM says that the kernel killed a process of the sandbox for want of
	// memory while the command ran, and that the command failed.
	OOM bool `json:"oom,omitempty"`
	// TimedOut says that the command was killed at its timeout.
	TimedOut bool `json:"timed_out,omitempty"`
	// Syscalls is the Seq of the last GuestSyscall made before the end.
	Syscalls uint64 `json:"syscalls,omitempty"`
	// Detached says that the command has not ended: its client has left it running.
	Detached bool `json:"detached,omitempty"`
}

// SyscallMode says which system calls are logged.
type SyscallMode string

// The modes. The empty mode means SyscallsNotable.
const (
	SyscallsOff     SyscallMode = "off"
	SyscallsNotable SyscallMode = "notable"
	SyscallsAll     SyscallMode = "all"
)

// SyscallPolicy adjusts, by name, which calls are refused and which are notable.
type SyscallPolicy struct {
	Mode  SyscallMode `json:"mode,omitempty"`
	Allow []string    `json:"allow,omitempty"`
	Deny  []string    `json:"deny,omitempty"`
	Log   []string    `json:"log,omitempty"`
}

// GuestSyscall is one record of the syscall log. Seq counts up from one, so
// that the host can tell when records are missing.
type GuestSyscall struct {
	Seq    uint64   `json:"seq"`
	Name   string   `json:"name"`
	PID    int      `json:"pid,omitempty"`
	Args   []string `json:"args,omitempty"`
	Denied bool     `json:"denied,omitempty"`
	Count  int      `json:"count,omitempty"`
	// Process is the caller's program, and Command that of the command which it descends from.
	Process   string `json:"process,omitempty"`
	Command   string `json:"command,omitempty"`
	CommandID int    `json:"command_id,omitempty"`
	// Socket is set in a record that is no call, and only says whose socket that is.
	Socket *GuestSocket `json:"socket,omitempty"`
}

// MaxProgramName is how many characters of a Process or a Command are logged.
const MaxProgramName = 200

// GuestSocket is the guest's end of a connection.
type GuestSocket struct {
	Datagram bool   `json:"datagram,omitempty"`
	Port     uint16 `json:"port"`
}

const frameHeader = 5

// WriteFrame sends one frame in one Write.
func WriteFrame(w io.Writer, kind FrameKind, payload []byte) error {
	if limit := frameLimit(kind); len(payload) > limit {
		return fmt.Errorf("a message of %d bytes is past the limit of %d", len(payload), limit)
	}
	frame := make([]byte, frameHeader, frameHeader+len(payload))
	frame[0] = byte(kind)
	binary.BigEndian.PutUint32(frame[1:], uint32(len(payload)))
	_, err := w.Write(append(frame, payload...))
	return err
}

// WriteMessage sends v as JSON in one frame.
func WriteMessage(w io.Writer, kind FrameKind, v any) error {
	payload, err := json.Marshal(v)
	if err != nil {
		return err
	}
	return WriteFrame(w, kind, payload)
}

// ReadFrame reads one frame, and refuses a payload past limit unread.
func ReadFrame(r io.Reader, limit int) (FrameKind, []byte, error) {
	var header [frameHeader]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return 0, nil, err
	}
	size := binary.BigEndian.Uint32(header[1:])
	if uint64(size) > uint64(limit) {
		return 0, nil, fmt.Errorf("a message of %d bytes is past the limit of %d", size, limit)
	}
	payload := make([]byte, size)
	_, err := io.ReadFull(r, payload)
	if err == io.EOF {
		err = io.ErrUnexpectedEOF
	}
	return FrameKind(header[0]), payload, err
}

// ReadMessage reads one frame, which must be of the given kind, into v.
func ReadMessage(r io.Reader, kind FrameKind, v any) error {
	got, payload, err := ReadFrame(r, frameLimit(kind))
	if err != nil {
		return err
	}
	if got != kind {
		return fmt.Errorf("a message of kind %d came in place of kind %d", got, kind)
	}
	return json.Unmarshal(payload, v)
}

func frameLimit(kind FrameKind) int {
	if kind == FrameRequest {
		return MaxGuestRequest
	}
	return MaxFrame
}
