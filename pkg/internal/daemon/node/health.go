package node

import (
	"errors"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/audit/metrics"
	"github.com/weirproject/weir/pkg/internal/daemon/gateways"
)

// Metrics returns the node's metrics, with every event so far counted.
func (n *Node) Metrics() *metrics.Meter {
	n.gateways.Flush()
	return n.meter
}

// Ready says why the node cannot serve traffic, if it cannot. Anyone may ask,
// so the reason names no path.
func (n *Node) Ready() error {
	switch {
	case n.ctx.Err() != nil:
		return errClosing
	case !n.gateways.Stats().Up:
		return errors.New("the gateway is not running")
	case n.flows.Err() != nil:
		return errors.New("the flow log cannot be written, so traffic is refused")
	case time.Now().After(n.authorities.ring.Current().Expires()):
		return errors.New("the certificate authority has expired")
	}
	return nil
}

func (n *Node) addGauges() {
	m := n.meter
	flag := func(b bool) float64 {
		if b {
			return 1
		}
		return 0
	}
	m.Gauge("weir_ready", "1 if traffic can be served.", func() float64 { return flag(n.Ready() == nil) })
	m.Gauge("weir_rules_reload_failed", "1 if the last reload was refused, so that the rules on disk are not those in force.",
		func() float64 { return flag(n.staleRules.Load()) })
	m.Gauge("weir_ca_expiry_timestamp_seconds", "When the first certificate authority in use expires.", func() float64 {
		first := n.authorities.ring.Current().Expires().Unix()
		for _, ca := range n.authorities.ring.All() {
			first = min(first, ca.Expires().Unix())
		}
		return float64(first)
	})
	m.Gauge("weir_sandboxes_limit", "The setting max_sandboxes.", func() float64 { return float64(n.cfg.MaxSandboxes) })
	m.Gauge("weir_approvals_held", "Requests that wait for an approver.", func() float64 { return float64(n.gateways.CountHeld(n.ctx)) })
	m.Gauge("weir_secrets_unavailable", "Credentials, sinks and webhooks whose secret could not be read since the start.",
		func() float64 { return float64(n.secrets.missing.Load()) })
	m.Gauge("weir_gateways_draining", "Gateways that finish their connections after an upgrade.", func() float64 { return float64(n.gateways.Stats().Draining) })
	m.Counter("weir_gateway_restarts_total", "Gateways that have died.", func() float64 { return float64(n.gateways.Stats().Restarts) })
	n.addMemoryGauges()
	n.addListGauges()
	m.Sinks(n.sinks.Failures)
	m.Process("weir_gateway", func() (int, error) {
		if stats := n.gateways.Stats(); stats.Up {
			return stats.PIDs[0], nil
		}
		return 0, gateways.ErrDown
	})
	m.Gauge("weir_snapshots", "Snapshots on disk.", func() float64 { return float64(len(n.Snapshots(""))) })
	for _, state := range []api.State{api.StateStarting, api.StateRunning, api.StatePaused, api.StateAsleep, api.StateFailed} {
		m.Gauge("weir_sandboxes", "Sandboxes, by state.", func() (count float64) {
			for _, sb := range n.allSandboxes() {
				count += flag(sb.state() == state)
			}
			return count
		}, "state", string(state))
	}
}
