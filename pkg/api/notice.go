package api

import "time"

const (
	// NoticeSchema is the version of a webhook's body.
	NoticeSchema = 1
	// NoticeHeld is the type of the notice that a request waits for approval.
	NoticeHeld = "approval.requested"
)

// Notice is the body of a webhook in the format "json".
type Notice struct {
	Schema    int       `json:"schema"`
	Type      string    `json:"type"`
	Timestamp time.Time `json:"timestamp"`
	Node      string    `json:"node"`
	Data      Approval  `json:"data"`
}
