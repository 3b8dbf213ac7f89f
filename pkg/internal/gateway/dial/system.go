package dial

import (
	"net/netip"
	"os"
	"strings"
	"sync"
	"time"
)

// rereadAfter is how long a change to one of the host's files may go unseen.
const rereadAfter = 2 * time.Second

// systemFile is a file of the host's, parsed again when it changes. One that
// is missing is empty.
type systemFile[T any] struct {
	path  string
	parse func(string) T

	mu      sync.Mutex
	checked time.Time
	info    os.FileInfo
	value   T
}

func (f *systemFile[T]) get() T {
	f.mu.Lock()
	defer f.mu.Unlock()
	if time.Since(f.checked) < rereadAfter {
		return f.value
	}
	f.checked = time.Now()
	info, _ := os.Stat(f.path)
	if info == nil || f.info == nil || !info.ModTime().Equal(f.info.ModTime()) || info.Size() != f.info.Size() {
		text, _ := os.ReadFile(f.path)
		f.info, f.value = info, f.parse(string(text))
	}
	return f.value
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
