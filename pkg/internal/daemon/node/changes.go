package node

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/host/initclient"
)

// Limits on what a guest says of its workspace.
const (
	maxPatch     = 16 << 30
	maxCount     = 1 << 10
	maxComplaint = 4 << 10
	countTimeout = 5 * time.Minute
)

// Diff writes the work in a workspace that has not been applied, as the guest renders it.
func (n *Node) Diff(ctx context.Context, who Caller, workspace string, stat bool, out io.Writer) error {
	operation := api.WorkspacePatch
	if stat {
		operation = api.WorkspaceStat
	}
	return n.askWorkspace(ctx, who, workspace, operation, out, maxPatch)
}

// SandboxDiff is Diff for the workspace that a sandbox has.
func (n *Node) SandboxDiff(ctx context.Context, who Caller, id string, stat bool, out io.Writer) error {
	sb, err := n.find(id)
	if err != nil {
		return err
	}
	workspace := sb.record().workspace()
	if workspace == "" {
		return errorf(ErrConflict, "sandbox %s has no workspace", sb.id)
	}
	return n.Diff(ctx, who, workspace, stat, out)
}

// WorkspaceChanges counts the work in a workspace that has not been applied. That is the guest's word.
func (n *Node) WorkspaceChanges(ctx context.Context, who Caller, workspace string) (changes api.WorkspaceChanges, err error) {
	ctx, cancel := context.WithTimeout(ctx, countTimeout)
	defer cancel()
	var out bytes.Buffer
	if err = n.askWorkspace(ctx, who, workspace, api.WorkspaceCount, &out, maxCount); err == nil && json.Unmarshal(out.Bytes(), &changes) != nil {
		err = errorf(ErrConflict, "the sandbox sent a malformed count of its changes")
	}
	return changes, err
}

// askWorkspace runs an operation of api.GuestWorkspace that takes no input, and copies up to limit bytes of its output.
func (n *Node) askWorkspace(ctx context.Context, who Caller, workspace, operation string, out io.Writer, limit int64) error {
	w, release, err := n.OpenWorkspace(ctx, who, workspace)
	if err != nil {
		return err
	}
	defer release()
	if w.State == api.DiskIncomplete {
		return errorf(ErrConflict, "the first copy of workspace %s has not arrived", w.ID)
	}
	p, err := n.Exec(ctx, who.Actor, w.Sandbox, api.ExecRequest{GuestCommand: api.GuestCommand{Args: []string{api.GuestWorkspace, operation}, Dir: "/"}})
	if err != nil {
		return err
	}
	defer p.Close(ctx)
	var stderr []byte
	left := limit
	exit, err := p.Relay(ctx, func(kind api.FrameKind, payload []byte) (err error) {
		if kind == api.FrameStderr {
			stderr = append(stderr, payload[:min(len(payload), maxComplaint-len(stderr))]...)
		} else if left -= int64(len(payload)); left < 0 {
			err = fmt.Errorf("it is past the limit of %d bytes", limit)
		} else if kind == api.FrameStdout {
			_, err = out.Write(payload)
		}
		return err
	})
	if err == nil && exit.Code != 0 {
		why := strings.TrimSpace(strings.ReplaceAll(string(stderr), "weir-init: ", ""))
		err = errorf(ErrConflict, "in the sandbox, with status %d: %s", exit.Code, initclient.Printable(why, maxComplaint))
	}
	return err
}
