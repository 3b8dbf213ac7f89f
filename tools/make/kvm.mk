# The tests that need KVM or another kernel. See docs/firecracker.md.

.PHONY: test-kvm test-containers bench-kvm kvm-packages
kvm-packages:
	tools/apt-install busybox-static debian-archive-keyring e2fsprogs kmod mmdebstrap qemu-system-x86 xz-utils $$(cat tools/test-packages.txt)

test-kvm: kvm-packages
	$(ROOT) tools/kvmhost/test

test-containers: kvm-packages
	$(ROOT) tools/kvmhost/test containers

bench-kvm: kvm-packages
	$(ROOT) tools/kvmhost/test bench
