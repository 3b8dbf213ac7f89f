# The eBPF objects are committed. Only a change to bpf/ needs a C compiler.

.PHONY: bpf check-bpf
bpf:
	tools/apt-install clang llvm libbpf-dev
	GO=$(GO) bpf/build

check-bpf:
	GO=$(GO) bpf/build --check
