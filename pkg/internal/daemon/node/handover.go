package node

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"

	"github.com/weirproject/weir/pkg/internal/daemon/fleet"
	"github.com/weirproject/weir/pkg/internal/daemon/gateways"
	"github.com/weirproject/weir/pkg/internal/daemon/statedir"
	"github.com/weirproject/weir/pkg/internal/host/bridge"
	"github.com/weirproject/weir/pkg/internal/policy"
)

// HandoverVersion is the version of a Handover's State.
const HandoverVersion = 1

// Handover is what a node leaves to the next binary.
type Handover struct {
	State json.RawMessage
	Files map[string]*os.File
}

// handover is a Handover, decoded. A node that starts afresh has the zero value.
type handover struct {
	Version  int                  `json:"version"`
	Gateways []gateways.Suspended `json:"gateways"`
	// Rules are those in force, which may no longer be those on disk.
	Rules *policy.Bundle `json:"rules"`

	files map[string]*os.File
}

func readHandover(h *Handover) (*handover, error) {
	if h == nil {
		return &handover{}, nil
	}
	from := &handover{files: h.Files}
	if err := json.Unmarshal(h.State, from); err != nil {
		return nil, fmt.Errorf("what the last daemon handed over: %w", err)
	}
	return from, checkHandoverVersion(from.Version)
}

func checkHandoverVersion(version int) error {
	if version != HandoverVersion {
		return fmt.Errorf("the running daemon hands over in version %d, and this one takes version %d; restart it instead", version, HandoverVersion)
	}
	return nil
}

// Check finds what would keep a node from taking over from one that hands over
// in some version. It touches no state.
func Check(ctx context.Context, o Options, version int) error {
	if err := checkHandoverVersion(version); err != nil {
		return err
	}
	if err := statedir.Check(o.Config).Err(); err != nil {
		return err
	}
	path := o.Config.Rules
	if o.Config.Fleet != nil {
		path = fleet.RulesDir(fleetDir(o.Config))
	}
	rules, err := LoadRules(ctx, o.Config, path)
	if err != nil {
		return err
	}
	if _, err := OwnAuthority(o.Config); err != nil {
		return err
	}
	if err := bridge.CheckHost(); err != nil {
		return err
	}
	return gateways.Try(ctx, o.Log, rules, resolvers(o.Config))
}

// Detach closes the node for an upgrade, and leaves its gateways suspended and
// its listeners open. After an error, nothing has changed.
func (n *Node) Detach(context.Context) (*Handover, error) {
	listeners, err := n.bridge.Files()
	if err != nil {
		return nil, err
	}
	n.leaving, n.hasSuccessor = &handover{Version: HandoverVersion, files: maps.Clone(listeners)}, true
	if err := n.Close(); err != nil {
		n.log.Error("the daemon did not close cleanly before the upgrade", "error", err)
	}
	n.leaving.Rules = n.gateways.Rules().Bundle
	state, _ := json.Marshal(n.leaving) // it holds only plain data
	return &Handover{State: state, Files: n.leaving.files}, nil
}
