// Package link is the protocol between the daemon and a gateway. After an
// upgrade a daemon talks to gateways of earlier releases, so methods and fields
// may be added, and any other change takes a new Version.
//
// A gateway is started with one socket, the rendezvous. The daemon sends a
// connection over it, and another after each upgrade. Its end tells the gateway
// that the daemon is dead.
package link

import (
	"encoding/json"
	"errors"
	"net"
	"net/netip"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/memory"
	"github.com/weirproject/weir/pkg/internal/base/rpc"
	"github.com/weirproject/weir/pkg/internal/gateway/budget"
	"github.com/weirproject/weir/pkg/internal/gateway/dial"
	"github.com/weirproject/weir/pkg/internal/gateway/enforce"
	"github.com/weirproject/weir/pkg/internal/policy"
	"github.com/weirproject/weir/pkg/internal/secrets/source"
)

// Version is that of the protocol.
const Version = 1

// CredentialBucket is the broker's part of the state.
const CredentialBucket = "credentials"

// large is the limit of a message with a stored value, a preview or a batch of records.
const large = 24 << 20

// Kinds are the errors that keep their identity across the link.
var Kinds = map[string]error{"not_found": enforce.ErrNotFound, "invalid": enforce.ErrInvalid, "unsupported": errors.ErrUnsupported}

// None stands for no argument, or no result.
type None = rpc.None

// What the daemon asks of a gateway, about its life.
var (
	Start = rpc.Method[Setup, None]{Name: "start", Limit: rpc.MaxMessage}
	// Serve takes the proxy's listener and the resolver's TCP and UDP sockets. A second call changes nothing.
	Serve = rpc.Method[rpc.Attached, None]{Name: "serve"}
	// Stop ends every flow for a reason, and returns when all is logged and stored.
	Stop = rpc.Method[string, None]{Name: "stop"}
	// Suspend returns when the gateway will make no call until Resume, which comes on a new connection.
	Suspend = rpc.Method[None, None]{Name: "suspend"}
	Resume  = rpc.Method[Resumption, None]{Name: "resume"}

	SetStatus    = rpc.Method[Status, None]{Name: "set_status"}
	SetSystem    = rpc.Method[dial.System, None]{Name: "set_system", Limit: rpc.MaxMessage}
	ForgetLeaves = rpc.Method[None, None]{Name: "forget_leaves"}
	// Log masks and records a batch of events, and then delivers all that the gateway has recorded.
	Log = rpc.Method[rpc.Raw, None]{Name: "log", Limit: large}
	// Mask takes the secrets out of a program's name.
	Mask = rpc.Method[string, string]{Name: "mask"}
	// JudgePacket takes the head of a packet that reached no socket.
	JudgePacket = rpc.Method[[]byte, PacketVerdict]{Name: "judge_packet"}
	Runtime     = rpc.Method[None, api.Runtime]{Name: "runtime"}
	Profile     = rpc.Method[ProfileSpec, []byte]{Name: "profile", Limit: large}
)

// What the daemon asks about sandboxes. Each is harmless to repeat, since the
// gateway may die before it has answered.
var (
	List     = rpc.Method[None, []enforce.Entry]{Name: "list"}
	Add      = rpc.Method[enforce.Spec, None]{Name: "add"}
	Remove   = rpc.Method[string, None]{Name: "remove"}
	Bind     = rpc.Method[Binding, None]{Name: "bind"}
	Describe = rpc.Method[string, api.Sandbox]{Name: "describe", Limit: 4 << 20}
	Identity = rpc.Method[string, GuestSetup]{Name: "identity", Limit: large}
	// IdleFor says for how long a sandbox has had no flow.
	IdleFor  = rpc.Method[string, time.Duration]{Name: "idle_for"}
	Change   = rpc.Method[Order, Outcome]{Name: "change", Limit: rpc.MaxMessage}
	Revoked  = rpc.Method[None, []string]{Name: "revoked"}
	Withhold = rpc.Method[Withheld, None]{Name: "withhold"}
	// Approvals gives only ids, since each preview may be large.
	Approvals      = rpc.Method[None, []string]{Name: "approvals", Limit: large}
	Approval       = rpc.Method[string, api.Approval]{Name: "approval", Limit: large}
	JudgeMCP       = rpc.Method[MCPMessage, api.MCPVerdict]{Name: "judge_mcp", Limit: rpc.MaxMessage}
	JudgeMCPOutput = rpc.Method[MCPOutput, api.MCPVerdict]{Name: "judge_mcp_output", Limit: rpc.MaxMessage}
)

// What keeps draining gateways in step with the current one.
var (
	// Follow tells a draining gateway what the current one has taken up.
	Follow = rpc.Method[Update, None]{Name: "follow", Limit: rpc.MaxMessage}
	// A draining gateway calls these, and the daemon passes them to the current one.
	Apply = rpc.Method[enforce.Delta, None]{Name: "apply"}
	Count = rpc.Method[enforce.Counts, enforce.Counts]{Name: "count", Limit: large}
	Merge = rpc.Method[Entry, None]{Name: "merge", Limit: large}
)

// What a gateway asks of the daemon.
var (
	Records = rpc.Method[rpc.Raw, None]{Name: "records", Limit: large}
	// Offer is Records for a batch that can wait. It returns false if the log is too busy for it.
	Offer = rpc.Method[rpc.Raw, bool]{Name: "offer", Limit: large}
	// Written returns the log's seq, once the kernel has every record that was delivered.
	Written = rpc.Method[None, uint64]{Name: "written"}
	SyncLog = rpc.Method[None, None]{Name: "sync_log"}
	// Admit fails with a refusal if a sink has no room for the sandbox's records.
	Admit = rpc.Method[string, None]{Name: "admit"}
	Held  = rpc.Method[api.Approval, None]{Name: "held", Limit: large}
	// HeldMCP says that the message with that Call waits for an approver.
	HeldMCP = rpc.Method[string, None]{Name: "held_mcp"}

	Get  = rpc.Method[Entry, []byte]{Name: "get", Limit: large}
	Put  = rpc.Method[Entry, None]{Name: "put", Limit: large}
	Keys = rpc.Method[string, []string]{Name: "keys", Limit: large}

	Secret = rpc.Method[string, source.Value]{Name: "secret"}
	Sign   = rpc.Method[LeafRequest, [][]byte]{Name: "sign"}
	// ListEntries returns a file with the entries of the list that has some digest.
	ListEntries = rpc.Method[string, rpc.Attached]{Name: "list_entries"}
	TempFile    = rpc.Method[None, rpc.Attached]{Name: "temp_file"}

	UDPFlow    = rpc.Method[Endpoints, rpc.Attached]{Name: "udp_flow"}
	SendPacket = rpc.Method[Packet, None]{Name: "send_packet", Limit: 4 << 10}

	BudgetTake   = rpc.Method[budget.Order, budget.Receipt]{Name: "budget_take"}
	BudgetAdd    = rpc.Method[budget.Order, None]{Name: "budget_add"}
	BudgetSpent  = rpc.Method[budget.Ref, int64]{Name: "budget_spent"}
	BudgetForget = rpc.Method[string, None]{Name: "budget_forget"}
)

// Setup is all that a new gateway needs beside the stored state.
type Setup struct {
	// Attached has the gateway's journal, if the node keeps a log. LogSeq is the log's.
	rpc.Attached
	LogSeq uint64

	Version    int
	Rules      *policy.Bundle
	SealingKey []byte
	Resolvers  []string
	System     dial.System
	Bindings   []Binding
	Withheld   Withheld
	Status     Status
	// AllSecrets has the secrets of every policy read, and not only of those that a sandbox has.
	AllSecrets bool
	Memory     memory.Limits
	// The rest stands in for the environment.
	LogLevel    string
	MaxProcs    int
	GOGC        string
	MemoryLimit int64
}

// Resumption ends a suspension. A gateway that is given a deadline drains.
type Resumption struct{ Deadline time.Time }

// Status says whether the daemon can record traffic.
type Status struct {
	LogFailed bool
	// AskAdmit is set while Admit would refuse some sandbox.
	AskAdmit bool
}

// Binding gives a sandbox its address and the id of the authority that it trusts.
// With no address, it ends the sandbox's connections.
type Binding struct {
	Sandbox   string
	Addr      netip.Addr
	Authority string
}

// Withheld is what the fleet has revoked: some credentials, or all for a reason.
type Withheld struct {
	WhyAll string
	Names  []string
}

// GuestSetup is the part of a guest's configuration that comes from the rules.
type GuestSetup struct {
	Env      []string
	Files    []api.GuestFile
	Syscalls api.SyscallPolicy
}

// Order is an operator's change.
type Order struct {
	// Action is that of the audit record which the change leaves.
	Actor, Action string
	// Sandbox is empty for a change to the node, or to what Name identifies.
	Sandbox string
	// Name is a credential, a label, a policy, or the id of a grant or an approval.
	Name   string
	Grant  api.GrantSpec
	Narrow api.Narrowing
	Rules  *policy.Bundle
	// Force lets a reload leave sandboxes without a policy.
	Force bool
}

// The actions of an Order.
const (
	ActionRevoke      = "credential.revoke"
	ActionRestore     = "credential.restore"
	ActionLabel       = "label.add"
	ActionCutOff      = "cut_off"
	ActionNarrow      = "narrow"
	ActionReconnect   = "reconnect"
	ActionSetPolicy   = "policy.set"
	ActionAddGrant    = "grant.add"
	ActionRemoveGrant = "grant.remove"
	ActionApprove     = "approval.approve"
	ActionDeny        = "approval.deny"
	ActionReload      = "rules.reload"
)

// Outcome is what an Order gives back.
type Outcome struct {
	Grant api.Grant
	// Stranded lists the sandboxes that a reload has left without a policy.
	Stranded []string
}

// MCPMessage is a message for a server in a sandbox. Call identifies it.
type MCPMessage struct {
	Call, Sandbox string
	Message       []byte
}

// MCPOutput is what a server in a sandbox has written.
type MCPOutput struct {
	Sandbox string
	api.MCPOutput
}

// Update holds changes for a draining gateway. Any part may be missing.
type Update struct {
	Rules    *policy.Bundle
	Withheld *Withheld
	// Records has the stored records of sandboxes. Of Unstored ones, which the disk
	// did not take, only what narrows counts.
	Records  map[string]json.RawMessage
	Unstored bool
	// Unbind lists sandboxes whose connections end.
	Unbind     []string
	Credential *Entry
}

// Entry is a key of the state, with its value for Put. A nil value deletes.
type Entry struct {
	Bucket, Key string
	Value       []byte
}

// LeafRequest asks for a certificate from the authority that a sandbox trusts.
type LeafRequest struct {
	Sandbox, Name string
	PublicKey     []byte
}

// PacketVerdict says that a packet's flow is relayed, or how to log and answer its refusal.
type PacketVerdict struct {
	Relayed bool
	Refused *api.Event
	Reply   []byte
}

// Endpoints are those of a UDP flow.
type Endpoints struct{ Guest, Destination netip.AddrPort }

// Packet is an IPv4 packet for a guest.
type Packet struct {
	Guest netip.Addr
	Data  []byte
}

// ProfileSpec names a Go profile. Only that of the CPU has a duration.
type ProfileSpec struct {
	Name     string
	Duration time.Duration
}

// Connect sends a gateway a new connection over its rendezvous, and returns the daemon's end.
func Connect(rendezvous *net.UnixConn) (*net.UnixConn, error) {
	near, far, err := rpc.Pair()
	if err != nil {
		return nil, err
	}
	defer far.Close()
	rights, err := rpc.Rights(far)
	if err == nil {
		_, _, err = rendezvous.WriteMsgUnix([]byte{0}, rights, nil)
	}
	if err != nil {
		return nil, errors.Join(err, near.Close())
	}
	return near, nil
}

// Accept waits for the connection that Connect sends.
func Accept(rendezvous *net.UnixConn) (*net.UnixConn, error) {
	control := make([]byte, 64)
	_, n, _, _, err := rendezvous.ReadMsgUnix(make([]byte, 1), control)
	if err != nil {
		return nil, err
	}
	files := rpc.Received(control[:n])
	if len(files) != 1 {
		return nil, errors.New("the daemon sent no connection")
	}
	defer files[0].Close()
	return rpc.Socket(files[0])
}
