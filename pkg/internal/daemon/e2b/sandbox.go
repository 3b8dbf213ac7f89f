package e2b

import (
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/client"
)

// madeKey is the entry of a sandbox's metadata that holds its made. The SDKs see
// only the sandboxes that have one, so a program that kills all it lists spares the others.
const madeKey = "weir.e2b"

// made is how a sandbox was asked for.
type made struct {
	Version    int          `json:"version"`
	Template   string       `json:"template"`
	Timeout    api.Duration `json:"timeout"`
	AutoPause  bool         `json:"auto_pause,omitempty"`
	AutoResume bool         `json:"auto_resume,omitempty"`
}

// sandbox is one that was made through this API.
type sandbox struct {
	api.Sandbox
	made made
}

func asSandbox(about api.Sandbox) (sb sandbox, ours bool) {
	sb.Sandbox = about
	sb.Metadata = maps.Clone(about.Metadata)
	delete(sb.Metadata, madeKey)
	return sb, json.Unmarshal([]byte(about.Metadata[madeKey]), &sb.made) == nil
}

// find takes only a whole id, where the daemon would take a name or a prefix too.
func find(ctx context.Context, c *client.Client, id string) (sandbox, error) {
	if sandboxID.MatchString(id) {
		about, err := c.Sandbox(ctx, id)
		if sb, ours := asSandbox(about); err != nil || ours {
			return sb, err
		}
	}
	return sandbox{}, failure(http.StatusNotFound, "there is no sandbox %.80q", id)
}

func (sb sandbox) paused() bool { return sb.State == api.StatePaused || sb.State == api.StateAsleep }

func (sb sandbox) state() string {
	if sb.paused() {
		return "paused"
	}
	return "running"
}

// never stands for no end, since the SDKs need a time.
var never = time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)

// end is when its timeout passes.
func (sb sandbox) end() time.Time {
	switch {
	case !sb.Pauses.IsZero():
		return sb.Pauses
	case !sb.Expires.IsZero():
		return sb.Expires
	}
	return never
}

// wireSandbox is a sandbox in every reply. Only those that connect a client have the tokens.
type wireSandbox struct {
	SandboxID   string            `json:"sandboxID"`
	TemplateID  string            `json:"templateID"`
	Alias       string            `json:"alias"`
	ClientID    string            `json:"clientID"`
	Domain      string            `json:"domain"`
	EnvdVersion string            `json:"envdVersion"`
	State       string            `json:"state"`
	StartedAt   time.Time         `json:"startedAt"`
	EndAt       time.Time         `json:"endAt"`
	CPUCount    int               `json:"cpuCount"`
	MemoryMB    int64             `json:"memoryMB"`
	DiskSizeMB  int64             `json:"diskSizeMB"`
	Metadata    map[string]string `json:"metadata"`
	// ExpiresAt is when a paused sandbox is removed. The SDKs need these two even if they are null.
	ExpiresAt              *time.Time `json:"expiresAt"`
	PausedRetentionSeconds *int       `json:"pausedRetentionSeconds"`

	AllowInternetAccess bool    `json:"allowInternetAccess"`
	Network             network `json:"network"`
	Lifecycle           struct {
		OnTimeout  string `json:"onTimeout"`
		AutoResume bool   `json:"autoResume"`
	} `json:"lifecycle"`

	EnvdAccessToken    string `json:"envdAccessToken,omitempty"`
	TrafficAccessToken string `json:"trafficAccessToken,omitempty"`
}

func (c *call) show(sb sandbox) wireSandbox {
	out := wireSandbox{
		SandboxID: sb.ID, TemplateID: sb.made.Template, Alias: sb.made.Template, ClientID: "weir", Domain: c.domain(),
		EnvdVersion: agentVersion, State: sb.state(), StartedAt: sb.Created, EndAt: sb.end(), Metadata: sb.Metadata,
		CPUCount: sb.CPUs, MemoryMB: sb.Memory >> 20, DiskSizeMB: sb.Scratch >> 20,
		AllowInternetAccess: sb.Narrowed == nil || len(sb.Narrowed.Hosts) > 0, Network: networkOf(sb.Narrowed),
	}
	if out.Lifecycle.OnTimeout, out.Lifecycle.AutoResume = "kill", sb.made.AutoResume; sb.made.AutoPause {
		out.Lifecycle.OnTimeout = "pause"
	}
	if sb.paused() && !sb.Expires.IsZero() {
		out.ExpiresAt = &sb.Expires
	}
	return out
}

// handOver is show with the access tokens.
func (s *server) handOver(c *call, sb sandbox) wireSandbox {
	out := c.show(sb)
	out.EnvdAccessToken, out.TrafficAccessToken = s.seal(c.apiKey, sb.ID, useAll), s.seal(c.apiKey, sb.ID, usePorts)
	return out
}
