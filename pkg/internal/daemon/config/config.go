// Package config reads weir.hcl, the appliance's settings. It starts nothing
// and reads no secret.
package config

import (
	"cmp"
	"errors"
	"io/fs"
	"net/netip"
	"os"
	"time"

	"github.com/hashicorp/hcl/v2"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/audit/export"
	"github.com/weirproject/weir/pkg/internal/audit/webhook"
	"github.com/weirproject/weir/pkg/internal/base/hclfile"
	"github.com/weirproject/weir/pkg/internal/daemon/allowance"
	"github.com/weirproject/weir/pkg/internal/host/driver/drivers"
	"github.com/weirproject/weir/pkg/internal/secrets/source"
)

// Where things are unless a setting says otherwise.
const (
	DefaultPath     = "/etc/weir/weir.hcl"
	DefaultRules    = "/etc/weir/rules"
	DefaultStateDir = "/var/lib/weir"
)

// Config holds every setting.
type Config struct {
	// Path is the file that was read, if any, and Text what it held.
	Path string
	Text []byte

	Rules, StateDir, Socket string
	// FlowLog is empty for the default.
	FlowLog  string
	LogLevel string
	// Node is the appliance's name in the flow log.
	Node string
	// Resolvers is empty for the host's.
	Resolvers []netip.AddrPort

	// Driver, Image and TTL are for sandboxes that name none.
	Driver, Image string
	TTL           time.Duration
	MaxSandboxes  int
	VM            VM
	Pool          Pool
	Memory        Memory
	Disks         Disks
	Developers    Developers

	// UpgradeDeadline is how long open streams may go on after an upgrade.
	UpgradeDeadline time.Duration

	// API is nil unless the control API also listens on TCP.
	API *API
	// E2B is nil unless E2B's SDKs are served.
	E2B      *E2B
	Webhooks []webhook.Webhook
	Sinks    []*export.Config
	// Metrics is the address for metrics and health without a token, if any.
	Metrics string
	// Profiling lets root take Go profiles on the socket.
	Profiling bool
	// CA is nil unless the operator brings the certificate authority.
	CA *KeyPair
	// Fleet is nil for a host that stands alone.
	Fleet *Fleet
}

// VM says where the parts of a microVM are. What is left empty is looked for.
type VM struct {
	Kernel              string
	Firecracker, Jailer string
	BootTimeout         time.Duration
	// AlwaysBoot does without booted snapshots.
	AlwaysBoot bool
}

// Pool says how many spare sandboxes there may be, and how long each waits to be used.
type Pool struct {
	Size int
	Idle time.Duration
}

const (
	maxPoolSize     = 256
	defaultPoolIdle = 10 * time.Minute
)

// Default returns the settings of an empty file.
func Default() *Config {
	host, _ := os.Hostname() // an unnamed host is no reason to stop
	return &Config{
		Rules: DefaultRules, StateDir: cmp.Or(os.Getenv("WEIR_STATE"), DefaultStateDir), Socket: api.DefaultSocket,
		LogLevel: "info", Node: cmp.Or(host, "weir"),
		Driver: drivers.Default, TTL: api.DefaultTTL, MaxSandboxes: 1000, Disks: defaultDisks,
		Developers:      Developers{DefaultGroup, allowance.Default},
		UpgradeDeadline: api.DefaultUpgradeDeadline,
	}
}

// Load reads the file at path. With no path it reads DefaultPath, if that exists.
func Load(path string) (*Config, error) {
	if path == "" {
		if _, err := os.Stat(DefaultPath); errors.Is(err, fs.ErrNotExist) {
			return Default(), nil
		}
		path = DefaultPath
	}
	text, err := hclfile.ReadLimited(path)
	if err != nil {
		var source hclfile.Source
		source.Add(&hcl.Diagnostic{Severity: hcl.DiagError, Summary: err.Error()})
		return nil, source.Err()
	}
	return Parse(path, text)
}

// Parse is Load for a file that is already in memory.
func Parse(path string, text []byte) (*Config, error) {
	var src hclfile.Source
	c := Default()
	c.Path, c.Text = path, text
	if r := src.Parse(path, text); r != nil {
		r.SetContext(&hcl.EvalContext{Functions: source.Functions(r.Dir())})
		for _, section := range sections {
			section(c, r)
		}
		r.Close()
	}
	if err := src.Err(); err != nil {
		return nil, err
	}
	return c, nil
}

// sections decode the file, each its own attributes and blocks.
var sections = []func(*Config, *hclfile.Reader){
	(*Config).decodeNode,
	(*Config).decodeSandboxes,
	(*Config).decodeDisks,
	(*Config).decodeDevelopers,
	(*Config).decodeMemory,
	(*Config).decodeAPI,
	(*Config).decodeE2B,
	(*Config).decodeMonitoring,
	(*Config).decodeCA,
	(*Config).decodeWebhooks,
	(*Config).decodeFleet,
	func(c *Config, r *hclfile.Reader) { c.Sinks = export.Decode(r) },
}

func (c *Config) decodeNode(r *hclfile.Reader) {
	c.Rules = cmp.Or(r.File("rules"), c.Rules)
	c.StateDir = cmp.Or(r.File("state_dir"), c.StateDir)
	c.Socket = cmp.Or(r.File("socket"), c.Socket)
	c.FlowLog = r.File("flow_log")
	c.LogLevel = r.OneOf("log_level", c.LogLevel, "debug", "info", "warn", "error")
	c.Node = cmp.Or(r.String("node"), c.Node)
	c.UpgradeDeadline = r.Duration("upgrade_deadline", c.UpgradeDeadline)
	r.Each("resolvers", func(s string) error {
		server, err := netip.ParseAddrPort(s)
		if addr, bare := netip.ParseAddr(s); bare == nil {
			server, err = netip.AddrPortFrom(addr, 53), nil
		}
		if err != nil || server.Port() == 0 {
			return errors.New(`a resolver is an address, such as "192.0.2.53" or "192.0.2.53:53"`)
		}
		c.Resolvers = append(c.Resolvers, server)
		return nil
	})
}

func (c *Config) decodeSandboxes(r *hclfile.Reader) {
	c.Driver = r.OneOf("driver", c.Driver, drivers.Names()...)
	c.Image = r.String("image")
	c.TTL = r.Duration("ttl", c.TTL)
	if c.MaxSandboxes = r.Int("max_sandboxes", c.MaxSandboxes); c.MaxSandboxes == 0 {
		r.Errorf("max_sandboxes", "max_sandboxes must be at least 1")
	}
	if vm := r.Block("firecracker"); vm != nil {
		c.VM = VM{vm.File("kernel"), vm.File("program"), vm.File("jailer"), vm.Duration("boot_timeout", 0), !vm.Bool("booted_snapshots", true)}
	}
	if pool := r.Block("sandbox_pool"); pool != nil && pool.Require("size") {
		if c.Pool = (Pool{pool.Int("size", 0), pool.Duration("idle", defaultPoolIdle)}); c.Pool.Size > maxPoolSize {
			pool.Errorf("size", "a pool holds at most %d sandboxes", maxPoolSize)
		}
		if c.Pool.Idle < time.Second {
			pool.Errorf("idle", "idle must be at least 1s")
		}
	}
}
