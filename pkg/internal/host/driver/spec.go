package driver

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/weirproject/weir/pkg/api"
)

// Limits on a Spec, and what its zero values mean.
const (
	MaxMounts  = 12 // Firecracker has interrupts for no more disks
	MinMemory  = 32 << 20
	MinScratch = 4 << 20

	DefaultProcesses = 4096
	DefaultScratch   = 1 << 30
)

// HostImage names the image that is made of the host's programs and libraries.
const HostImage = "host"

// Spec describes a machine. It holds no secret, and can be stored as JSON.
type Spec struct {
	ID string `json:"id"`
	// Dir is the driver's own folder for this machine. The driver makes it.
	Dir    string  `json:"dir"`
	Image  Image   `json:"image"`
	Mounts []Mount `json:"mounts,omitempty"`
	// Disks are files with an ext4 file system, which the guest writes to and
	// which outlive it. They lie on the same file system as Dir.
	Disks   []string `json:"disks,omitempty"`
	Limits  Limits   `json:"limits"`
	Network Network  `json:"network"`
	// Private are folders of the host, like Weir's state, that the guest must
	// find empty wherever a mount or the image holds them. Dir is always one.
	Private []string `json:"private,omitempty"`
	// Sudo asks for a kernel that can run containers, where the guest has its own.
	Sudo bool `json:"sudo,omitempty"`
	// Persistent lets the machine outlive the process that started it.
	Persistent bool `json:"persistent,omitempty"`
	// Phases is told the steps of the start.
	Phases *Phases `json:"-"`
	// Later, if it is set, is given work that makes later starts faster, to do in the background.
	Later func(work func(context.Context) error) `json:"-"`
}

// Image is a read-only root. With neither Disk nor Dir, it is HostImage.
type Image struct {
	Ref string `json:"ref,omitempty"`
	// Disk is an erofs file. Dir is an unpacked tree, for the namespace driver.
	Disk string `json:"disk,omitempty"`
	Dir  string `json:"dir,omitempty"`
	// Packages is an erofs file with the package database that HostImage lacks.
	Packages string `json:"packages,omitempty"`
}

// Mount shows a file or folder of the host to the guest, read-only.
type Mount struct {
	Source string `json:"source"`
	Target string `json:"target"`
}

// Limits bound a machine. Zero means the driver's default. Sizes are in bytes.
type Limits struct {
	CPUs      int   `json:"cpus,omitempty"`
	Memory    int64 `json:"memory,omitempty"`
	Processes int   `json:"processes,omitempty"`
	Scratch   int64 `json:"scratch,omitempty"`
}

// Network says how a machine meets the bridge.
type Network struct {
	// Guest is how weir-init will be told to configure its interface.
	Guest api.GuestNetwork `json:"guest"`
	// Namespace and Tap are, for a VM, the path of the network namespace in
	// which its VMM runs, and the tap there.
	Namespace string `json:"namespace,omitempty"`
	Tap       string `json:"tap,omitempty"`
	// Plug is for the namespace driver, which calls it with the guest's new
	// network namespace. It must put one interface there, under any name.
	// Without it, the guest has only a loopback device.
	Plug func(netns *os.File) error `json:"-"`
}

// A control group takes no more than these.
const (
	maxCPUs      = 1 << 16
	maxProcesses = 1 << 22
)

// Validate reports what no driver could start.
func (s *Spec) Validate() error {
	l := s.Limits
	switch {
	case s.ID == "" || strings.ContainsAny(s.ID, "/\x00") || !filepath.IsAbs(s.Dir):
		return errors.New("a sandbox needs an id and an absolute folder")
	case l.CPUs < 0 || l.Processes < 0:
		return errors.New("the limits on CPUs and processes cannot be negative")
	case l.CPUs > maxCPUs || l.Processes > maxProcesses:
		return fmt.Errorf("a sandbox has at most %d CPUs and %d processes", maxCPUs, maxProcesses)
	case l.Memory != 0 && l.Memory < MinMemory:
		return fmt.Errorf("a sandbox needs at least %d MiB of memory", MinMemory>>20)
	case l.Scratch != 0 && l.Scratch < MinScratch:
		return fmt.Errorf("a sandbox needs at least %d MiB of scratch space", MinScratch>>20)
	case len(s.Disks) > 0 && len(s.Mounts)+len(s.Disks) > MaxMounts:
		return fmt.Errorf("%d mounts, volumes and workspaces are past the limit of %d", len(s.Mounts)+len(s.Disks), MaxMounts)
	case len(s.Mounts) > MaxMounts:
		return fmt.Errorf("%d mounts are past the limit of %d", len(s.Mounts), MaxMounts)
	}
	for i, m := range s.Mounts {
		err := m.validate()
		if slices.ContainsFunc(s.Mounts[:i], func(o Mount) bool { return path.Clean(o.Target) == path.Clean(m.Target) }) {
			err = errors.New("another mount has the same target")
		}
		if err != nil {
			return fmt.Errorf("mount %s:%s: %w", m.Source, m.Target, err)
		}
	}
	return nil
}

// CheckTarget refuses an absolute path that nothing may be mounted at.
func CheckTarget(target string) error {
	target = path.Clean(target)
	top, _, _ := strings.Cut(target[1:], "/")
	if target == "/etc" || slices.Contains([]string{"", "proc", "sys", "dev", api.WorkspaceDisk[1:]}, top) {
		return fmt.Errorf("the sandbox needs %s for itself", target)
	}
	return nil
}

func (m Mount) validate() error {
	if !filepath.IsAbs(m.Source) || !path.IsAbs(m.Target) {
		return errors.New("both paths must be absolute")
	}
	if err := CheckTarget(m.Target); err != nil {
		return err
	}
	info, err := os.Stat(m.Source)
	if err != nil {
		return err
	}
	if !info.IsDir() && !info.Mode().IsRegular() {
		return errors.New("the source must be a folder or a regular file")
	}
	return nil
}
