//go:build bench

package bench

import (
	"cmp"
	"context"
	"crypto/x509"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

// proxy is one program, with the ways by which clients reach it.
type proxy struct {
	name   string
	pids   []int
	routes []route
	lab    *lab.Lab
}

// route is how a client gets a connection, whom it trusts, and the key it has.
type route struct {
	dial  func() (net.Conn, error)
	roots *x509.CertPool
	key   string
	// Dial reaches address from network.
	network *lab.Network
	address string
}

func newRoute(n *lab.Network, address string, roots *x509.CertPool, key string) route {
	return route{func() (net.Conn, error) { return n.Dial(context.Background(), "tcp", address) }, roots, key, n, address}
}

// cpu returns the user and system time of all its processes, in µs.
func (p *proxy) cpu(t *testing.T) (sum float64) {
	const schedulerClock = 2 // as in clock_getcpuclockid(3)
	for _, pid := range p.pids {
		var now unix.Timespec
		check(t, unix.ClockGettime(int32(^pid<<3|schedulerClock), &now))
		sum += float64(now.Nano()) / 1e3
	}
	return sum
}

// memory adds up a field of its processes' status, in MiB. They share the pages
// of one binary, which count once.
func (p *proxy) memory(t *testing.T, field string) (sum float64) {
	shared := 0.0
	for _, pid := range p.pids {
		file := statusField(t, pid, "RssFile")
		sum, shared = sum+statusField(t, pid, field)-file, max(shared, file)
	}
	return sum + shared
}

func statusField(t *testing.T, pid int, field string) (size float64) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	check(t, err)
	_, line, _ := strings.Cut(string(status), field+":")
	_, err = fmt.Sscan(line, &size)
	check(t, err)
	return size / 1024
}

// startWeir starts a daemon with default settings, and sees that every check is on.
func startWeir(t *testing.T, l *lab.Lab, sandboxes int, rules string) *proxy {
	l.Setenv("KEY", realKey)
	l.Rules(`credential "token" "key" {
	  env    = "KEY"
	  hosts  = ["` + host + `"]
	  secret = env("KEY")
	}
	policy "p" {
	  credentials = ["key"]
	  ` + cmp.Or(rules, `allow "api" {
	    hosts = ["`+host+`"]
	    paths = ["/v1/**"]
	  }`) + `
	}`)
	daemon := l.Serve("--profiling")
	p := &proxy{name: "weir", pids: daemon.Processes(), lab: l}
	for i := range sandboxes {
		s := daemon.Create()
		address, err := s.Lookup(t.Context(), host)
		check(t, err)
		key := s.Env("KEY")
		p.routes = append(p.routes, newRoute(s.Network(), address.String()+":443", s.Roots(), key))
		if i > 0 {
			continue
		}
		if r := s.Fetch("GET", "https://"+host+"/v1/key", "", "Authorization: Bearer "+key); key == realKey || r.Text != key+key {
			t.Fatalf("the key is not swapped and scrubbed: %s", r.Text)
		}
		if rules == modelRules {
			checkRedaction(l, s, key)
			continue
		}
		s.Fetch("POST", "https://"+host+"/v1/key", realKey)
		l.WaitFlow(api.Event{Verdict: api.VerdictDeny, Reason: api.ReasonSecret})
	}
	return p
}

// profile saves profiles of Weir, if asked to, while it runs a load.
func (p *proxy) profile(t *testing.T, load func(time.Duration)) {
	if *profiles == "" {
		return
	}
	const seconds = 8
	save := func(kind string, flags ...string) *lab.Process {
		file, err := os.Create(filepath.Join(*profiles, filepath.Base(t.Name())+"."+kind))
		check(t, err)
		defer file.Close()
		t.Logf("go tool pprof -top %s", file.Name())
		cmd := p.lab.Command(append([]string{"debug", "profile", kind}, flags...)...)
		cmd.Stdout = file
		return p.lab.Start(cmd)
	}
	if load != nil {
		gateway, daemon := save("cpu", fmt.Sprint("--seconds=", seconds)), save("daemon-cpu", fmt.Sprint("--seconds=", seconds))
		load(seconds * time.Second)
		gateway.Wait().OK()
		daemon.Wait().OK()
	}
	save("heap").Wait().OK()
}

// A peer returns the command that serves an address in front of the origin.
type peer func(l *lab.Lab, listen, origin, cert, key string) []string

var peers = map[string]peer{"nginx": nginx, "squid": squid, "mitmproxy": mitmproxy}

// peerNames always has nginx, of which the scores are multiples.
func peerNames(t *testing.T) []string {
	if *chosenPeers == "" && testing.Short() {
		return []string{"nginx"}
	}
	names := chosen(t, *chosenPeers, []string{"nginx", "squid", "mitmproxy"})
	return append([]string{"nginx"}, slices.DeleteFunc(names, func(name string) bool { return name == "nginx" })...)
}

// otherBuilds are folders, each named after its commit.
func otherBuilds() []string { return strings.Fields(*builds) }

func buildNames() (names []string) {
	for _, build := range otherBuilds() {
		names = append(names, filepath.Base(build))
	}
	return names
}

// setup is what differs between rows. Its zero value has one sandbox, one allow, and serveOrigin.
type setup struct {
	sandboxes int
	rules     string
	origin    func(*lab.Lab) string
}

// startAll starts Weir and then its peers, on the same host and before the same
// origin. A peer's clients cross one virtual link, and Weir's a link and a bridge.
// Other builds of Weir come last, each on a host of its own.
func startAll(t *testing.T, s setup) (all []*proxy, origin string) {
	if s.origin == nil {
		s.origin = serveOrigin
	}
	l := lab.New(t)
	origin = s.origin(l)
	all = []*proxy{startWeir(t, l, max(1, s.sandboxes), s.rules)}
	cert, key := l.CA.IssueFiles(host)
	for i, name := range peerNames(t) {
		listen := fmt.Sprint(lab.HostAddress, ":", 8440+i)
		args := peers[name](l, listen, origin, cert, key)
		process := l.Start(l.Host.Command(lab.Need(t, args[0]), args[1:]...))
		process.WaitPort(l.Internet, listen)
		r := newRoute(l.Internet, listen, l.CA.Pool, realKey)
		if name == "squid" {
			r.dial = tunnelled(r.dial)
		}
		all = append(all, &proxy{name, []int{process.Cmd.Process.Pid}, []route{r}, l})
	}
	for _, build := range otherBuilds() {
		l := lab.New(t)
		l.Build = build
		s.origin(l)
		p := startWeir(t, l, max(1, s.sandboxes), s.rules)
		p.name = filepath.Base(build)
		all = append(all, p)
	}
	return all, origin
}

func nginx(l *lab.Lab, listen, origin, cert, key string) []string {
	return []string{"/usr/sbin/nginx", "-p", l.Dir, "-c", l.Write("nginx.conf", fmt.Sprintf(`
		daemon off; master_process off; pid nginx.pid; error_log stderr;
		events { worker_connections 4096; }
		http {
			access_log off; keepalive_requests 100000000; keepalive_timeout 10m; client_max_body_size 0;
			upstream origin { server %s:443; keepalive 64; keepalive_requests 100000000; }
			server {
				listen %s ssl http2;
				ssl_certificate %s; ssl_certificate_key %s; ssl_protocols TLSv1.3; ssl_session_tickets off;
				location / {
					proxy_pass https://origin; proxy_http_version 1.1;
					proxy_set_header Connection ""; proxy_set_header Host $host;
					proxy_request_buffering off; proxy_max_temp_file_size 0;
					proxy_ssl_protocols TLSv1.3; proxy_ssl_verify on; proxy_ssl_name %s; proxy_ssl_trusted_certificate %s;
				}
			}
		}`, origin, listen, cert, key, host, l.CA.File))}
}

func squid(l *lab.Lab, listen, origin, cert, key string) []string {
	// Squid reads the key after it has given up root.
	key = l.Write("squid.key", readFile(l, key))
	return []string{"/usr/sbin/squid", "-N", "-d0", "-n", filepath.Base(l.Dir), "-f", l.Write("squid.conf", fmt.Sprintf(`
		http_port %s ssl-bump generate-host-certificates=off tls-cert=%s tls-key=%s
		ssl_bump bump all
		tls_outgoing_options cafile=%s
		hosts_file %s
		dns_nameservers %s
		http_access allow all
		cache deny all
		access_log none
		cache_log /dev/null
		pid_filename none
		pinger_enable off
		visible_hostname squid.example
		max_filedescriptors 8192
		shutdown_lifetime 0 seconds
		`, listen, cert, key, l.CA.File, l.Write("hosts", origin+" "+host+"\n"), lab.DNSAddress))}
}

func mitmproxy(l *lab.Lab, listen, origin, cert, key string) []string {
	address, port, _ := net.SplitHostPort(listen)
	return []string{
		"/usr/bin/mitmdump", "--quiet", "--mode", "reverse:https://" + origin, "--listen-host", address, "--listen-port", port,
		"--certs", l.Write("mitmproxy.pem", readFile(l, key)+readFile(l, cert)), "--set", "ssl_verify_upstream_trusted_ca=" + l.CA.File,
		"--set", "block_global=false", "--set", "connection_strategy=lazy", "--set", "stream_large_bodies=1m",
	}
}

func readFile(l *lab.Lab, path string) string {
	text, err := os.ReadFile(path)
	if err != nil {
		l.T.Fatal(err)
	}
	return string(text)
}
