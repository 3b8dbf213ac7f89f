package node

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/host/driver"
	"github.com/weirproject/weir/pkg/internal/host/driver/drivers"
)

// Caller is who asks for something to be made. This file holds a developer's
// sandboxes to their allowance.
type Caller struct {
	// Actor is their name in the flow log.
	Actor string
	// Owner is given to what they make. It is empty for the operator, who has no allowance to keep to.
	Owner     string
	Allowance api.Allowance
}

// Developer reports whether the caller is one.
func (who Caller) Developer() bool { return who.Owner != "" }

// Sees reports whether an owner may reach a thing of another's. The operator may reach all.
func Sees(owner, thingsOwner string) bool { return owner == "" || owner == thingsOwner }

// nameFor hides a thing's name from all but its owner. So the operator reaches a developer's
// things by id, and no developer's name can stand in for one that the operator means.
func nameFor(owner, thingsOwner, name string) string {
	if owner != thingsOwner {
		return ""
	}
	return name
}

const seeAllowance = "`weir whoami` shows what you are granted, and the operator can change that"

func forbidden(format string, args ...any) error {
	return hint.With(errorf(ErrForbidden, format, args...), seeAllowance)
}

// checkGranted refuses a policy that is not a developer's, whether or not it exists.
func (who Caller) checkGranted(policy string) error {
	granted := who.Allowance.Policies
	switch {
	case slices.Contains(granted, policy):
		return nil
	case len(granted) == 0:
		return hint.With(errorf(ErrForbidden, "%s is granted no policy", who.Owner),
			"the operator grants one with `weir developer add`, or a rule file's with `weir rules install`")
	case policy == "":
		return errorf(ErrInvalid, "name a policy: you are granted %s", strings.Join(granted, ", "))
	}
	return errorf(ErrForbidden, "the policy %.80q is not granted to %s, who has %s", policy, who.Owner, strings.Join(granted, ", "))
}

// confine returns a spec as a developer may have it, or says why they may not. It
// names each field that it passes on, so that a new one is dropped until it is listed.
// inherited is the policy of the sandbox or the snapshot that the new one comes from, if any.
func (n *Node) confine(who Caller, spec api.SandboxSpec, inherited string) (api.SandboxSpec, error) {
	if !who.Developer() {
		return spec, nil
	}
	a := who.Allowance
	out := api.SandboxSpec{
		Name: spec.Name, Policy: cmp.Or(spec.Policy, inherited), Driver: spec.Driver, Image: spec.Image, From: spec.From,
		Workspace: spec.Workspace, Volumes: spec.Volumes, Env: spec.Env, Tags: spec.Tags, User: spec.User, Dir: spec.Dir,
		Sudo: spec.Sudo, TTL: spec.TTL, Idle: spec.Idle, CPUs: spec.CPUs, Processes: spec.Processes,
		Memory: spec.Memory, Scratch: spec.Scratch, Bandwidth: spec.Bandwidth,
		Metadata: spec.Metadata, Narrow: spec.Narrow, PauseAfter: spec.PauseAfter,
	}
	if out.Policy == "" && len(a.Policies) == 1 {
		out.Policy = a.Policies[0]
	}
	// A copy is no way out of a policy that the operator has put a sandbox under.
	if err := cmp.Or(who.checkGranted(cmp.Or(inherited, out.Policy)), who.checkGranted(out.Policy)); err != nil {
		return out, err
	}
	if !slices.Contains(n.gateways.Rules().Names(), out.Policy) {
		return out, errorf(ErrInvalid, "the policy %q is granted, but the rules no longer define it", out.Policy)
	}
	if len(spec.Mounts) > 0 {
		return out, hint.With(errorf(ErrForbidden, "the daemon opens no file of the host for a developer"),
			"copy the files in, as the command line does for --mount")
	}
	switch spec.Syscalls {
	case "":
	case api.SyscallsAll:
		out.Syscalls = spec.Syscalls
	default:
		return out, errorf(ErrForbidden, "a developer cannot log fewer system calls than the policy does: leave the mode out, or choose all")
	}
	for key := range spec.Tags {
		if !strings.HasPrefix(key, api.DeveloperTagPrefix) {
			return out, hint.With(errorf(ErrForbidden, "the tag %q is the operator's to set, since rules may trust it", key),
				"a developer's tags begin with %q, as in %[1]s%s", api.DeveloperTagPrefix, key)
		}
	}
	out.Tags = map[string]string{}
	maps.Copy(out.Tags, spec.Tags)
	maps.Copy(out.Tags, a.Tags)
	if out.TTL == nil {
		if out.TTL = new(api.Duration(n.cfg.TTL)); who.checkTTL(n.cfg.TTL) != nil {
			out.TTL = &a.MaxTTL
		}
	}
	return out, who.checkTTL(time.Duration(*out.TTL))
}

// confineCopy is confine for a sandbox that comes from the sandbox or the snapshot with that id.
func (n *Node) confineCopy(ctx context.Context, who Caller, spec api.SandboxSpec, id string, s shape) (api.SandboxSpec, error) {
	if !who.Developer() {
		return spec, nil
	}
	enforced, err := n.gateways.Describe(ctx, id)
	if err = cmp.Or(err, n.checkShape(who, s)); err != nil {
		return spec, err
	}
	return n.confine(who, spec, enforced.Policy)
}

// checkTTL takes the time that a sandbox would have left. Zero is no end.
func (who Caller) checkTTL(left time.Duration) error {
	if limit := time.Duration(who.Allowance.MaxTTL); who.Developer() && limit > 0 && (left == 0 || left > limit) {
		return forbidden("your sandboxes may have at most %v left; a workspace outlives them", limit)
	}
	return nil
}

// strongEnough reports whether a developer may have a driver: the daemon's own, or one with its own kernel.
func (n *Node) strongEnough(name string) bool {
	return name == n.cfg.Driver || drivers.Capabilities(name).VM
}

// lowerDefaults sets each limit that a developer has left to a driver, whose default may be past their allowance.
func (who Caller) lowerDefaults(s *shape) {
	if !who.Developer() {
		return
	}
	a, l := who.Allowance, &s.Limits
	usual := drivers.Capabilities(s.Driver).Defaults
	l.CPUs = cmp.Or(l.CPUs, min(cmp.Or(usual.CPUs, a.MaxCPUs), a.MaxCPUs))
	l.Memory = cmp.Or(l.Memory, min(usual.Memory, a.MaxMemory))
	l.Scratch = cmp.Or(l.Scratch, min(s.defaultScratch(), a.MaxScratch))
}

// checkShape refuses a machine that a developer may not have, be it new or a copy.
func (n *Node) checkShape(who Caller, s shape) error {
	a, l := who.Allowance, s.Limits
	switch {
	case !who.Developer():
	case !n.strongEnough(s.Driver):
		return hint.With(errorf(ErrForbidden, "a developer cannot choose the driver %.80q, only %s", s.Driver, n.cfg.Driver),
			"leave out --driver; the operator sets driver in the settings")
	case l.CPUs > a.MaxCPUs:
		return forbidden("%d CPUs are past your limit of %d", l.CPUs, a.MaxCPUs)
	case l.Memory > a.MaxMemory:
		return forbidden("%d MiB of memory are past your limit of %d MiB", l.Memory>>20, a.MaxMemory>>20)
	case l.Scratch > a.MaxScratch:
		return forbidden("%d MiB of scratch space are past your limit of %d MiB", l.Scratch>>20, a.MaxScratch>>20)
	case l.Processes > driver.DefaultProcesses && !drivers.Capabilities(s.Driver).VM:
		return errorf(ErrForbidden, "%d processes are past a developer's limit of %d, on the host's kernel", l.Processes, driver.DefaultProcesses)
	}
	return nil
}

// checkCount is called with mu held. Helpers are counted apart, so that a developer
// who is at the limit can still get at their work.
func (n *Node) checkCount(who Caller, helper bool) error {
	if !who.Developer() {
		return nil
	}
	count := 0
	for _, sb := range n.sandboxes {
		if rec := sb.record(); rec.Owner == who.Owner && rec.Helper == helper {
			count++
		}
	}
	switch limit := who.Allowance.MaxSandboxes; {
	case helper && count >= max(limit, 1):
		return errorf(ErrQuota, "you have %d workspaces open already, which is your limit", count)
	case !helper && count >= limit:
		return hint.With(errorf(ErrQuota, "you have %d sandboxes already, and your limit is %d", count, limit), "end one with `weir rm`; its workspace stays")
	}
	return nil
}

// operator names a caller who is no developer, in a form that no developer's owner has.
func (who Caller) operator() string {
	if who.Developer() {
		return ""
	} else if name, isToken := strings.CutPrefix(who.Actor, "token:"); isToken {
		return "admin:" + name
	} else if name, sudo := strings.CutSuffix(who.Actor, " as root"); sudo {
		return "root:" + name
	}
	return "root"
}
