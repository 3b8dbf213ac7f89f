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
