package bridge

import (
	"errors"
	"fmt"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// attach puts a program on a device's ingress in place of what an earlier Weir
// left there, with no moment in between. It must run inside the namespace.
//
// Neither way uses a bpf_link, which would go with this process: the device
// owns the program, and the program its maps.
func (b *Bridge) attach(device netlink.Link, program *ebpf.Program) error {
	index := device.Attrs().Index
	if !b.clsact {
		if old, err := attachedTCX(index); err == nil {
			return attachTCX(index, program, old)
		}
	}

	err := b.links.QdiscAdd(&netlink.Clsact{QdiscAttrs: netlink.QdiscAttrs{
		LinkIndex: index, Handle: netlink.MakeHandle(0xffff, 0), Parent: netlink.HANDLE_CLSACT,
	}})
	if unlessExists(err) != nil {
		return fmt.Errorf("clsact (sch_ingress): %w", err)
	}
	err = b.links.FilterReplace(&netlink.BpfFilter{
		FilterAttrs: netlink.FilterAttrs{
			LinkIndex: index, Parent: netlink.HANDLE_MIN_INGRESS, Handle: 1, Priority: 1, Protocol: unix.ETH_P_ALL,
		},
		Fd: program.FD(), Name: "weir", DirectAction: true,
	})
	if err != nil {
		return fmt.Errorf("cls_bpf: %w", err)
	}
	return nil
}

// attachedTCX fails on kernels before 6.6.
func attachedTCX(index int) ([]link.AttachedProgram, error) {
	found, err := link.QueryPrograms(link.QueryOptions{Target: index, Attach: ebpf.AttachTCXIngress})
	if err != nil {
		return nil, err
	}
	return found.Programs, nil
}

func attachTCX(index int, program *ebpf.Program, old []link.AttachedProgram) error {
	err := link.RawAttachProgram(link.RawAttachProgramOptions{Target: index, Program: program, Attach: ebpf.AttachTCXIngress})
	if err != nil {
		return err
	}
	return detachTCX(index, old)
}

func detachTCX(index int, programs []link.AttachedProgram) error {
	for _, attached := range programs {
		program, err := ebpf.NewProgramFromID(attached.ID)
		if err != nil {
			return err
		}
		err = link.RawDetachProgram(link.RawDetachProgramOptions{Target: index, Program: program, Attach: ebpf.AttachTCXIngress})
		if err = errors.Join(err, program.Close()); err != nil {
			return err
		}
	}
	return nil
}
