//go:build bench

package bench

import (
	"fmt"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/weirproject/weir/test/internal/lab"
)

// nginxOrigin is serveOrigin for a server that speaks both versions of HTTP, as real APIs do.
// It hands a prompt on to itself, which is how nginx is made to read a body before it answers.
func nginxOrigin(l *lab.Lab) string {
	address := l.Address(host).String()
	cert, key := l.CA.IssueFiles(host)
	config := l.Write("origin.conf", fmt.Sprintf(`
		daemon off; master_process off; pid origin.pid; error_log stderr;
		events { worker_connections 4096; }
		http {
			access_log off; keepalive_requests 100000000; client_max_body_size 2m; client_body_buffer_size 2m; default_type application/json;
			upstream model { server unix:%[1]s; keepalive 64; keepalive_requests 100000000; }
			server { listen unix:%[1]s; return 200 '%[2]s'; }
			server {
				listen %[3]s:443 ssl http2;
				ssl_certificate %[4]s; ssl_certificate_key %[5]s; ssl_protocols TLSv1.3;
				if ($http_authorization != "Bearer %[6]s") { return 400; }
				location / { return 200 '%[2]s'; }
				location /v1/key { return 200 '%[6]s%[6]s'; }
				location /v1/messages {
					proxy_pass http://model; proxy_http_version 1.1; proxy_pass_request_body off;
					proxy_set_header Connection ""; proxy_set_header Content-Length "";
				}
			}
		}`, l.Path("origin.sock"), smallReply(), address, cert, key, realKey))
	l.Start(l.Internet.Command(lab.Need(l.T, "/usr/sbin/nginx"), "-p", l.Dir, "-c", config)).WaitPort(l.Host, address+":443")
	return address
}

var h2loadCounts = regexp.MustCompile(`(?s) (\d+) succeeded, (\d+) failed.* 0 3xx, 0 4xx, 0 5xx`)

// underH2load has h2load send a body, or a GET if there is none, on 32 connections to an nginx origin.
// With HTTP/2 Weir speaks that to the origin too, which nginx as a proxy cannot.
func underH2load(rules string, http2 bool, body func() []byte) func(*testing.T) result {
	return func(t *testing.T) result {
		all, _ := startAll(t, setup{rules: rules, origin: nginxOrigin})
		var trials []trial
		for _, p := range nginxAndWeirs(all) {
			r := p.routes[0]
			args := []string{"-c", strconv.Itoa(connections), "--connect-to", r.address, "-H", "Authorization: Bearer " + r.key}
			if !http2 {
				args = append(args, "--h1")
			}
			path := "/v1/things/1"
			if body != nil {
				path, args = "/v1/messages", append(args, "-H", "Content-Type: application/json", "-d", p.lab.Write("prompt.json", string(body())))
			}
			trials = append(trials, p.trial(t, func(d time.Duration) float64 {
				// Its connections are new, so it runs for longer, and their handshakes count for less.
				duration := fmt.Sprint("--duration=", 2*d.Milliseconds(), "ms")
				out := p.lab.Do(r.network.Command(lab.Need(t, "h2load"), append(args, duration, "https://"+host+path)...)).OK()
				var done, failed float64
				if counts := h2loadCounts.FindStringSubmatch(out); counts != nil {
					_, _ = fmt.Sscan(counts[1]+" "+counts[2], &done, &failed)
				}
				if done == 0 || failed > connections { // the end of the time may cut each connection's last
					t.Fatalf("%s: %s", p.name, out)
				}
				return done
			}))
		}
		return compare(t, all[0], trials)
	}
}
