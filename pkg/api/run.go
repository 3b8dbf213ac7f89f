package api

// Limits on a RunRequest.
const (
	// MaxRunInput bounds its input, and MaxRunCommand its arguments and environment together.
	MaxRunInput   = 4 << 20
	MaxRunCommand = 1 << 20
	// DefaultRunOutput and MaxRunOutput are how much of each stream a RunResult holds.
	DefaultRunOutput = 1 << 20
	MaxRunOutput     = 8 << 20
	// MaxCommandTag bounds its tag, and MaxListedEnv how much of its environment a Command shows.
	MaxCommandTag = 256
	MaxListedEnv  = 2 << 10
)

// HeaderIdempotencyKey makes a request to create a sandbox safe to repeat. While the sandbox
// exists, the same caller gets it again for the same key, of up to MaxIdempotencyKey characters.
const (
	HeaderIdempotencyKey = "Idempotency-Key"
	MaxIdempotencyKey    = 255
)

// RunRequest asks for a command, in plain JSON.
type RunRequest struct {
	// Args are the program and its arguments. No shell reads them.
	Args []string `json:"args"`
	// Env holds K=V pairs, which add to the sandbox's.
	Env  []string `json:"env,omitempty"`
	Dir  string   `json:"dir,omitempty"`
	User string   `json:"user,omitempty"`
	// Input is the standard input, which then ends, unless KeepInput or Terminal is set.
	Input     string `json:"input,omitempty"`
	KeepInput bool   `json:"keep_input,omitempty"`
	// Terminal gives the command a terminal of that size. All output is then Stdout.
	Terminal *GuestWindow `json:"terminal,omitempty"`
	// Timeout, if set, is when the command's process group is killed, detached or not.
	Timeout Duration `json:"timeout,omitempty"`
	// Tag is the caller's own word for the command, which Command shows.
	Tag string `json:"tag,omitempty"`
	// Detach lets the command outlive the request, which is answered at once unless it streams.
	Detach bool `json:"detach,omitempty"`
	// Stream asks for a RunEvent a line, in place of a RunResult. Nothing is cut: a slow reader holds the command up.
	Stream bool `json:"stream,omitempty"`
	// Base64 says that Input, Stdout and Stderr are in base64. Otherwise they are
	// text, and output that is not UTF-8 has U+FFFD in its place.
	Base64 bool `json:"base64,omitempty"`
	// MaxOutput is how many bytes of each stream's end are kept, if not DefaultRunOutput.
	MaxOutput int `json:"max_output,omitempty"`
}

// RunResult is what became of a command.
type RunResult struct {
	// Command is its id, as in Command.
	Command int    `json:"command"`
	PID     int    `json:"pid"`
	Stdout  string `json:"stdout"`
	Stderr  string `json:"stderr"`
	// StdoutCut and StderrCut count the bytes that are missing at the start of each.
	StdoutCut int64 `json:"stdout_cut,omitempty"`
	StderrCut int64 `json:"stderr_cut,omitempty"`
	RunExit
}

// RunExit says how a command ended. It is empty until then.
type RunExit struct {
	// ExitCode, Signal, TimedOut and OOM are as in GuestExit.
	ExitCode *int     `json:"exit_code,omitempty"`
	Signal   int      `json:"signal,omitempty"`
	TimedOut bool     `json:"timed_out,omitempty"`
	OOM      bool     `json:"oom,omitempty"`
	Refused  Refusals `json:"refused,omitzero"`
}

// RunEvent is one line of a command's stream. The first has Command and PID,
// the next ones Stdout or Stderr, and the last ExitCode or Error.
type RunEvent struct {
	Command int    `json:"command,omitempty"`
	PID     int    `json:"pid,omitempty"`
	Stdout  string `json:"stdout,omitempty"`
	Stderr  string `json:"stderr,omitempty"`
	RunExit
	Error *Error `json:"error,omitempty"`
}
