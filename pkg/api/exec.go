package api

// MaxExecRefusals is how many kinds of refusal an ExecExit lists.
const MaxExecRefusals = 10

// ExecExit is the payload of the daemon's FrameExit.
type ExecExit struct {
	GuestExit
	Refused Refusals `json:"refused,omitzero"`
}

// Refusals is what a sandbox was refused while one of its commands ran.
type Refusals struct {
	// Latest holds the most recent kinds, oldest first.
	Latest []Refusal `json:"latest,omitempty"`
	// Earlier counts the refusals that Latest has no room for.
	Earlier int `json:"earlier,omitempty"`
}

// Refusal stands for Count refusals with one cause and destination. Its
// other fields are the last one's, as in its Event but shortened.
type Refusal struct {
	ID       string `json:"id"`
	Reason   Reason `json:"reason"`
	Rule     string `json:"rule,omitempty"`
	Detector string `json:"detector,omitempty"`
	Host     string `json:"host,omitempty"`
	Port     uint16 `json:"port,omitempty"`
	// Action is an HTTP method, "lookup", a system call or a protocol.
	Action string `json:"action,omitempty"`
	Path   string `json:"path,omitempty"`
	Detail string `json:"detail,omitempty"`
	Count  int    `json:"count"`
}

// ExecRequest is the body of an exec request.
type ExecRequest struct {
	GuestCommand
	// Attach asks for a command that outlives the daemon. The command is run only
	// if there has been none with that key. With no Args, none is ever started.
	Attach *GuestAttachment `json:"attach,omitempty"`
	// Join, in place of Args, is the id of a command to connect to. Its kept output comes first,
	// and it runs on when the client leaves. If it has a terminal, that gets the size in Terminal.
	Join int `json:"join,omitempty"`
}

// LeaseRequest is the body of a lease request.
type LeaseRequest struct {
	SandboxSpec
	// Hold asks for a lease that outlives the daemon.
	Hold *LeaseHold `json:"hold,omitempty"`
}

// LeaseHold names a lease, so that its client can come back to it.
type LeaseHold struct {
	// Key is the lease's id, which its client chose at random. A request with the
	// key of a live lease takes that over, and starts nothing.
	Key string `json:"key"`
	// Reconnect is how long the client tries to come back.
	Reconnect Duration `json:"reconnect"`
	// Resume says that no sandbox is to be started if the lease is gone.
	Resume bool `json:"resume,omitempty"`
}
