package dial

import (
	"context"
	"net/netip"
	"os"
	"strings"
	"time"
)

// rereadAfter is how long a change to one of the host's files may go unseen.
const rereadAfter = 2 * time.Second

const hostsPath, resolvConfPath = "/etc/hosts", "/etc/resolv.conf"

// System is the text of the host's files on names, for a process that cannot open them.
type System struct {
	Hosts, ResolvConf string
}

// ReadSystem reads the host's files. One that is missing is empty.
func ReadSystem() System {
	hosts, _ := os.ReadFile(hostsPath)
	resolvConf, _ := os.ReadFile(resolvConfPath)
	return System{string(hosts), string(resolvConf)}
}

// WatchSystem calls changed whenever the host's files differ from last, until ctx ends.
func WatchSystem(ctx context.Context, last System, changed func(System)) {
	tick := time.NewTicker(rereadAfter)
	defer tick.Stop()
	var seen [2]fileStamp
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		}
		if stamps := [2]fileStamp{stampOf(hostsPath), stampOf(resolvConfPath)}; stamps != seen {
			seen = stamps
			if now := ReadSystem(); now != last {
				last = now
				changed(now)
			}
		}
	}
}

// fileStamp spares reading a hosts file, which may be a long block list, to see that it is the same.
type fileStamp struct{ modified, size int64 }

func stampOf(path string) fileStamp {
	info, err := os.Stat(path)
	if err != nil {
		return fileStamp{}
	}
	return fileStamp{info.ModTime().UnixNano(), info.Size()}
}

// settings are a System, parsed.
type settings struct {
	hosts   map[string][]netip.Addr
	servers []netip.AddrPort
}

// SetSystem replaces the hosts file, and the name servers unless some were given.
func (r *Resolver) SetSystem(s System) {
	servers := r.given
	if servers == nil {
		servers = parseResolvConf(s.ResolvConf)
	}
	r.settings.Store(&settings{parseHosts(s.Hosts), servers})
}

func words(line string) []string {
	line, _, _ = strings.Cut(line, "#")
	return strings.Fields(line)
}

func parseHosts(text string) map[string][]netip.Addr {
	hosts := map[string][]netip.Addr{}
	for line := range strings.Lines(text) {
		fields := words(line)
		if len(fields) < 2 {
			continue
		}
		if addr, err := netip.ParseAddr(fields[0]); err == nil {
			for _, name := range fields[1:] {
				name = strings.ToLower(strings.TrimSuffix(name, "."))
				hosts[name] = append(hosts[name], addr.Unmap())
			}
		}
	}
	return hosts
}

// parseResolvConf leaves out the search list: the name that was judged is the
// name that is looked up.
func parseResolvConf(text string) (servers []netip.AddrPort) {
	for line := range strings.Lines(text) {
		if fields := words(line); len(fields) >= 2 && fields[0] == "nameserver" {
			if addr, err := netip.ParseAddr(fields[1]); err == nil {
				servers = append(servers, netip.AddrPortFrom(addr, 53))
			}
		}
	}
	if servers == nil { // as the C library has it
		return []netip.AddrPort{netip.MustParseAddrPort("127.0.0.1:53")}
	}
	return servers
}
