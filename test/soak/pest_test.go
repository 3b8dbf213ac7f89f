package soak

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"runtime"
	"strings"
	"sync"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
	"golang.org/x/time/rate"

	"github.com/weirproject/weir/pkg/api"
)

const (
	// pestCommand makes the test binary a misbehaving workload. It runs in a
	// sandbox, and so under that sandbox's share of the processors.
	pestCommand = "pester"
	pestPath    = "/opt/pest"
	pestHost    = "api.example.com"
	// A pest keeps to its abuse's rate, or sends the same rounds as fast as it can.
	paced, flatOut = "paced", "flat-out"
	// It prints ready, starts on a line of input, and prints spent when its last round is over.
	ready, spent = "ready", "spent"
	// pestLife bounds a pest whose test has died.
	pestLife = 5 * time.Minute
	// volley is how many packets, queries or cancelled requests make one round.
	volley = 200
)

// An abuse is one way to misbehave. Its workers share a fixed number of rounds.
// At perSecond, they take the sandbox past a limit within seconds. Those with
// no rate take that much memory only in the emulated host.
type abuse struct {
	name                       string
	workers, rounds, perSecond int
	do                         func(target string)
	// stopped is like the event which shows that Weir has put a stop to it.
	stopped api.Event
}

var abuses = []abuse{
	{"connections", 4, 25_000, 2500, hoard(func(net.Conn) {}), api.Event{Kind: api.KindConn, Reason: api.ReasonLimit}},
	{"handshakes", 16, 5000, 500, handshake, api.Event{Reason: api.ReasonLimit}},
	{"names", 1, 250, 10, askNames, api.Event{Kind: api.KindDNS, Reason: api.ReasonLimit}},
	{"packets", 1, 250, 5, sprayPackets, api.Event{Kind: api.KindPacket, Reason: api.ReasonLimit}},
	{"slow-headers", 4, 6000, 200, hoard(startHeaders), api.Event{Reason: api.ReasonLimit}},
	{"resets", 4, 200, 20, resetStreams, api.Event{Reason: api.ReasonLimit}},
	{"bombs", 32, 100, 10, sendBomb, api.Event{Reason: api.ReasonUnscannable}},
	{"json-bombs", 200, 200, 20, sendJSONBomb, api.Event{Kind: api.KindHTTP, Rule: "large"}},
	{"slow-bodies", 4, 4000, 400, hoard(startBody), api.Event{Kind: api.KindHTTP, Reason: api.ReasonLimit}},
	{"held", 600, 2000, 200, sendHeld, api.Event{Kind: api.KindHTTP, Reason: api.ReasonLimit}},
	{"zstd", 4, 200, 40, hoard(startZstd), api.Event{Kind: api.KindHTTP, Reason: api.ReasonLimit}},
	{"segmented-names", 1, 100, 1, askInSegments, api.Event{Kind: api.KindPacket, Reason: api.ReasonLimit}},
	{name: "postgres", workers: 2, rounds: 8, do: prepareTexts},
	{name: "ssh", workers: 4, rounds: 64, do: fillChannels},
	{name: "unread", workers: 4, rounds: 2000, do: leaveUnread},
	{name: "unread-http2", workers: 8, rounds: 1000, do: leaveStreamUnread},
	{name: "stalled", workers: 4, rounds: 200, do: growThenStall},
	{name: "orphans", workers: 4, rounds: 4000, do: orphan},
	{name: "loopback", workers: 16, rounds: 128, do: fillLoopback},
}

// busy is a workload's normal state: it uses its processor, and sends nothing.
var busy = abuse{name: "busy", workers: 1, rounds: 10, perSecond: 1, do: func(string) {
	for end := time.Now().Add(time.Second); time.Now().Before(end); {
		runtime.Gosched()
	}
}}

func (a abuse) start(target, speed string) {
	rounds := make(chan struct{})
	var workers sync.WaitGroup
	for range a.workers {
		workers.Go(func() {
			for range rounds {
				a.do(target)
			}
		})
	}
	go func() {
		pace := rate.NewLimiter(rate.Limit(a.perSecond), 1+a.perSecond/10)
		if speed == flatOut {
			pace.SetLimit(rate.Inf)
		}
		for range a.rounds {
			_ = pace.Wait(context.Background())
			rounds <- struct{}{}
		}
		close(rounds)
		workers.Wait()
		fmt.Println(spent)
	}()
}

// pester misbehaves until its rounds are spent or its standard input ends.
func pester(name, speed string) int {
	// The target is a stand-in, which only the sandbox's own Weir answers for.
	addrs, err := net.LookupHost(pestHost)
	if err != nil || !strings.HasPrefix(addrs[0], "198.18.") {
		fmt.Println("not in a lab:", addrs, err)
		return 1
	}
	time.AfterFunc(pestLife, func() { os.Exit(1) })
	fmt.Println(ready)
	_, _ = os.Stdin.Read(make([]byte, 1))
	for _, a := range append(abuses, busy) {
		if a.name == name {
			a.start(addrs[0], speed)
		}
	}
	_, _ = io.Copy(io.Discard, os.Stdin)
	return 0
}

// hoard opens connections, and keeps each for as long as Weir lets it.
func hoard(start func(net.Conn)) func(string) {
	room := make(chan struct{}, 8192)
	return func(target string) {
		room <- struct{}{}
		conn, err := net.DialTimeout("tcp", target+":80", time.Second)
		if err != nil {
			<-room
			return
		}
		go func() {
			start(conn)
			_, _ = io.Copy(io.Discard, conn)
			_ = conn.Close()
			<-room
		}()
	}
}

func startHeaders(conn net.Conn) {
	_, err := fmt.Fprintf(conn, "GET / HTTP/1.1\r\nHost: %s\r\nX-Slow: %s", pestHost, strings.Repeat("a", 32<<10))
	for i := 0; err == nil && i < 10; i++ {
		time.Sleep(time.Second)
		_, err = io.WriteString(conn, "a")
	}
}

// startBody announces a body that is judged whole, and sends a seventh of it.
func startBody(conn net.Conn) {
	_, _ = fmt.Fprintf(conn, "POST /slow HTTP/1.1\r\nHost: %s\r\nContent-Length: 1000000\r\n\r\n%s", pestHost, heldBody[:140<<10])
}

func dialTLS(target, name, protocol string) (net.Conn, error) {
	// Not checking the certificate leaves more of the work to Weir.
	config := &tls.Config{ServerName: name, NextProtos: []string{protocol}, InsecureSkipVerify: true}
	return tls.DialWithDialer(&net.Dialer{Timeout: 5 * time.Second}, "tcp", target+":443", config)
}

func newName() string { return fmt.Sprintf("n%x.pest.example", rand.Uint64()) }

// handshake asks for a new name each time, which needs a new certificate.
func handshake(target string) {
	if conn, err := dialTLS(target, newName(), "http/1.1"); err == nil {
		_ = conn.Close()
	}
}

func spray(address string, packet func() []byte) {
	if conn, err := net.Dial("udp", address); err == nil {
		for range volley {
			_, _ = conn.Write(packet())
		}
		_ = conn.Close()
	}
}

func askNames(target string) {
	spray(target+":53", func() []byte {
		query, _ := new(dns.Msg).SetQuestion(newName()+".", dns.TypeA).Pack()
		return query
	})
}

func sprayPackets(target string) {
	packet := make([]byte, 1200)
	spray(target+":7", func() []byte { return packet })
}

// resetStreams cancels each request as soon as it is sent (CVE-2023-44487).
func resetStreams(target string) {
	conn, err := dialTLS(target, pestHost, "h2")
	if err != nil {
		return
	}
	defer conn.Close()
	var head, batch bytes.Buffer
	encoder := hpack.NewEncoder(&head)
	for _, field := range [][2]string{{":method", "GET"}, {":scheme", "https"}, {":authority", pestHost}, {":path", "/reset"}} {
		_ = encoder.WriteField(hpack.HeaderField{Name: field[0], Value: field[1], Sensitive: true})
	}
	batch.WriteString(http2.ClientPreface)
	frames := http2.NewFramer(&batch, nil)
	_, _ = frames.WriteSettings(), frames.WriteSettingsAck()
	for id := uint32(1); id < 2*volley; id += 2 {
		_ = frames.WriteHeaders(http2.HeadersFrameParam{StreamID: id, BlockFragment: head.Bytes(), EndStream: true, EndHeaders: true})
		_ = frames.WriteRSTStream(id, http2.ErrCodeCancel)
	}
	// The answer to a ping shows that Weir has read all that came before it.
	_ = frames.WritePing(false, [8]byte{})
	_ = conn.SetDeadline(time.Now().Add(5 * time.Second))
	_, err = batch.WriteTo(conn)
	for replies, frame := http2.NewFramer(nil, conn), http2.Frame(nil); err == nil; {
		if frame, err = replies.ReadFrame(); err == nil && frame.Header().Type == http2.FramePing {
			return
		}
	}
}

// bomb is about a MiB of gzip, which holds a GiB.
var bomb = sync.OnceValue(func() []byte { return bytes.Repeat(gzipped(strings.Repeat("a", 16<<20)), 60) })

// jsonBomb is 8 KiB of gzip, which holds as much JSON as a rule will read.
var jsonBomb = sync.OnceValue(func() []byte {
	return gzipped(`{"amount": 1000, "note": "` + strings.Repeat("a", 8_000_000) + `"}`)
})

func gzipped(text string) []byte {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = io.WriteString(w, text)
	_ = w.Close()
	return out.Bytes()
}

func sendBomb(string)     { sendGzip("/bomb", "text/plain", bomb()) }
func sendJSONBomb(string) { sendGzip("/json", "application/json", jsonBomb()) }

func sendGzip(path, kind string, body []byte) {
	req, _ := http.NewRequest(http.MethodPost, "https://"+pestHost+path, bytes.NewReader(body))
	req.Header.Set("Content-Type", kind)
	req.Header.Set("Content-Encoding", "gzip")
	if resp, err := http.DefaultClient.Do(req); err == nil {
		_ = resp.Body.Close()
	}
}

var heldBody = strings.Repeat("word ", 50<<10)

func sendHeld(string) {
	send(context.Background(), http.DefaultClient, http.MethodPost, "https://"+pestHost+"/held", "", heldBody)
}
