package names

import "net/netip"

// pool gives out the addresses of one half of StandIns in turn. It has many
// more addresses than it remembers names, so that a forgotten name's address
// means nothing for a long time before it means another.
type pool struct {
	half  uint64
	limit uint64
	given uint64
	names map[netip.Addr]string
	addrs map[string]netip.Addr
}

// address is the nth. None ends in 0 or 255, which some programs distrust.
func (p *pool) address(n uint64) netip.Addr {
	const perBlock, blocks = 254, 128
	addr := StandIns.Addr().As4()
	addr[2], addr[3] = byte(p.half*blocks+n/perBlock%blocks), byte(1+n%perBlock)
	return netip.AddrFrom4(addr)
}

func (p *pool) give(host string) (addr netip.Addr, fresh bool) {
	if addr, ok := p.addrs[host]; ok {
		return addr, false
	}
	if p.names == nil {
		p.names, p.addrs = map[netip.Addr]string{}, map[string]netip.Addr{}
	}
	if uint64(len(p.names)) == p.limit {
		oldest := p.address(p.given - p.limit)
		delete(p.addrs, p.names[oldest])
		delete(p.names, oldest)
	}
	addr = p.address(p.given)
	p.given++
	p.names[addr], p.addrs[host] = host, addr
	return addr, true
}
