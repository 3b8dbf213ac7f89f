package node

import (
	"strings"

	"github.com/weirproject/weir/pkg/api"
)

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

// note is audit for what is frequent and changes no right. It does not wait for the disk.
func (n *Node) note(sb *sandbox, actor, action, detail string) {
	n.gateways.Note(controlEvent(sb, actor, action, detail))
}

func controlEvent(sb *sandbox, actor, action, detail string) *api.Event {
	ev := &api.Event{Kind: api.KindControl, Verdict: api.VerdictAllow, Actor: actor, Action: action, Detail: detail}
	if sb != nil {
		ev.Sandbox = sb.id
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
