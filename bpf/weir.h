// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What both programs share. The numbers have twins in pkg/internal/host/bridge.
#pragma once

#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/ip.h>
#include <linux/pkt_cls.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#define MAX_PORTS 1023 // a Linux bridge takes no more
#define SECOND 1000000000ULL

char LICENSE[] SEC("license") = "Dual MIT/GPL";

// Each object names what it was made from, for `make check-bpf`.
asm(".pushsection .made_from\n.asciz \"" MADE_FROM "\"\n.popsection");

// spend is a token bucket in one word. *paid_until is the time up to which the
// allowance is used, and may run ahead of the clock by burst nanoseconds.
static __always_inline int spend(__u64 *paid_until, __u64 cost, __u64 burst)
{
	__u64 now = bpf_ktime_get_ns();

	if (*paid_until < now)
		*paid_until = now;
	if (*paid_until - now > burst)
		return 0;
	__sync_fetch_and_add(paid_until, cost);
	return 1;
}
