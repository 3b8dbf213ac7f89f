package api

import "time"

// A command that is started with GuestAttach belongs to weir-init, and outlives
// its connection. Both ends number the frames that they send, from one, and keep
// each until the other's FrameReceived covers it. A later connection goes on
// from what each end has received, so the daemon between them keeps nothing.
// FrameReceived itself is not numbered.
const (
	// MaxCommandLog bounds, by FrameCost, the output that weir-init keeps for
	// one command. While that much awaits its FrameReceived, the command's writes block.
	MaxCommandLog = 2 << 20
	// MaxCommands bounds the commands that weir-init keeps at once.
	MaxCommands = 1024

	// DefaultReconnect is how long a client tries to reach a daemon that it has
	// lost, unless it asks for another time, of at most MaxReconnect.
	DefaultReconnect = 5 * time.Minute
	MaxReconnect     = time.Hour
	// ReconnectGrace is how much longer than that a command or a lease waits for its client.
	ReconnectGrace = 5 * time.Second

	// HeaderReceived, in the reply that upgrades to ExecProtocol, holds how many of the
	// client's frames the command has. Without it, the command ends with the connection.
	HeaderReceived = "Weir-Received"
)

// FrameCost is what a frame counts towards MaxCommandLog.
func FrameCost(payload []byte) int { return len(payload) + 64 }

// GuestAttachment names one connection to a command.
type GuestAttachment struct {
	// Key is the command's id, which its client chose at random.
	Key string `json:"key"`
	// Attempt counts the client's connections from one. An earlier one never
	// displaces a later one, however long it was on its way.
	Attempt uint64 `json:"attempt"`
	// Received is how many of the command's frames the client has.
	Received uint64 `json:"received,omitempty"`
	// Reconnect is how long the client tries to come back.
	Reconnect Duration `json:"reconnect"`
}
