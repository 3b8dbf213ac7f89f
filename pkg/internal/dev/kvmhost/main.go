// Command kvmhost does for the scripts in tools/kvmhost what takes Weir's own
// packages. It is no part of the product.
//
//	kvmhost probe                   succeed if a microVM boots on this machine
//	kvmhost kernel DIR [META...]    unpack a distribution's kernel, unless DIR exists
//	kvmhost root DIR PACKAGE...     make a root out of installed packages
//	kvmhost initramfs FILE INIT     make an initramfs that can mount a virtio disk
//	kvmhost warm                    fill the cache, and print what a boot takes from it
//	kvmhost bare DIR INIT           make a guest without weir-init, and print its kernel's arguments
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/weirproject/weir/pkg/internal/host/driver"
	"github.com/weirproject/weir/pkg/internal/host/driver/firecracker"
	"github.com/weirproject/weir/pkg/internal/host/guestkernel"
	"github.com/weirproject/weir/pkg/internal/host/image"
)

func main() {
	ctx := context.Background()
	err := errors.New("usage: kvmhost probe | kernel DIR [META...] | root DIR PACKAGE... | initramfs FILE INIT | warm | bare DIR INIT")
	switch args := os.Args[1:]; {
	case len(args) == 1 && args[0] == "probe":
		err = firecracker.New(firecracker.Config{}).Probe(ctx)
	case len(args) > 1 && args[0] == "kernel":
		if _, err = os.Stat(args[1]); err != nil {
			err = guestkernel.Fetch(ctx, args[1], args[2:]...)
		}
	case len(args) > 2 && args[0] == "root":
		err = image.CopyPackages(ctx, args[1], args[2:])
	case len(args) == 3 && args[0] == "initramfs":
		err = initramfs(args[1], args[2], "virtio_pci", "virtio_blk", "virtio_console", "crc32c_generic?", "ext4")
	case len(args) == 1 && args[0] == "warm":
		var files []string
		files, err = warm(ctx)
		fmt.Println(strings.Join(files, "\n"))
	case len(args) == 3 && args[0] == "bare":
		err = bare(ctx, args[1], args[2])
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "kvmhost:", err)
		os.Exit(1)
	}
}

func initramfs(file, init string, names ...string) error {
	k, err := guestkernel.Find("")
	if err != nil {
		return err
	}
	modules, err := k.Load(names...)
	if err != nil {
		return err
	}
	programs := map[string][]byte{}
	for name, path := range map[string]string{"init": init, "busybox": "/bin/busybox"} {
		if programs[name], err = os.ReadFile(path); err != nil {
			return err
		}
	}
	return os.WriteFile(file, guestkernel.Initramfs(programs, modules), 0o644)
}

// warm does at full speed what would take minutes under emulation. It returns
// the kernel, the root disk and the initramfs without and with --sudo.
func warm(ctx context.Context) ([]string, error) {
	k, err := guestkernel.Find("")
	if err != nil {
		return nil, err
	}
	init, err := driver.FindInit()
	if err != nil {
		return nil, err
	}
	boot, err := k.Prepare(ctx, init, false)
	if err != nil {
		return nil, err
	}
	sudo, err := k.Prepare(ctx, init, true)
	if err != nil {
		return nil, err
	}
	base, err := image.BaseDisk(ctx)
	return []string{boot.ELF, base, boot.Initramfs, sudo.Initramfs}, err
}

func bare(ctx context.Context, dir, init string) error {
	files, err := warm(ctx)
	if err != nil {
		return err
	}
	fmt.Print(firecracker.KernelArgs)
	return errors.Join(os.Mkdir(dir, 0o755), os.Symlink(files[0], dir+"/vmlinux"), os.Symlink(files[1], dir+"/root"),
		initramfs(dir+"/initramfs", init, guestkernel.GuestModules...))
}
