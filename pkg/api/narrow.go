package api

// MaxNarrowedHosts bounds the patterns of a Narrowing.
const MaxNarrowedHosts = 256

// Narrowing keeps a sandbox to some of the hosts that its policy allows, for good. No rule,
// grant or change of policy lifts it, and its forks and snapshots have it too.
type Narrowing struct {
	// Hosts are patterns, as in a rule. With none, the sandbox reaches nothing.
	Hosts []string `json:"hosts"`
}
