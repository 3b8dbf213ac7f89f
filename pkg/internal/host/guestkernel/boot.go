package guestkernel

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/weirproject/weir/pkg/internal/host/diskcache"
)

// GuestModules drive Firecracker's devices and mount a guest's root. erofs
// asks for a crc32c by algorithm, which no dependency list shows.
var GuestModules = []string{
	"virtio_mmio", "virtio_blk", "virtio_net", "vmw_vsock_virtio_transport",
	"crc32c_generic?", "erofs", "overlay", "vmgenid?", "virtio_balloon?",
}

// containerModules are what container engines use for their networks and
// storage. A guest has no other modules, and none is loaded on demand.
var containerModules = strings.Fields(`
	veth? bridge? br_netfilter? tun? loop? fuse? binfmt_misc?
	nf_tables? nft_compat? nft_chain_nat? nft_ct? nft_nat? nft_masq? nft_fib_inet? nf_conntrack_netlink?
	iptable_filter? iptable_nat? iptable_raw? ipt_REJECT? ip_set_hash_net? xt_set?
	xt_addrtype? xt_comment? xt_conntrack? xt_mark? xt_MASQUERADE? xt_multiport? xt_nat? xt_tcpudp?`)

// Boot is what a VMM needs to start a guest.
type Boot struct {
	ELF, Initramfs string
}

// Prepare returns the files that boot this kernel into the program init, with
// or without what containers need. They are made once and kept in the cache.
func (k *Kernel) Prepare(ctx context.Context, init string, containers bool) (Boot, error) {
	modules := GuestModules
	if containers {
		modules = slices.Concat(modules, containerModules)
	}
	dir := filepath.Join(diskcache.Dir(), "kernels")
	kernelStamp, err := diskcache.Stamp(k.File)
	if err != nil {
		return Boot{}, err
	}
	initStamp, err := diskcache.Stamp(init)
	if err != nil {
		return Boot{}, err
	}
	boot := Boot{
		ELF:       filepath.Join(dir, "vmlinux-"+diskcache.Key(kernelStamp)),
		Initramfs: filepath.Join(dir, "initramfs-"+diskcache.Key(kernelStamp, initStamp, fmt.Sprint(modules))),
	}
	if err := diskcache.Fill(ctx, boot.ELF, k.writeELF); err != nil {
		return Boot{}, err
	}
	err = diskcache.Fill(ctx, boot.Initramfs, func(path string) error { return k.writeInitramfs(path, init, modules) })
	return boot, err
}

func (k *Kernel) writeELF(path string) error {
	image, err := os.ReadFile(k.File)
	if err != nil {
		return err
	}
	elf, err := unpack(image)
	if err != nil {
		return fmt.Errorf("cannot use %s as the guest kernel: %w; set %s to another", k.File, err, Env)
	}
	return os.WriteFile(path, elf, 0o444)
}

func (k *Kernel) writeInitramfs(path, init string, names []string) error {
	modules, err := k.Load(names...)
	if err != nil {
		return err
	}
	program, err := os.ReadFile(init)
	if err != nil {
		return err
	}
	return os.WriteFile(path, Initramfs(map[string][]byte{"init": program}, modules), 0o444)
}
