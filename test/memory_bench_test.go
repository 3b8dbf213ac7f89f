package test

import (
	"bytes"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/client"
	"github.com/weirproject/weir/test/internal/lab"
)

// BenchmarkCountedMemory compares what Weir's processes keep for 80 waiting
// connections of each kind with what their sandbox is charged.
func BenchmarkCountedMemory(b *testing.B) {
	const connections = 80
	var window bytes.Buffer
	w, _ := zstd.NewWriter(&window, zstd.WithWindowSize(8<<20))
	_, _ = w.Write(make([]byte, 9<<20))
	_ = w.Flush()
	const get, post = "GET /%s HTTP/1.1\r\nHost: up.example.com\r\n\r\n", "POST / HTTP/1.1\r\nHost: up.example.com\r\nContent-Length: 99999999\r\n%s\r\n%s"
	for _, c := range []struct{ name, sent string }{
		{"idle", fmt.Sprintf(get, "")},
		{"stream", fmt.Sprintf(get, "stream")},
		{"upload", fmt.Sprintf(post, "", strings.Repeat("some words. ", 20_000))},
		{"zstd", fmt.Sprintf(post, "Content-Encoding: zstd\r\n", window.Bytes())},
	} {
		b.Run(c.name, func(b *testing.B) {
			l := lab.New(b)
			l.Rules(`policy "p" {
			  allow "web" { hosts = ["*.example.com"] }
			}`)
			var arrived atomic.Int32
			l.Origin("up.example.com", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				arrived.Add(1)
				if _, _ = io.Copy(io.Discard, r.Body); r.URL.Path == "/stream" {
					_, _ = w.Write(make([]byte, 20_000))
					_ = http.NewResponseController(w).Flush()
					<-r.Context().Done()
				}
			}))
			s := l.Serve("--profiling").Create()
			kept := func() float64 {
				r, err := daemonClient(l, client.Options{}).Runtime(b.Context())
				if err != nil {
					b.Fatal(err)
				}
				return float64(r.HeapBytes+r.StackBytes) / (1 << 20)
			}
			s.Fetch("GET", "https://up.example.com/", "")
			before := kept()
			for range connections {
				conn, err := s.Dial(b.Context(), "tcp", "up.example.com:443")
				if err != nil {
					b.Fatal(err)
				}
				defer conn.Close()
				_, _ = io.WriteString(tls.Client(conn, &tls.Config{ServerName: "up.example.com", RootCAs: s.Roots()}), c.sent)
				time.Sleep(10 * time.Millisecond)
			}
			l.Eventually("all to arrive", func() bool { return arrived.Load() > connections })
			time.Sleep(3 * time.Second) // for the scans to catch up
			added := kept() - before
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(added, "MiB-kept")
			b.ReportMetric(poolUsed(l), "MiB-counted")
			b.ReportMetric(float64(len(l.Flows(api.Event{Kind: api.KindHTTP, Reason: api.ReasonLimit}))), "refused")
		})
	}
}
