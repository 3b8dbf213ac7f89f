package rpc

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
)

var (
	errKind = errors.New("a kind")
	kinds   = map[string]error{"kind": errKind, "unsupported": errors.ErrUnsupported}

	echo   = Method[Raw, Raw]{Name: "echo", Limit: 4 << 20}
	fail   = Method[string, None]{Name: "fail"}
	block  = Method[None, None]{Name: "block"}
	mirror = Method[Attached, Attached]{Name: "mirror"}
)

func sockets(t testing.TB) (a, b *net.UnixConn) {
	a, far, err := Pair()
	if err != nil {
		t.Fatal(err)
	}
	defer far.Close()
	if b, err = Socket(far); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { a.Close(); b.Close() })
	return a, b
}

func options(blocked chan<- struct{}) Options {
	h := Handlers{}
	echo.Handle(h, func(_ context.Context, in Raw) (Raw, error) { return in, nil })
	mirror.Handle(h, func(_ context.Context, in Attached) (Attached, error) { return in, nil })
	fail.Handle(h, func(_ context.Context, how string) (None, error) {
		if how == "panic" {
			panic("on purpose")
		}
		return None{}, hint.With(fmt.Errorf("%w, %w", errKind, refusal.New(api.ReasonBudget, "spent")), "wait")
	})
	block.Handle(h, func(ctx context.Context, _ None) (None, error) {
		if blocked != nil {
			blocked <- struct{}{}
		}
		<-ctx.Done()
		return None{}, ctx.Err()
	})
	return Options{Handlers: h, Kinds: kinds, TakeFiles: true}
}

func TestCallsGoBothWaysAtOnce(t *testing.T) {
	a, b := sockets(t)
	conns := []*Conn{New(a, options(nil)), New(b, options(nil))}
	var wg sync.WaitGroup
	for i := range 40 {
		wg.Go(func() {
			want := strings.Repeat(string(rune('A'+i)), i*i*1000)
			if got, err := echo.Call(t.Context(), conns[i%2], Raw(want)); err != nil || string(got) != want {
				t.Errorf("call %d: %d bytes, %v", i, len(got), err)
			}
		})
	}
	wg.Wait()
}

func TestAnErrorKeepsItsKindHintAndRefusal(t *testing.T) {
	a, b := sockets(t)
	c, _ := New(a, options(nil)), New(b, options(nil))
	_, err := fail.Call(t.Context(), c, "")
	if r := refusal.As(err); !errors.Is(err, errKind) || hint.Of(err) != "wait" || r == nil || r.Detail != "spent" || errors.Is(err, ErrClosed) {
		t.Errorf("got %v", err)
	}
	if _, err := fail.Call(t.Context(), c, "panic"); err == nil || !strings.Contains(err.Error(), "on purpose") {
		t.Errorf("a panic gave %v", err)
	}
	if _, err := (Method[None, None]{Name: "newer"}).Call(t.Context(), c, None{}); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("an unknown method gave %v", err)
	}
	if _, err := (Method[Raw, Raw]{Name: "echo", Limit: 8 << 20}).Call(t.Context(), c, make(Raw, 5<<20)); err == nil || c.Err() != nil {
		t.Errorf("a large argument gave %v, and the connection %v", err, c.Err())
	}
}

func TestBlockedCallsDelayNoOtherMethodAndCanBeCancelled(t *testing.T) {
	a, b := sockets(t)
	blocked := make(chan struct{}, 4*MaxCalls)
	c, _ := New(a, options(nil)), New(b, options(blocked))
	for range 2 { // the second round needs the slots of the first
		ctx, cancel := context.WithCancel(t.Context())
		var wg sync.WaitGroup
		for range MaxCalls + 10 {
			wg.Go(func() {
				if _, err := block.Call(ctx, c, None{}); err == nil || errors.Is(err, ErrClosed) {
					t.Errorf("got %v", err)
				}
			})
		}
		for range MaxCalls {
			<-blocked
		}
		if _, err := echo.Call(ctx, c, nil); err != nil {
			t.Error(err)
		}
		cancel()
		wg.Wait()
	}
}

func TestDescriptorsCrossOnlyToASideThatTakesThem(t *testing.T) {
	for _, takes := range []bool{true, false} {
		a, b := sockets(t)
		o := options(nil)
		o.TakeFiles = takes
		c, _ := New(a, options(nil)), New(b, o)
		r, w, _ := os.Pipe()
		back, err := mirror.Call(t.Context(), c, Attached{Files: []*os.File{w}})
		if w.Close(); takes != (err == nil) {
			t.Fatalf("takes %v: %v", takes, err)
		}
		if takes {
			fmt.Fprint(back.Files[0], "hello")
			back.Files[0].Close()
		}
		// The end comes only if no copy was left open.
		if text, _ := io.ReadAll(r); takes != (string(text) == "hello") {
			t.Errorf("takes %v: read %q", takes, text)
		}
	}
}

func rawFrame(kind byte, id uint64, method, body string) []byte {
	b := binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint32(nil, uint32(len(body))), id)
	return append(append(b, kind, 0, byte(len(method))), method+body...)
}

func TestAPeerThatBreaksALimitIsCutOff(t *testing.T) {
	var flood []byte
	for id := range uint64(MaxCalls + 1) {
		flood = append(flood, rawFrame(kindCall, id, "block", "{}")...)
	}
	for name, input := range map[string][]byte{
		"too many calls": flood,
		"a stray reply":  rawFrame(kindReply, 7, "", "{}"),
		"a huge message": append([]byte{0xff}, rawFrame(kindCall, 1, "echo", "")[1:]...),
	} {
		a, b := sockets(t)
		c := New(a, options(nil))
		_, _ = b.Write(input)
		if c.Wait(); !errors.Is(c.Err(), ErrClosed) {
			t.Errorf("%s: %v", name, c.Err())
		}
	}
}

func FuzzPeer(f *testing.F) {
	f.Add(rawFrame(kindCall, 1, "fail", `"panic"`))
	f.Add(append(rawFrame(kindCall, 1, "block", "{}"), rawFrame(kindCancel, 1, "", "")...))
	f.Add(rawFrame(kindError, 1, "", `{"Text":"x","Kinds":["kind"],"Refusal":{}}`))
	f.Fuzz(func(t *testing.T, input []byte) {
		a, b := sockets(t)
		c := New(a, options(nil))
		go func() {
			_, _ = b.Read(make([]byte, 1)) // the call below is now waiting
			_, _ = b.Write(input)
			_ = b.CloseWrite()
			_, _ = io.Copy(io.Discard, b)
		}()
		_, _ = mirror.Call(t.Context(), c, Attached{})
		if c.Wait(); !errors.Is(c.Err(), ErrClosed) {
			t.Error(c.Err())
		}
	})
}
