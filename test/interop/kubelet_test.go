//go:build interop

package interop

import (
	"bufio"
	"io"
	"net/http"
	"strings"

	"github.com/moby/spdystream"

	"github.com/weirproject/weir/test/internal/lab"
)

// startKubelet stands in for a node, whose one container is a cat and a web server. It returns its address.
func startKubelet(l *lab.Lab) string {
	return l.Origin("node.corp.example", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, "/containerLogs/") {
			_, _ = io.WriteString(w, "a line of the log\n")
			return
		}
		version := "portforward.k8s.io"
		if strings.HasPrefix(r.URL.Path, "/exec/") {
			version = "v4.channel.k8s.io"
		}
		conn, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			return
		}
		defer conn.Close()
		_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: SPDY/3.1\r\nX-Stream-Protocol-Version: "+version+"\r\n\r\n")
		session, _ := spdystream.NewConnection(conn, true)
		streams := map[string]*spdystream.Stream{}
		arrived := make(chan *spdystream.Stream)
		go func() {
			defer close(arrived)
			session.Serve(func(s *spdystream.Stream) {
				_ = s.SendReply(http.Header{}, false)
				arrived <- s
			})
		}()
		for s := range arrived {
			streams[s.Headers().Get("Streamtype")] = s
			switch {
			case streams["data"] != nil:
				_, _ = http.ReadRequest(bufio.NewReader(streams["data"]))
				_, _ = io.WriteString(streams["data"], "HTTP/1.0 200 OK\r\nContent-Length: 9\r\n\r\nforwarded")
			case len(streams) == 4:
				_, _ = io.Copy(streams["stdout"], streams["stdin"])
				_, _ = io.WriteString(streams["error"], `{"status":"Success"}`)
			default:
				continue
			}
			for _, s := range streams {
				_ = s.Close()
			}
			clear(streams)
		}
	}), lab.Private, lab.HTTP1, lab.Ports(10255, 10250)).Address.String()
}
