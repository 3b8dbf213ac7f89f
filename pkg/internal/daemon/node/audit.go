package node

import (
	"path/filepath"
	"strings"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/daemon/gateways"
	"github.com/weirproject/weir/pkg/internal/gateway/journal"
)

// flowTally is the file, in the state folder, that counts the records which the log has yet to write.
const flowTally = "unlogged"

// journals belong to a daemon's state folder, and to the log of a `weir run`. So
// whoever uses that next writes the records which a kill has left out.
func (n *Node) journals() gateways.Journals {
	switch {
	case n.flowLog == "":
		return gateways.Journals{}
	case n.ephemeral:
		return gateways.Journals{Dir: journal.For(n.flowLog), Shared: true, Transient: n.cfg.FlowLog == "" || n.flows.Path() == ""}
	}
	return gateways.Journals{Dir: journal.For(filepath.Join(n.dir, flowTally))}
}

// Record writes a control record with its secrets masked, and returns when that is on disk.
func (n *Node) Record(ev *api.Event) {
	n.gateways.Note(ev)
	if err := n.gateways.Recorded(nil); err != nil {
		n.log.Error("a change is not in the flow log", "action", ev.Action, "actor", ev.Actor, "sandbox", ev.Sandbox, "error", err)
	}
}

// audit logs what an actor did to a sandbox or, if sb is nil, to the node, and
// returns when that is on disk.
func (n *Node) audit(sb *sandbox, actor, action, detail string) {
	n.Record(controlEvent(sb, actor, action, detail))
}

// auditOwned is audit for a disk, a snapshot or an image, whose owner may then read the record.
func (n *Node) auditOwned(owner, actor, action, detail string) {
	ev := controlEvent(nil, actor, action, detail)
	ev.Owner = owner
	n.Record(ev)
}

// note is audit for what is frequent and changes no right. It does not wait for the disk.
func (n *Node) note(sb *sandbox, actor, action, detail string) {
	n.gateways.Note(controlEvent(sb, actor, action, detail))
}

func controlEvent(sb *sandbox, actor, action, detail string) *api.Event {
	ev := &api.Event{Kind: api.KindControl, Verdict: api.VerdictAllow, Actor: actor, Action: action, Detail: detail}
	if sb != nil {
		ev.Sandbox, ev.Owner = sb.id, sb.loggedOwner
	}
	return ev
}

// failure is a control record of something that went wrong. It has the error's
// first line, since later ones quote a file.
func failure(sb *sandbox, actor, action string, err error) *api.Event {
	first, _, _ := strings.Cut(err.Error(), "\n")
	ev := controlEvent(sb, actor, action, first)
	ev.Verdict = api.VerdictError
	return ev
}
