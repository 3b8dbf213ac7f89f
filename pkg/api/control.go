package api

import "time"

// The control API is HTTP with JSON bodies, under /v1.
const (
	// DefaultSocket is where the daemon listens unless it is told otherwise.
	DefaultSocket = "/run/weir/weir.sock"
	// MaxControlBody bounds a request's body. A command to run may take up to
	// MaxGuestRequest.
	MaxControlBody = 1 << 20
	// ExecProtocol is what an exec request upgrades to: the frames of a
	// GuestExec operation. A FrameReply in place of FrameExit holds the error
	// that kept Weir from seeing the command end.
	ExecProtocol = "weir-exec"
	// DefaultTTL is how long a sandbox lives unless its spec says otherwise.
	DefaultTTL = time.Hour
	// MaxMetadata bounds the entries of a sandbox's metadata, and MaxMetadataBytes all their keys and values.
	MaxMetadata      = 256
	MaxMetadataBytes = 64 << 10
)

// Error is the body of a failed control request (RFC 9457).
type Error struct {
	Title  string `json:"title"`
	Status int    `json:"status"`
	Detail string `json:"detail"`
	Remedy string `json:"hint,omitempty"`
	// Code names the errno, such as "ENOENT", if the error is about a guest's file.
	// A sandbox that cannot be saved while streams to it are open gives "EBUSY".
	Code string `json:"code,omitempty"`
}

func (e *Error) Error() string { return e.Detail }

// Hint says what can be done about the error, if anything is known.
func (e *Error) Hint() string { return e.Remedy }

// Duration is a time.Duration whose JSON form is a string such as "1h30m".
type Duration time.Duration

// MarshalText implements encoding.TextMarshaler.
func (d Duration) MarshalText() ([]byte, error) { return []byte(time.Duration(d).String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Duration) UnmarshalText(text []byte) error {
	parsed, err := time.ParseDuration(string(text))
	*d = Duration(parsed)
	return err
}

// Node describes a running Weir.
type Node struct {
	Name      string   `json:"name"`
	Version   string   `json:"version"`
	RulesHash string   `json:"rules_hash"`
	Policies  []string `json:"policies"`
	Sandboxes int      `json:"sandboxes"`
	// Rules is the path that the rules are read from. It is left out in a fleet, and for a developer.
	Rules string `json:"rules,omitempty"`
	// Revoked lists the credentials that are revoked for new sandboxes too.
	Revoked []string `json:"revoked,omitempty"`
	// Stranded lists, in the reply to a reload, the sandboxes whose policy is
	// gone. They are allowed nothing.
	Stranded []string `json:"stranded,omitempty"`
	// LogKey is the public key of the flow log's checkpoints: Ed25519, in base64.
	LogKey string `json:"log_key,omitempty"`
	// Lists are those that the rules use. They are left out for a developer.
	Lists []List `json:"lists,omitempty"`
}

// SandboxSpec asks for a sandbox. Every field has a default.
type SandboxSpec struct {
	// Name works wherever the id does. No two sandboxes of one owner have one name at a time.
	Name   string `json:"name,omitempty"`
	Policy string `json:"policy,omitempty"`
	Driver string `json:"driver,omitempty"`
	Image  string `json:"image,omitempty"`
	// From names a snapshot to start from. Driver, image, mounts, user, folder,
	// limits and syscalls are then the snapshot's, and must be left out.
	From   string  `json:"from,omitempty"`
	Mounts []Mount `json:"mounts,omitempty"`
	// Workspace and Volumes are writable, and outlive the sandbox.
	Workspace *WorkspaceSpec `json:"workspace,omitempty"`
	Volumes   []VolumeMount  `json:"volumes,omitempty"`
	// Env holds K=V pairs.
	Env  []string          `json:"env,omitempty"`
	Tags map[string]string `json:"tags,omitempty"`
	User string            `json:"user,omitempty"`
	Dir  string            `json:"dir,omitempty"`
	// Sudo lets the user become root, unless the policy forbids it.
	Sudo bool `json:"sudo,omitempty"`
	// Metadata is the caller's own. No rule and no log sees it, and no copy inherits it.
	Metadata map[string]string `json:"metadata,omitempty"`
	// Narrow, if set, keeps the sandbox to some hosts from its start.
	Narrow *Narrowing `json:"narrow,omitempty"`

	// TTL is DefaultTTL if left out. Zero means until removed.
	TTL *Duration `json:"ttl,omitempty"`
	// Idle, if set, puts the sandbox to sleep on disk when it has had no
	// command and no traffic for that long.
	Idle Duration `json:"idle,omitempty"`
	// PauseAfter, if set, is when the sandbox is put to sleep, busy or not. If it cannot be saved, it is paused.
	PauseAfter Duration `json:"pause_after,omitempty"`

	CPUs      int `json:"cpus,omitempty"`
	Processes int `json:"processes,omitempty"`
	// Memory and Scratch are in bytes, Bandwidth in bytes a second.
	Memory    int64       `json:"memory,omitempty"`
	Scratch   int64       `json:"scratch,omitempty"`
	Bandwidth int64       `json:"bandwidth,omitempty"`
	Syscalls  SyscallMode `json:"syscalls,omitempty"`
}

// Mount shows a file or folder of the host to a guest, read-only.
type Mount struct {
	Source string `json:"source"`
	Target string `json:"target"`
}

// State says where a sandbox is in its life.
type State string

// The states.
const (
	StateStarting State = "starting"
	StateRunning  State = "running"
	// StatePaused keeps its memory but gets no CPU, until it is resumed.
	StatePaused State = "paused"
	// StateAsleep is on disk alone, until the next command.
	StateAsleep State = "asleep"
	// StateFailed could not be taken over when the daemon started. It has no way out, and nothing of it is deleted.
	StateFailed State = "failed"
)

// Sandbox describes a sandbox. It holds no secret.
type Sandbox struct {
	ID    string `json:"id"`
	Name  string `json:"name,omitempty"`
	State State  `json:"state"`
	// Owner is the developer who made it. It is left out for the operator's.
	Owner string `json:"owner,omitempty"`
	// Problem says why the sandbox has failed, or why its policy cannot be described.
	Problem  string            `json:"problem,omitempty"`
	Policy   string            `json:"policy"`
	Driver   string            `json:"driver"`
	Image    string            `json:"image"`
	Address  string            `json:"address,omitempty"`
	Mounts   []Mount           `json:"mounts,omitempty"`
	Tags     map[string]string `json:"tags,omitempty"`
	Metadata map[string]string `json:"metadata,omitempty"`
	// CPUs, Memory and Scratch are its limits. CPUs is left out if it may use all of the host's.
	CPUs    int   `json:"cpus,omitempty"`
	Memory  int64 `json:"memory,omitempty"`
	Scratch int64 `json:"scratch,omitempty"`
	// Workspace is the id of its workspace, if it has one.
	Workspace string        `json:"workspace,omitempty"`
	Volumes   []VolumeMount `json:"volumes,omitempty"`
	// Sudo says that its user can become root.
	Sudo bool `json:"sudo,omitempty"`
	// Entrypoint and Cmd are the image's. Exec does not apply them.
	Entrypoint []string `json:"entrypoint,omitempty"`
	Cmd        []string `json:"cmd,omitempty"`
	// PID is the host's process that holds the guest.
	PID     int       `json:"pid,omitempty"`
	Created time.Time `json:"created"`
	// Expires is left out for a sandbox that lives until it is removed.
	Expires time.Time `json:"expires,omitzero"`
	Idle    Duration  `json:"idle,omitempty"`
	// Pauses is when its PauseAfter runs out.
	Pauses time.Time `json:"pauses,omitzero"`
	// Lineage is the sandbox whose placeholders and budgets this one has: its
	// own id, unless it is a fork or a restore.
	Lineage string `json:"lineage"`

	Labels      []string     `json:"labels,omitempty"`
	CutOff      bool         `json:"cut_off,omitempty"`
	Narrowed    *Narrowing   `json:"narrowed,omitempty"`
	Credentials []Credential `json:"credentials,omitempty"`
	Budgets     []Budget     `json:"budgets,omitempty"`
	Grants      []Grant      `json:"grants,omitempty"`
}

// Credential is one of a sandbox's credentials.
type Credential struct {
	Name    string `json:"name"`
	Type    string `json:"type"`
	Revoked bool   `json:"revoked,omitempty"`
}

// Extension moves a sandbox's end.
type Extension struct {
	// By is added to the time that is left. Zero means until removed.
	By Duration `json:"by"`
	// FromNow counts By from now, whatever time was left.
	FromNow bool `json:"from_now,omitempty"`
	// PauseAfter, if set, is that of a SandboxSpec, counted from now.
	PauseAfter Duration `json:"pause_after,omitempty"`
}

// Snapshot is a sandbox's memory, scratch space and workspace, on disk.
type Snapshot struct {
	ID      string    `json:"id"`
	Name    string    `json:"name,omitempty"`
	Sandbox string    `json:"sandbox"`
	Policy  string    `json:"policy"`
	Driver  string    `json:"driver"`
	Image   string    `json:"image"`
	Created time.Time `json:"created"`
	// Size is the disk space that it takes, in bytes.
	Size int64 `json:"size"`
	// Owner is the developer who made it. It is left out for the operator's.
	Owner string `json:"owner,omitempty"`
}

// Named is the body of a request that takes only a name: that of a policy, a
// label or a snapshot.
type Named struct {
	Name string `json:"name"`
}

// GrantSpec asks for a Grant.
type GrantSpec struct {
	Host   string `json:"host"`
	Method string `json:"method,omitempty"`
	Path   string `json:"path,omitempty"`
	// For and Uses are zero for no limit.
	For  Duration `json:"for,omitempty"`
	Uses int      `json:"uses,omitempty"`
}

// Role says what a token may do.
type Role string

// The roles.
const (
	// RoleAdmin may do all that root may do on the socket.
	RoleAdmin Role = "admin"
	// RoleApprover may list and answer held requests, and nothing else.
	RoleApprover Role = "approver"
	// RoleViewer may look, and change nothing.
	RoleViewer Role = "viewer"
	// RoleDeveloper may make and use sandboxes of its own, within an Allowance.
	RoleDeveloper Role = "developer"
)

// TokenSpec asks for a Token.
type TokenSpec struct {
	Name string `json:"name"`
	Role Role   `json:"role"`
	// For is zero for a token that lasts until it is removed.
	For Duration `json:"for,omitempty"`
	// Allowance is for RoleDeveloper, which needs at least one policy in it.
	Allowance *Allowance `json:"allowance,omitempty"`
}

// Token lets its holder use the control API over TLS.
type Token struct {
	// ID is the token's name.
	ID        string     `json:"id"`
	Role      Role       `json:"role"`
	Created   time.Time  `json:"created"`
	Expires   time.Time  `json:"expires,omitzero"`
	Allowance *Allowance `json:"allowance,omitempty"`
	// Secret is given once, when the token is made. Weir keeps only its hash.
	Secret string `json:"secret,omitempty"`
}
