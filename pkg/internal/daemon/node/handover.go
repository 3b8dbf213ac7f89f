package node

import (
	"context"
	"encoding/json"
	"os"

	"github.com/weirproject/weir/pkg/api"
)

// HandoverVersion is the version of a Handover's State.
const HandoverVersion = 1

// Handover is what a node leaves to the next binary.
type Handover struct {
	State json.RawMessage
	Files map[string]*os.File
}

// Check finds what would keep a node from opening, and touches no state.
func Check(_ context.Context, o Options, _ int) error {
	_, err := LoadRules(o.Config.Rules)
	return err
}

// Detach closes the node for an upgrade. While the gateway is part of this
// process, its connections end with it.
func (n *Node) Detach(context.Context) (*Handover, error) { return &Handover{}, n.Close() }

// Record writes a control record.
func (n *Node) Record(ev *api.Event) {
	ev.Detail = n.mask(ev.Detail)
	n.flows.Record(ev)
}
