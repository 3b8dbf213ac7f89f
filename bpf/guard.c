// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The guard sees every frame that a guest sends, before the bridge does. It
// passes two things: ARP for the gateway, and plain IPv4 to the gateway's MAC,
// both from the port's own MAC and address. So whatever comes later may take
// the source address for the sandbox's identity.
#include "weir.h"

#define REPORTS_PER_SECOND 10
#define REPORT_BURST 50
#define IP_FRAGMENT 0x3fff // more fragments, or an offset

enum fault {
	NONE,
	CHATTER, // what any network stack says to its link unasked: not reported
	MALFORMED,
	VLAN,
	SPOOFED_MAC,
	SPOOFED_IP,
	SPOOFED_ARP,
	NEIGHBOUR,
	OPTIONS,
	FRAGMENT,
	IPV6,
	NOT_IP,
};

struct port {
	__be32 addr;
	__u8 mac[ETH_ALEN];
	__u64 bytes_per_second; // 0: no limit
	__u64 bytes_paid, reports_paid;
	__u64 unreported; // faults past the rate of reports
};

struct report {
	__be32 port, src, dst;
	__u32 fault;
};

struct arp {
	__be16 hardware, protocol;
	__u8 hardware_len, protocol_len;
	__be16 op;
	__u8 sender_mac[ETH_ALEN];
	__be32 sender;
	__u8 target_mac[ETH_ALEN];
	__be32 target;
} __attribute__((packed));

volatile const __be32 gateway;
volatile const __u8 gateway_mac[ETH_ALEN];

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, MAX_PORTS);
	__type(key, __u32); // interface index
	__type(value, struct port);
} ports SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 1 << 18);
	__type(value, struct report);
} reports SEC(".maps");

static __always_inline int same_mac(volatile const __u8 *a, volatile const __u8 *b)
{
	__u8 differs = 0;

	for (int i = 0; i < ETH_ALEN; i++)
		differs |= a[i] ^ b[i];
	return !differs;
}

static __always_inline enum fault check_arp(struct __sk_buff *skb, struct port *port, struct report *seen)
{
	struct arp arp;

	if (bpf_skb_load_bytes(skb, ETH_HLEN, &arp, sizeof(arp)) || arp.hardware != bpf_htons(1) ||
	    arp.protocol != bpf_htons(ETH_P_IP) || arp.hardware_len != ETH_ALEN || arp.protocol_len != 4)
		return MALFORMED;
	seen->src = arp.sender;
	seen->dst = arp.target;
	if (!same_mac(arp.sender_mac, port->mac) || (arp.sender && arp.sender != port->addr))
		return SPOOFED_ARP;
	if (arp.target == port->addr) // probes for, or announces, its own address
		return CHATTER;
	return arp.target == gateway ? NONE : NEIGHBOUR;
}

static __always_inline enum fault check_ip(struct __sk_buff *skb, struct ethhdr *eth, struct port *port,
					   struct report *seen)
{
	struct iphdr ip;

	if (bpf_skb_load_bytes(skb, ETH_HLEN, &ip, sizeof(ip)) || ip.version != 4 || ip.ihl < 5)
		return MALFORMED;
	seen->src = ip.saddr;
	seen->dst = ip.daddr;
	if (!ip.saddr && eth->h_dest[0] & 1) // DHCP
		return CHATTER;
	if (ip.saddr != port->addr)
		return SPOOFED_IP;
	if (!same_mac(eth->h_dest, gateway_mac))
		return NEIGHBOUR;
	if (ip.ihl > 5)
		return OPTIONS;
	return ip.frag_off & bpf_htons(IP_FRAGMENT) ? FRAGMENT : NONE;
}

static __always_inline enum fault check(struct __sk_buff *skb, struct port *port, struct report *seen)
{
	struct ethhdr eth;

	if (bpf_skb_load_bytes(skb, 0, &eth, sizeof(eth)))
		return MALFORMED;
	if (skb->vlan_present) // the kernel has already taken the tag out of the frame
		return VLAN;
	if (!same_mac(eth.h_source, port->mac))
		return SPOOFED_MAC;
	switch (eth.h_proto) {
	case bpf_htons(ETH_P_IP):
		return check_ip(skb, &eth, port, seen);
	case bpf_htons(ETH_P_ARP):
		return check_arp(skb, port, seen);
	case bpf_htons(ETH_P_IPV6):
		return eth.h_dest[0] & 1 ? CHATTER : IPV6;
	default:
		return NOT_IP;
	}
}

SEC("tc")
int guard(struct __sk_buff *skb)
{
	const __u64 report_cost = SECOND / REPORTS_PER_SECOND;
	__u32 index = skb->ifindex;
	struct port *port = bpf_map_lookup_elem(&ports, &index);
	struct report seen = {};

	if (!port)
		return TC_ACT_SHOT;

	seen.fault = check(skb, port, &seen);
	if (seen.fault == NONE) {
		// The burst outlasts a TCP retransmission timeout, so that a
		// sender that was made to wait still reaches the full rate.
		__u64 rate = port->bytes_per_second;

		if (rate && !spend(&port->bytes_paid, skb->len * SECOND / rate, SECOND / 2))
			return TC_ACT_SHOT;
		return TC_ACT_OK;
	}
	if (seen.fault == CHATTER)
		return TC_ACT_SHOT;

	seen.port = port->addr;
	if (!spend(&port->reports_paid, report_cost, REPORT_BURST * report_cost) ||
	    bpf_ringbuf_output(&reports, &seen, sizeof(seen), 0))
		__sync_fetch_and_add(&port->unreported, 1);
	return TC_ACT_SHOT;
}
