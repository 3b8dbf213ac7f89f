package export

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weirproject/weir/pkg/internal/audit/export/format"
	"github.com/weirproject/weir/pkg/internal/base/hclfile"
)

const (
	maxDatagram = 65000
	// Nothing else slows a sender of datagrams to what the collector can read.
	datagramBurst, datagramPause = 20, 2 * time.Millisecond
)

// facilities is in the order of their numbers.
var facilities = []string{
	"kern", "user", "mail", "daemon", "auth", "syslog", "lpr", "news", "uucp", "cron", "authpriv", "ftp", "ntp", "audit", "alert", "clock",
	"local0", "local1", "local2", "local3", "local4", "local5", "local6", "local7",
}

// syslog speaks RFC 5424, over UDP (RFC 5426), TCP (RFC 6587) or TLS (RFC 5425).
type syslog struct {
	network, address string
	tls              *tls.Config // nil for none
	facility         int
	newline          bool

	socket, conn net.Conn
	ended        chan struct{}
}

func decodeSyslog(r *hclfile.Reader) transport {
	s := &syslog{
		network:  "tcp",
		facility: slices.Index(facilities, r.OneOf("facility", "local4", facilities...)),
		newline:  r.OneOf("framing", "octet", "octet", "newline") == "newline",
	}
	config := decodeTLS(r)
	if !r.Require("address") {
		return s
	}
	u, err := url.Parse(r.String("address"))
	if err != nil || !slices.Contains([]string{"udp", "tcp", "tls"}, u.Scheme) || u.Hostname() == "" || u.Path != "" {
		r.Errorf("address", `an address is udp://, tcp:// or tls://, then a host and perhaps a port, such as "tcp://192.0.2.7:514"`)
		return s
	}
	port := "514"
	if u.Scheme == "tls" {
		port, s.tls, config.ServerName = "6514", config, u.Hostname()
	} else if s.network = u.Scheme; r.Has("ca_file") || r.Has("cert_file") {
		r.Errorf("address", "certificates are of use only with a tls:// address")
	}
	s.address = net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), port))
	return s
}

func (s *syslog) connect(ctx context.Context) error {
	socket, err := new(net.Dialer).DialContext(ctx, s.network, s.address)
	if err != nil {
		return err
	}
	conn := socket
	if s.tls != nil {
		secured := tls.Client(socket, s.tls)
		if err := secured.HandshakeContext(ctx); err != nil {
			_ = socket.Close()
			return err
		}
		conn = secured
	}
	ended := make(chan struct{})
	s.socket, s.conn, s.ended = socket, conn, ended
	go func() {
		_, _ = io.Copy(io.Discard, conn)
		close(ended)
	}()
	return nil
}

func (s *syslog) send(ctx context.Context, records []record) error {
	if s.conn == nil {
		if err := s.connect(ctx); err != nil {
			return err
		}
	}
	socket := s.socket
	defer context.AfterFunc(ctx, func() { _ = socket.Close() })()

	var stream, message []byte
	tooLarge := 0
	for i, r := range records {
		message = s.appendMessage(message[:0], r)
		switch {
		case s.network == "udp" && len(message) > maxDatagram:
			tooLarge++
		case s.network == "udp":
			if _, err := s.conn.Write(message); err != nil {
				return err
			}
			if (i+1)%datagramBurst == 0 {
				time.Sleep(datagramPause)
			}
		case s.newline:
			stream = append(append(stream, message...), '\n')
		default:
			stream = fmt.Appendf(stream, "%d %s", len(message), message)
		}
	}
	if tooLarge > 0 {
		return &rejection{why: "the record is too large for a datagram", some: tooLarge}
	}
	if len(stream) == 0 {
		return nil
	}
	_, err := s.conn.Write(stream)
	return err
}

func (s *syslog) appendMessage(b []byte, r record) []byte {
	severity := []int{6, 5, 4, 3, 2}[format.Rank(r.event)] // informational to critical
	return fmt.Appendf(b, "<%d>1 %s %s weir - %s - %s", s.facility*8+severity,
		r.event.Time.UTC().Format("2006-01-02T15:04:05.000000Z"), headerField(r.event.Node, 255), headerField(string(r.event.Kind), 32), r.text)
}

func headerField(text string, most int) string {
	text = strings.Map(func(r rune) rune {
		if r <= ' ' || r > '~' {
			return '_'
		}
		return r
	}, text)
	return cmp.Or(text[:min(len(text), most)], "-")
}

func (s *syslog) drained() (bool, error) {
	if s.conn == nil {
		return true, nil
	}
	select {
	case <-s.ended:
		return false, errors.New("the collector closed the connection")
	default:
	}
	raw, err := s.socket.(syscall.Conn).SyscallConn()
	if err != nil {
		return false, err
	}
	var queued int
	var failure error
	err = raw.Control(func(fd uintptr) { queued, failure = unix.IoctlGetInt(int(fd), unix.SIOCOUTQ) })
	return queued == 0, cmp.Or(err, failure)
}

func (s *syslog) probe(ctx context.Context) error { return s.connect(ctx) }

func (s *syslog) close() {
	if s.conn != nil {
		_ = s.conn.Close()
		s.conn = nil
	}
}
