package bridge

import (
	"bufio"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// retransmitted reports whether a connection had to send anything twice, its SYN included.
func retransmitted(c net.Conn) (again bool) {
	must(0, control(c.(*net.TCPConn), func(fd int) error {
		again = must(unix.GetsockoptTCPInfo(fd, unix.SOL_TCP, unix.TCP_INFO)).Total_retrans > 0
		return nil
	}))
	return again
}

func TestInheritedListenersLoseNothing(t *testing.T) {
	bothHooks(t, func(t *testing.T, cfg Config) {
		cfg.Dir = t.TempDir()
		r := newRig(t, cfg) // it goes on accepting, as a gateway does
		g := r.guest(t, "a", 0)
		held := must(g.dial("tcp4", "203.0.113.9:443", patience))
		defer held.Close()
		must(bufio.NewReader(held).ReadString('\n'))
		query := must(g.dial("udp4", "192.0.2.53:53", patience))
		defer query.Close()
		ok(t, r.dnsUDP.SetDeadline(time.Now().Add(patience)))

		var load sync.WaitGroup
		done := make(chan struct{})
		load.Go(func() {
			for range 5000 {
				select {
				case <-done:
					return
				case <-time.After(time.Millisecond):
				}
				c, err := g.dial("tcp4", "203.0.113.9:443", patience)
				if err != nil || retransmitted(c) {
					t.Errorf("a SYN was refused or lost: %v", err)
					return
				}
				_, greeted := bufio.NewReader(c).ReadString('\n')
				_, _ = c.Close(), must(query.Write([]byte("query")))
				if _, _, err := r.dnsUDP.ReadFrom(make([]byte, 8)); err != nil || greeted != nil {
					t.Errorf("a connection or a query was lost: %v, %v", greeted, err)
					return
				}
			}
		})
		b := r.Bridge
		for range 10 {
			cfg.Inherited = must(b.Files())
			ok(t, b.Detach())
			b = must(Open(cfg))
		}
		close(done)
		load.Wait()
		must(held.Write([]byte("x")))
		if _, err := held.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
			t.Errorf("the connection from before ended with %v", err)
		}
		ok(t, errors.Join(b.Port("a").Close(), b.Close()))
	})
}

func TestAnEmptyBridgeIsHandedOverToo(t *testing.T) {
	cfg := Config{Dir: t.TempDir()}
	first := newRig(t, cfg)
	if _, err := Open(Config{Inherited: must(first.Files())}); err == nil || !strings.Contains(err.Error(), "another bridge's") {
		t.Errorf("another namespace took its sockets: %v", err)
	}
	cfg.Inherited = must(first.Files())
	ok(t, first.Detach())
	g := newRig(t, cfg).guest(t, "a", 0)
	g.reaches(t, "proxy", "203.0.113.9:443")
	ok(t, g.Close())
}

func TestTheQueueOutlivesAPanic(t *testing.T) {
	g := newRig(t, Config{}).guest(t, "a", 0)
	for _, c := range []struct {
		address string
		wait    time.Duration
		want    error
	}{{"203.0.113.9:13", 100 * time.Millisecond, os.ErrDeadlineExceeded}, {"203.0.113.9:9", patience, unix.EHOSTUNREACH}} {
		conn := must(g.dial("udp4", c.address, patience))
		must(conn.Write([]byte("x")))
		ok(t, conn.SetDeadline(time.Now().Add(c.wait)))
		if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, c.want) {
			t.Errorf("%s: %v", c.address, err)
		}
		_ = conn.Close()
	}
}
