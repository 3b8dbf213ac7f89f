// Package guestkernel turns a distribution's Linux kernel into what Firecracker
// boots: an ELF file and an initramfs. It compiles nothing, and knows nothing
// of sandboxes or of what the init program does.
package guestkernel

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/weirproject/weir/pkg/internal/base/hint"
)

// Env names the variable that says where the guest kernel is, when no setting does.
const Env = "WEIR_KERNEL"

// DefaultDir is where `weir setup` unpacks a kernel.
const DefaultDir = "/var/lib/weir/kernel"

const remedy = "run `weir setup`, or set " + Env +
	" to a kernel file or to a folder that holds an unpacked kernel package"

// Kernel is a kernel on the host's disk.
type Kernel struct {
	// File is a bzImage or an ELF.
	File string
	// Release is the version in the file's name, if it has one.
	Release string
	// Modules is the folder of its modules. Without one, everything that a
	// guest needs must be built in.
	Modules string
}

// Find returns the kernel at path: a kernel file, or a folder with boot/ and
// lib/modules/. An empty path means $WEIR_KERNEL, or else the one in
// DefaultDir, or else the host's own.
func Find(path string) (*Kernel, error) {
	if path = cmp.Or(path, os.Getenv(Env)); path == "" {
		if k, err := Find(DefaultDir); err == nil {
			return k, nil
		}
		path = "/"
	}
	info, err := os.Stat(path)
	if err != nil {
		return nil, hint.With(fmt.Errorf("no guest kernel: %w", err), remedy)
	}
	if path, err = filepath.Abs(path); err != nil {
		return nil, err
	}
	if !info.IsDir() {
		return describe(path), nil
	}

	entries, _ := os.ReadDir(filepath.Join(path, "boot")) // no folder, no kernels
	var found []*Kernel
	for _, entry := range entries {
		if k := describe(filepath.Join(path, "boot", entry.Name())); k.Modules != "" {
			found = append(found, k)
		}
	}
	if len(found) == 0 {
		return nil, hint.With(fmt.Errorf("no guest kernel: %s has no vmlinuz-* with modules", filepath.Join(path, "boot")), remedy)
	}
	return slices.MaxFunc(found, prefer), nil
}

func describe(file string) *Kernel {
	k := &Kernel{File: file}
	release, ok := strings.CutPrefix(filepath.Base(file), "vmlinuz-")
	if !ok {
		return k
	}
	k.Release = release
	for _, lib := range []string{"lib", "usr/lib"} {
		dir := filepath.Join(filepath.Dir(file), "..", lib, "modules", release)
		if _, err := os.Stat(dir); err == nil {
			k.Modules = dir
			break
		}
	}
	return k
}

// prefer orders kernels: those made for VMs boot faster, and then newer is better.
func prefer(a, b *Kernel) int {
	switch {
	case a.ForVMs() == b.ForVMs():
		return slices.Compare(a.version(), b.version())
	case a.ForVMs():
		return 1
	}
	return -1
}

// ForVMs tells whether the kernel is a flavour for virtual machines, or was fetched as one.
func (k *Kernel) ForVMs() bool {
	return strings.Contains(k.Release, "-cloud") || strings.HasSuffix(k.Release, "-kvm") || strings.HasPrefix(k.File, DefaultDir+"/")
}

var digits = regexp.MustCompile(`\d+`)

func (k *Kernel) version() (numbers []int) {
	for _, text := range digits.FindAllString(k.Release, -1) {
		n, _ := strconv.Atoi(text)
		numbers = append(numbers, n)
	}
	return numbers
}
