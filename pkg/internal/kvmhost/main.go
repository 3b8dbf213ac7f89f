// Command kvmhost does for the scripts in tools/kvmhost what takes Weir's own
// packages. It is no part of the product.
//
//	kvmhost probe                   succeed if a microVM boots on this machine
//	kvmhost root DIR PACKAGE...     make a root out of installed packages
//	kvmhost initramfs FILE INIT     make an initramfs that can mount a virtio disk
//	kvmhost warm                    fill the cache, and print what a boot takes from it
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/weirproject/weir/pkg/internal/cache"
	"github.com/weirproject/weir/pkg/internal/image"
	"github.com/weirproject/weir/pkg/internal/kernel"
	"github.com/weirproject/weir/pkg/internal/sandbox"
	"github.com/weirproject/weir/pkg/internal/sandbox/firecracker"
)

func main() {
	ctx := context.Background()
	err := errors.New("usage: kvmhost probe | root DIR PACKAGE... | initramfs FILE INIT | warm")
	switch args := os.Args[1:]; {
	case len(args) == 1 && args[0] == "probe":
		err = firecracker.New(firecracker.Config{}).Probe(ctx)
	case len(args) > 2 && args[0] == "root":
		err = image.CopyPackages(ctx, args[1], args[2:])
	case len(args) == 3 && args[0] == "initramfs":
		err = initramfs(args[1], args[2])
	case len(args) == 1 && args[0] == "warm":
		err = warm(ctx)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "kvmhost:", err)
		os.Exit(1)
	}
}

func initramfs(file, init string) error {
	k, err := kernel.Find("")
	if err != nil {
		return err
	}
	modules, err := k.Load("virtio_pci", "virtio_blk", "virtio_console", "crc32c_generic?", "ext4")
	if err != nil {
		return err
	}
	programs := map[string][]byte{}
	for name, path := range map[string]string{"init": init, "busybox": "/bin/busybox"} {
		if programs[name], err = os.ReadFile(path); err != nil {
			return err
		}
	}
	return os.WriteFile(file, kernel.Initramfs(programs, modules), 0o644)
}

// warm does at full speed what would take minutes under emulation.
func warm(ctx context.Context) error {
	k, err := kernel.Find("")
	if err != nil {
		return err
	}
	init, err := sandbox.FindInit()
	if err != nil {
		return err
	}
	boot, err := k.Prepare(ctx, filepath.Join(cache.Dir(), "kernels"), init)
	if err != nil {
		return err
	}
	base, err := image.BaseDisk(ctx)
	if err != nil {
		return err
	}
	_, err = fmt.Printf("%s\n%s\n%s\n", boot.ELF, boot.Initramfs, base)
	return err
}
