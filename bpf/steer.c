// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Steering sees what the guard has passed, as the bridge device takes it in.
// It hands TCP to the proxy and port 53 to the resolver without touching a
// packet, and marks the rest for the queue. It runs on the bridge and not on
// the ports because br_netfilter forgets a socket that was assigned earlier.
#include "weir.h"

#define MARK_STEERED 1 // both marks route to the local stack
#define MARK_QUEUED 3

// Per sandbox. They keep a flood out of the buffers that all sandboxes share.
#define SYNS_PER_SECOND 2000
#define SYN_BURST 2000
#define QUERIES_PER_SECOND 1000
#define QUERY_BURST 1000
#define QUEUED_PER_SECOND 100
#define QUEUED_BURST 200

#define ICMP_UNREACHABLE 3
#define TCP_FLAGS_AT (ETH_HLEN + sizeof(struct iphdr) + 13) // the guard passes no IP options
#define TCP_SYN 2
#define QUERY_SIZE 1280 // what is larger counts as several

enum listener { PROXY, DNS_TCP, DNS_UDP, LISTENERS };

struct allowance {
	__u64 syns_paid, queries_paid, queued_paid;
	__u64 dropped;
};

struct {
	__uint(type, BPF_MAP_TYPE_SOCKMAP);
	__uint(max_entries, LISTENERS);
	__type(key, __u32);
	__type(value, __u64);
} listeners SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, MAX_PORTS);
	__type(key, __be32); // the guest's address
	__type(value, struct allowance);
} allowances SEC(".maps");

// assign gives the packet to a socket, which it releases.
static __always_inline int assign(struct __sk_buff *skb, struct bpf_sock *sk)
{
	long err = bpf_sk_assign(skb, sk, 0);

	bpf_sk_release(sk);
	return err ? TC_ACT_SHOT : TC_ACT_OK;
}

// A closed socket leaves the map by itself: while Weir is down, all is dropped.
static __always_inline int hand_to(struct __sk_buff *skb, __u32 listener)
{
	struct bpf_sock *sk = bpf_map_lookup_elem(&listeners, &listener);

	return sk ? assign(skb, sk) : TC_ACT_SHOT;
}

// connected says whether a TCP flow has its own socket, which the stack will
// find again.
static __always_inline int connected(struct __sk_buff *skb, struct bpf_sock_tuple *flow)
{
	struct bpf_sock *sk = bpf_skc_lookup_tcp(skb, flow, sizeof(flow->ipv4), BPF_F_CURRENT_NETNS, 0);
	int found;

	if (!sk)
		return 0;
	found = sk->state != BPF_TCP_LISTEN;
	bpf_sk_release(sk);
	return found;
}

// relay_of returns the socket that relays a UDP flow, if there is one. Between
// its bind and its connect, another flow's socket matches too. So this compares
// the peer, and the caller must not leave the stack to look again.
static __always_inline struct bpf_sock *relay_of(struct __sk_buff *skb, struct bpf_sock_tuple *flow)
{
	struct bpf_sock *sk = bpf_sk_lookup_udp(skb, flow, sizeof(flow->ipv4), BPF_F_CURRENT_NETNS, 0);

	if (!sk || (sk->dst_ip4 == flow->ipv4.saddr && sk->dst_port == flow->ipv4.sport))
		return sk;
	bpf_sk_release(sk);
	return 0;
}

// queries counts the datagrams of a segmented send, which arrive as one buffer.
static __always_inline __u64 queries(struct __sk_buff *skb)
{
	__u32 size = skb->gso_size;

	return 1 + skb->len / (size && size < QUERY_SIZE ? size : QUERY_SIZE);
}

SEC("tc")
int steer(struct __sk_buff *skb)
{
	struct bpf_sock_tuple flow = {};
	struct allowance *allowance;
	struct {
		struct iphdr ip;
		union {
			__be16 ports[2];
			__u8 icmp_type;
		};
	} head = {};
	__u8 flags = 0;
	int dns;

	if (skb->protocol != bpf_htons(ETH_P_IP))
		return TC_ACT_OK; // ARP for the gateway
	if (bpf_skb_load_bytes(skb, ETH_HLEN, &head, sizeof(head)) &&
	    bpf_skb_load_bytes(skb, ETH_HLEN, &head.ip, sizeof(head.ip)))
		return TC_ACT_SHOT;
	flow.ipv4.saddr = head.ip.saddr;
	flow.ipv4.daddr = head.ip.daddr;
	flow.ipv4.sport = head.ports[0];
	flow.ipv4.dport = head.ports[1];
	dns = flow.ipv4.dport == bpf_htons(53);

	skb->mark = MARK_STEERED;
	if (head.ip.protocol == IPPROTO_TCP && connected(skb, &flow))
		return TC_ACT_OK;

	allowance = bpf_map_lookup_elem(&allowances, &flow.ipv4.saddr);
	if (!allowance)
		return TC_ACT_SHOT;
	if (head.ip.protocol == IPPROTO_TCP) {
		bpf_skb_load_bytes(skb, TCP_FLAGS_AT, &flags, 1);
		if (flags & TCP_SYN && !spend(&allowance->syns_paid, SECOND / SYNS_PER_SECOND, SECOND / SYNS_PER_SECOND * SYN_BURST))
			goto flood;
		return hand_to(skb, dns ? DNS_TCP : PROXY);
	}
	if (head.ip.protocol == IPPROTO_UDP && dns) {
		if (spend(&allowance->queries_paid, queries(skb) * SECOND / QUERIES_PER_SECOND, SECOND / QUERIES_PER_SECOND * QUERY_BURST))
			return hand_to(skb, DNS_UDP);
		goto flood;
	}
	if (head.ip.protocol == IPPROTO_UDP) {
		struct bpf_sock *relay = relay_of(skb, &flow);

		if (relay)
			return assign(skb, relay);
	}
	if (head.ip.protocol == IPPROTO_ICMP && head.icmp_type == ICMP_UNREACHABLE)
		return TC_ACT_SHOT; // the guest's kernel, answering a reply that came too late

	skb->mark = MARK_QUEUED;
	if (spend(&allowance->queued_paid, SECOND / QUEUED_PER_SECOND, SECOND / QUEUED_PER_SECOND * QUEUED_BURST))
		return TC_ACT_OK;
flood:
	__sync_fetch_and_add(&allowance->dropped, 1);
	return TC_ACT_SHOT;
}
