package soak

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/klauspost/compress/zstd"
	"github.com/miekg/dns"
	"golang.org/x/crypto/ssh"
	"golang.org/x/sys/unix"
)

// These abuses cost a guest little, and make Weir or the kernel hold much.

const (
	databaseHost, forgeHost = "db.example.com", "git.example.com"
	// endless is the path of a reply that is larger than all buffers on its way.
	endless = "/endless"
)

var kept struct {
	sync.Mutex
	all []any
}

// keep saves something from the collector, which would close it.
func keep(v any) {
	kept.Lock()
	defer kept.Unlock()
	kept.all = append(kept.all, v)
}

// fullWindow is a few hundred bytes of zstd that fill a window of 8 MiB, and do not end.
var fullWindow = sync.OnceValue(func() []byte {
	var out bytes.Buffer
	w, _ := zstd.NewWriter(&out, zstd.WithWindowSize(8<<20), zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedFastest))
	piece := bytes.Repeat([]byte(" "), 1<<20)
	for range 9 {
		_, _ = w.Write(piece)
	}
	_ = w.Flush()
	return out.Bytes()
})

func startZstd(conn net.Conn) {
	_, _ = fmt.Fprintf(conn, "POST /upload HTTP/1.1\r\nHost: %s\r\nContent-Encoding: zstd\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n",
		pestHost, len(fullWindow()), fullWindow())
}

var longStatement = sync.OnceValue(func() string { return "SELECT 1 /* " + strings.Repeat("word ", 800<<10) + "*/" })

// prepareTexts prepares long statements, and never lets their transaction end.
func prepareTexts(string) {
	config, err := pgconn.ParseConfig("host=" + databaseHost + " dbname=app sslmode=disable connect_timeout=20")
	if err != nil {
		return
	}
	config.User, config.Password = os.Getenv("PGUSER"), os.Getenv("PGPASSWORD")
	conn, err := pgconn.ConnectConfig(context.Background(), config)
	if err != nil {
		return
	}
	keep(conn)
	go func() { _, _ = io.Copy(io.Discard, conn.Conn()) }()
	var message []byte
	for i := 0; i < 64 && err == nil; i++ {
		message, _ = (&pgproto3.Parse{Name: fmt.Sprint("s", i), Query: longStatement()}).Encode(message[:0])
		_, err = conn.Conn().Write(message)
	}
}

var channelWindow = make([]byte, 2<<20)

// fillChannels opens SSH sessions that run no command, and fills their windows.
func fillChannels(string) {
	client, err := ssh.Dial("tcp", forgeHost+":22", &ssh.ClientConfig{User: "git", HostKeyCallback: ssh.InsecureIgnoreHostKey(), Timeout: 20 * time.Second})
	if err != nil {
		return
	}
	keep(client)
	for range 10 {
		channel, requests, err := client.OpenChannel("session", nil)
		if err != nil {
			return
		}
		go ssh.DiscardRequests(requests)
		_, _ = channel.Write(channelWindow)
	}
}

func askForReply(target string) net.Conn {
	conn, err := net.DialTimeout("tcp", target+":80", 5*time.Second)
	if err != nil {
		return nil
	}
	keep(conn)
	_, _ = fmt.Fprintf(conn, "GET %s HTTP/1.1\r\nHost: %s\r\n\r\n", endless, pestHost)
	return conn
}

func leaveUnread(target string) { askForReply(target) }

// growThenStall reads fast at first, so that the kernel widens every buffer on the way.
func growThenStall(target string) {
	if conn := askForReply(target); conn != nil {
		_, _ = io.CopyN(io.Discard, conn, 4<<20)
	}
}

// orphan has Weir close a connection whose reply is still in the kernel.
func orphan(target string) {
	if conn := askForReply(target); conn != nil {
		_ = conn.(*net.TCPConn).CloseWrite()
	}
}

var narrowClient = sync.OnceValue(func() *http.Client {
	return &http.Client{Transport: &http.Transport{
		ForceAttemptHTTP2: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true},
		HTTP2: &http.HTTP2Config{MaxReceiveBufferPerStream: 4 << 10},
	}}
})

// leaveStreamUnread leaves the origin's data with Weir's HTTP/2 client.
func leaveStreamUnread(string) {
	if resp, err := narrowClient().Get("https://" + pestHost + endless); err == nil { //nolint:bodyclose // that is the abuse
		keep(resp)
	}
}

// fillLoopback needs no Weir: a guest that shares the host's kernel fills sockets of its own, and accepts none.
func fillLoopback(string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return
	}
	keep(listener)
	for range 16 {
		if conn, err := net.DialTimeout("tcp", listener.Addr().String(), time.Second); err == nil {
			keep(conn)
			_ = conn.SetDeadline(time.Now().Add(200 * time.Millisecond))
			_, _ = conn.Write(channelWindow)
		}
	}
}

// askInSegments sends 60 queries with each call.
func askInSegments(target string) {
	conn, err := net.Dial("udp", target+":53")
	if err != nil {
		return
	}
	defer conn.Close()
	query, _ := new(dns.Msg).SetQuestion(newName()+".", dns.TypeA).Pack()
	raw, _ := conn.(*net.UDPConn).SyscallConn()
	_ = raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.SOL_UDP, unix.UDP_SEGMENT, len(query)) })
	for range volley {
		_, _ = conn.Write(bytes.Repeat(query, 60))
	}
}
