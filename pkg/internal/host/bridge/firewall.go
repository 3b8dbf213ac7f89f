package bridge

import (
	"encoding/binary"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/google/nftables/xt"
)

const queueNumber = 0

// setFirewall writes the one table of the bridge's namespace, inside which it
// must run:
//
//	input:   policy drop; mark steered accept; mark queued queue
//	forward: policy drop
//
// The queue has no bypass: with nobody reading it, it drops.
func setFirewall() error {
	if setFirewallWith(&expr.Queue{Num: queueNumber}) == nil {
		return nil
	}
	// Some kernels have only xtables' target: {queue, queues, flags}.
	info := xt.Unknown(make([]byte, 8))
	binary.NativeEndian.PutUint16(info, queueNumber)
	binary.NativeEndian.PutUint16(info[2:], 1)
	return setFirewallWith(&expr.Target{Name: "NFQUEUE", Rev: 3, Info: &info})
}

func setFirewallWith(queue expr.Any) error {
	conn, err := nftables.New()
	if err != nil {
		return err
	}
	// One transaction replaces whatever an earlier Weir left.
	table := conn.AddTable(&nftables.Table{Family: nftables.TableFamilyIPv4, Name: "weir"})
	conn.DelTable(table)
	conn.AddTable(table)

	drop := nftables.ChainPolicyDrop
	chain := func(name string, hook *nftables.ChainHook) *nftables.Chain {
		return conn.AddChain(&nftables.Chain{
			Table: table, Name: name, Type: nftables.ChainTypeFilter,
			Hooknum: hook, Priority: nftables.ChainPriorityFilter, Policy: &drop,
		})
	}
	chain("forward", nftables.ChainHookForward)
	input := chain("input", nftables.ChainHookInput)
	onMark := func(mark uint32, action expr.Any) {
		conn.AddRule(&nftables.Rule{Table: table, Chain: input, Exprs: []expr.Any{
			&expr.Meta{Key: expr.MetaKeyMARK, Register: 1},
			&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: binary.NativeEndian.AppendUint32(nil, mark)},
			action,
		}})
	}
	onMark(markSteered, &expr.Verdict{Kind: expr.VerdictAccept})
	onMark(markQueued, queue)
	return conn.Flush()
}
