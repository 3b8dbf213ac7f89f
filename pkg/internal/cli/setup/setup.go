// Package setup makes a host ready to run sandboxes. Each step leaves alone
// what is there already, so all of it may be run again. It starts no sandbox,
// and must not know how its results are shown.
package setup

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"runtime"
	"strconv"

	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/daemon/config"
	"github.com/weirproject/weir/pkg/internal/daemon/statedir"
	"github.com/weirproject/weir/pkg/internal/host/diskcache"
	"github.com/weirproject/weir/pkg/internal/host/driver"
	"github.com/weirproject/weir/pkg/internal/host/driver/drivers"
	"github.com/weirproject/weir/pkg/internal/host/guestkernel"
	"github.com/weirproject/weir/pkg/internal/host/image"
	"github.com/weirproject/weir/pkg/internal/secrets/ca"
)

// Host is what to set up.
type Host struct {
	Config  *config.Config
	Release Release
	// These replace what the host has already.
	UpdateFirecracker, UpdateKernel bool
	// Programs is the folder that takes firecracker and jailer.
	Programs string
	Progress image.Progress
}

// Result is how a step ended.
type Result struct {
	Step, Detail string
	Err          error
}

type step struct {
	name string
	// forVMs marks what the namespace driver does without.
	forVMs bool
	run    func(*Host, context.Context) (string, error)
}

var steps = []step{
	{"authority", false, (*Host).authority},
	{"group", false, (*Host).group},
	{"firecracker", true, (*Host).firecracker},
	{"kernel", true, (*Host).kernel},
	{"image", true, (*Host).image},
}

// Run yields each step's result. No step needs another, so it goes on after a failure.
func (h *Host) Run(ctx context.Context) iter.Seq[Result] {
	return func(yield func(Result) bool) {
		for _, s := range steps {
			r := Result{Step: s.name}
			switch {
			case s.forVMs && !drivers.Capabilities(h.Config.Driver).VM:
				r.Detail = "not needed: the driver is " + h.Config.Driver
			case s.forVMs && runtime.GOARCH != "amd64":
				yield(Result{Step: s.name, Err: hint.With(errors.New("microVMs need an x86-64 host"), `set driver = "namespace" in weir.hcl`)})
				return
			default:
				r.Detail, r.Err = s.run(h, ctx)
			}
			if errors.Is(r.Err, os.ErrPermission) && os.Geteuid() != 0 {
				r.Err = hint.With(r.Err, "run it with sudo")
			}
			if !yield(r) || ctx.Err() != nil {
				return
			}
		}
	}
}

func (h *Host) authority(context.Context) (string, error) {
	dir := filepath.Join(h.Config.StateDir, statedir.AuthorityDir)
	if err := statedir.Check(h.Config).Authority; err != nil {
		return "", hint.With(err, statedir.Remedy)
	}
	_, err := ca.Open(dir)
	return "in " + dir, err
}

// group makes the group whose members use the daemon without root.
func (h *Host) group(ctx context.Context) (string, error) {
	name := h.Config.Developers.Group
	if _, err := strconv.Atoi(name); name == "" || err == nil {
		return "not needed: the settings name none", nil
	}
	add := fmt.Sprintf("`usermod -aG %s USER` adds a developer", name)
	if _, err := user.LookupGroup(name); err == nil {
		return name + " is there already; " + add, nil
	}
	groupadd, err := diskcache.Tool("groupadd")
	if err != nil {
		return "", err
	}
	if out, err := exec.CommandContext(ctx, groupadd, "--system", "--", name).CombinedOutput(); err != nil {
		return "", hint.With(fmt.Errorf("%w: %s", err, bytes.TrimSpace(out)), "that needs root; name a directory service's group by its number, in the settings' developers block")
	}
	return name + ", made; " + add + ", and a daemon that runs needs `weir upgrade` to notice", nil
}

func (h *Host) firecracker(ctx context.Context) (string, error) {
	vm := h.Config.VM
	program, err := diskcache.Tool(cmp.Or(vm.Firecracker, "firecracker"))
	if err == nil {
		_, err = diskcache.Tool(cmp.Or(vm.Jailer, "jailer"))
	}
	switch {
	case err == nil && !h.UpdateFirecracker:
		return program + " is there already", nil
	case err != nil && !h.UpdateFirecracker && vm.Firecracker+vm.Jailer != "":
		return "", hint.With(err, "the firecracker block of %s names it: fix that, or take it out", h.Config.Path)
	}
	sum, err := h.Release.Install(ctx, h.Programs, h.Progress)
	return fmt.Sprintf("%s in %s, from an archive with SHA-256 %s", h.Release.Version, h.Programs, sum), err
}

// kernel prefers one that is made for VMs to the host's own, which boots slowly
// and may lack a module.
func (h *Host) kernel(ctx context.Context) (string, error) {
	chosen := cmp.Or(h.Config.VM.Kernel, os.Getenv(guestkernel.Env))
	k, err := guestkernel.Find(chosen)
	note := ""
	if chosen == "" && (err != nil || !k.ForVMs() || h.UpdateKernel) {
		switch failed := guestkernel.Fetch(ctx, guestkernel.DefaultDir); {
		case failed == nil:
			k, err = guestkernel.Find("")
		case err != nil:
			err = hint.With(failed, "%s", hint.Of(err))
		default:
			note = fmt.Sprintf(" (no other was fetched: %v)", failed)
		}
	}
	if err != nil {
		return "", err
	}
	init, err := driver.FindInit()
	if err == nil {
		_, err = k.Prepare(ctx, init, false)
	}
	return k.File + note, err
}

func (h *Host) image(ctx context.Context) (string, error) {
	if err := image.CheckTools(); err != nil {
		return "", err
	}
	switch ref := cmp.Or(h.Config.Image, image.Default()); ref {
	case image.Base:
		_, err := image.BaseDisk(ctx)
		return "base, made of this host's everyday tools", err
	case driver.HostImage:
		_, _, err := image.HostDisks(ctx, []string{h.Config.StateDir})
		return "host, made of this host's programs", err
	default:
		store := image.Open("")
		if _, err := store.Find(ref); err == nil {
			return ref + " is there already", nil
		}
		_, err := store.Pull(ctx, ref, image.Options{Progress: h.Progress})
		return ref + ", pulled", err
	}
}
