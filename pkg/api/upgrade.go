package api

import "time"

const (
	// DefaultUpgradeDeadline is how long open streams may go on in the old gateway.
	DefaultUpgradeDeadline = 10 * time.Minute
	// DefaultUpgradeTimeout is how long each step of an upgrade may take.
	DefaultUpgradeTimeout = 45 * time.Second
)

// UpgradeSpec asks a daemon to move to the binary that is now installed.
type UpgradeSpec struct {
	// Deadline is how long open streams may go on in the old gateway. If left
	// out, it is the upgrade_deadline of the settings. Zero ends them at once.
	Deadline *Duration `json:"deadline,omitempty"`
	// Timeout is how long the new binary may take to check itself, and to start,
	// and how long API calls that are under way may take to finish.
	Timeout Duration `json:"timeout,omitempty"`
}

// UpgradeState says how far an upgrade has come.
type UpgradeState string

// After a failed upgrade, the old binary is still serving.
const (
	UpgradeRunning UpgradeState = "running"
	UpgradeDone    UpgradeState = "done"
	UpgradeFailed  UpgradeState = "failed"
)

// Upgrade describes one attempt to move a daemon to another binary.
type Upgrade struct {
	UpgradeSpec
	ID    string       `json:"id"`
	State UpgradeState `json:"state"`
	Actor string       `json:"actor"`
	// Program is the path from which the daemon was started.
	Program string `json:"program"`
	// From and To are versions. To is known once the new binary has checked itself.
	From  string `json:"from"`
	To    string `json:"to,omitempty"`
	Error string `json:"error,omitempty"`
}
