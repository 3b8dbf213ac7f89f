package sockets

import (
	"errors"
	"io"
	"math"
	"net"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weirproject/weir/pkg/internal/dev/isolate"
)

func TestMain(m *testing.M) { isolate.Main(m) }

// stalled returns a counted connection whose peer has left sent bytes unread.
func stalled(t *testing.T, o *Owner) (near *Conn, far net.Conn, sent int) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	if far, err = net.Dial("tcp", listener.Addr().String()); err != nil {
		t.Fatal(err)
	}
	accepted, _ := listener.Accept()
	near = o.TCP(accepted.(*net.TCPConn))
	t.Cleanup(func() { _, _ = far.Close(), near.Close() })
	for s := near.socket; s.measure() && s.unsent < maxUnsent/2; {
		_ = near.SetWriteDeadline(time.Now().Add(10 * time.Millisecond))
		n, _ := near.Write(make([]byte, 4<<20))
		sent += n
	}
	return near, far, sent
}

func TestOnlyTheSandboxPastItsShareIsReset(t *testing.T) {
	for all, cut := range map[int64]bool{2 << 20: true, math.MaxInt64: false} {
		l, resets := NewLedger(all), map[string]int{}
		greedy := l.NewOwner(func(n int, _ int64) { resets["greedy"] += n })
		modest := l.NewOwner(func(n int, _ int64) { resets["modest"] += n })
		stalled(t, modest)
		for range 20 {
			stalled(t, greedy)
		}
		l.sweep()
		_, held := greedy.measure()
		if resets["modest"] > 0 || (resets["greedy"] > 0) != cut || (held <= 1<<20) != cut || held == 0 {
			t.Errorf("with %d for all: resets %v, and %d bytes are left", all, resets, held)
		}
	}
}

func TestAClosedConnectionCountsUntilItsPeerHasReadAll(t *testing.T) {
	l := NewLedger(math.MaxInt64)
	near, far, sent := stalled(t, l.NewOwner(nil))
	_ = near.Close()
	if held := l.sweep(); held < maxUnsent/2 || held > 4*maxUnsent {
		t.Errorf("it counts for %d bytes", held)
	}
	if got, err := io.Copy(io.Discard, far); got != int64(sent) || err != nil {
		t.Errorf("the peer got %d of %d bytes, %v", got, sent, err)
	}
	for tries := 0; l.sweep() > 0 && tries < 1000; tries++ {
		time.Sleep(10 * time.Millisecond)
	}
	if len(l.owners) > 0 {
		t.Error("it is still listed")
	}
}

func TestAnAbortedConnectionIsResetAtOnce(t *testing.T) {
	l := NewLedger(math.MaxInt64)
	near, far, _ := stalled(t, l.NewOwner(nil))
	_, _ = near.SetLinger(0), near.Close()
	if _, err := io.Copy(io.Discard, far); !errors.Is(err, unix.ECONNRESET) || l.sweep() > 0 {
		t.Errorf("the peer got %v", err)
	}
}
