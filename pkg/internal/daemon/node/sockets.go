package node

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"os"
	"slices"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/memory"
	"github.com/weirproject/weir/pkg/internal/host/driver"
	"github.com/weirproject/weir/pkg/internal/host/hostkernel"
)

const (
	// maxGuestSockets is the most that a guest's own sockets may hold of the host's kernel.
	maxGuestSockets = 512 << 20
	// socketGrace is how long they may stay past their limit with nothing to reset.
	socketGrace = 5 * time.Second
	// slightBacklog is how much of the host's socket memory may go unexplained.
	slightBacklog = 8 << 20
)

// watchSockets bounds the sockets of the guests that share the host's kernel. A
// control group counts them, but lets them have all of the guest's memory.
// With the gateway's they stay clear of where tcp_mem presses, from which on any connection may stall.
func (n *Node) watchSockets() {
	budget, stuckSince := hostkernel.SocketBudget(), map[*sandbox]time.Time{}
	for pause := time.Duration(0); ; {
		select {
		case <-n.ctx.Done():
			return
		case <-time.After(pause):
		}
		began := time.Now()
		n.mu.Lock()
		all := slices.Collect(maps.Values(n.sandboxes))
		n.mu.Unlock()
		held, machines, total := make([]int64, len(all)), make([]driver.KernelSharer, len(all)), int64(0)
		for i, sb := range all {
			if machines[i], _ = sb.currentMachine().(driver.KernelSharer); machines[i] != nil {
				held[i] = machines[i].SocketMemory()
				total += held[i]
			}
		}
		total += addBacklogs(machines, held, total)
		if pause = min(max(100*time.Millisecond, 30*time.Since(began)), time.Second); total > budget/4 {
			pause /= 10
		}

		share, stuck := memory.FairShare(held, min(budget/2, maxGuestSockets), budget), map[*sandbox]time.Time{}
		for i, sb := range all {
			limit := min(share, cmp.Or(sb.record().Limits.Memory, math.MaxInt64)/4)
			if held[i] <= limit {
				continue
			}
			why := fmt.Sprintf("the sandbox's own sockets held more than %d MiB of the host's kernel", limit>>20)
			count, err := machines[i].ResetSockets(1 - 0.75*float64(limit)/float64(held[i]))
			if count > 0 {
				n.gateways.Log(&api.Event{
					Kind: api.KindConn, Sandbox: sb.id, Verdict: api.VerdictDeny, Reason: api.ReasonLimit, Count: count,
					Detail: why + ", so the fullest were reset",
				})
			} else if stuck[sb] = cmp.Or(stuckSince[sb], began); time.Since(stuck[sb]) > socketGrace {
				n.log.Warn("a sandbox's sockets cannot be freed", "sandbox", sb.id, "error", err)
				delete(stuck, sb)
				n.background(func() { n.discard(sb, why) })
			}
		}
		stuckSince = stuck
	}
}

// addBacklogs adds to held what waits to be accepted in each guest, and returns the sum.
// That is an estimate, so none is charged more than the host has beyond what is counted.
func addBacklogs(machines []driver.KernelSharer, held []int64, counted int64) (sum int64) {
	_, all := hostkernel.Sockets(os.Getpid())
	for i, m := range machines {
		if m != nil && all-counted > slightBacklog {
			backlog := min(m.BacklogMemory(), all-counted)
			held[i], sum = held[i]+backlog, sum+backlog
		}
	}
	return sum
}
