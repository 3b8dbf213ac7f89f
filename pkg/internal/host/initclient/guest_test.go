package initclient

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode"

	"github.com/weirproject/weir/pkg/api"
)

// frames encodes kinds and payloads, in turn.
func frames(parts ...any) []byte {
	var buf bytes.Buffer
	for i := 0; i < len(parts); i += 2 {
		if text, ok := parts[i+1].(string); ok {
			_ = api.WriteFrame(&buf, parts[i].(api.FrameKind), []byte(text))
		} else {
			_ = api.WriteMessage(&buf, parts[i].(api.FrameKind), parts[i+1])
		}
	}
	return buf.Bytes()
}

var agreed = frames(api.FrameReply, api.GuestReply{Version: api.GuestProtocol})

// saying is a guest that answers each connection with the next script, and then
// hangs up. When the scripts have run out, it stays silent.
func saying(scripts ...[]byte) *Client {
	return New(func(context.Context) (net.Conn, error) {
		host, guest := net.Pipe()
		var script []byte
		if len(scripts) > 0 {
			script, scripts = scripts[0], scripts[1:]
		}
		go func() {
			_, _, _ = api.ReadFrame(guest, api.MaxGuestRequest)
			go func() { _, _ = io.Copy(io.Discard, guest) }()
			if script != nil {
				_, _ = guest.Write(script)
				time.Sleep(time.Second)
				_ = guest.Close()
			}
		}()
		return host, nil
	})
}

// bubble runs f in fake time, which ends once every scripted guest has.
func bubble(t *testing.T, f func(*testing.T)) {
	synctest.Test(t, func(t *testing.T) {
		f(t)
		time.Sleep(time.Minute)
	})
}

func run(ctx context.Context, c *Client, out io.Writer) (api.GuestExit, error) {
	p, err := c.Exec(ctx, api.GuestCommand{})
	if err != nil {
		return api.GuestExit{}, err
	}
	defer p.Close()
	return p.Relay(ctx, func(_ api.FrameKind, data []byte) error {
		_, err := out.Write(data)
		return err
	})
}

var misbehaviour = map[string][]byte{
	"no answer in":       nil,
	"past the limit":     {byte(api.FrameReply), 0xff, 0xff, 0xff, 0xff},
	"speaks protocol 99": frames(api.FrameReply, api.GuestReply{Version: 99}),
	`\x1b[2J\n`:          frames(api.FrameReply, api.GuestReply{Version: api.GuestProtocol, Error: "\x1b[2J\n" + strings.Repeat("x", 9000)}),
	"in place of":        frames(api.FrameRequest, api.GuestRequest{}),
	"has no place":       append(frames(api.FrameReply, `{"version":1}`), frames(api.FrameRequest, api.GuestRequest{})...),
	"malformed exit":     append(frames(api.FrameReply, `{"version":1}`), frames(api.FrameExit, api.GuestExit{Code: 256})...),
	"went away":          agreed,
}

func TestAGuestThatMisbehavesGivesAClearError(t *testing.T) {
	bubble(t, func(t *testing.T) {
		var out bytes.Buffer
		good := bytes.Join([][]byte{agreed, frames(api.FrameStdout, "hi", api.FrameStdinAck, "", api.FrameExit, api.GuestExit{Code: 3})}, nil)
		if exit, err := run(t.Context(), saying(good), &out); err != nil || exit.Code != 3 || out.String() != "hi" {
			t.Errorf("a good guest: %v, %v, %q", exit, err, &out)
		}
		for want, script := range misbehaviour {
			if _, err := run(t.Context(), saying(script), io.Discard); err == nil || !strings.Contains(err.Error(), want) || len(err.Error()) > 1000 {
				t.Errorf("want %s, got %.1000v", want, err)
			}
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		if _, err := run(ctx, saying(agreed), io.Discard); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("at the end of the context: %v", err)
		}
	})
}

func follow(ctx context.Context, c *Client, drain uint64) (events []*api.Event) {
	log := c.FollowSyscalls(ctx, func(ev *api.Event) { events = append(events, ev) }, func(*api.GuestSyscall) {})
	log.Drain(ctx, drain)
	log.Close()
	return events
}

func TestEveryLossInTheSyscallLogIsAnEvent(t *testing.T) {
	bubble(t, func(t *testing.T) {
		call := func(seq uint64, name string) api.GuestSyscall {
			return api.GuestSyscall{Seq: seq, Name: name, Args: []string{"***"}}
		}
		hello, next := api.GuestReply{Version: api.GuestProtocol, After: 4}, api.FrameSyscall
		var got []string
		for _, ev := range follow(t.Context(), saying(
			frames(api.FrameReply, hello, next, call(5, "execve"), next, call(9, "connect"), next, call(9, "bind")),
			frames(api.FrameReply, hello, next, call(10, "\x1b[2J")),
			frames(api.FrameReply, hello, next, call(10, "mount")),
		), 12) {
			got = append(got, ev.Syscall+ev.Action+strings.Repeat("+", ev.Count)+strings.Join(ev.Args, ""))
		}
		if want := "execve*** gap+++ connect*** gap+ gap+ mount*** gap++"; strings.Join(got, " ") != want {
			t.Errorf("got %v, want %s", got, want)
		}
	})
}

func FuzzGuest(f *testing.F) {
	f.Add(append(frames(api.FrameReply, `{"version":1}`), frames(api.FrameSyscall, `{"seq":2,"name":"bpf","args":["a://b?c…"]}`)...))
	for _, script := range misbehaviour {
		f.Add(script)
	}
	f.Fuzz(func(t *testing.T, script []byte) {
		bubble(t, func(t *testing.T) {
			exit, err := run(t.Context(), saying(script), io.Discard)
			if exit.Code < 0 || exit.Code > 255 || err != nil && strings.ContainsFunc(err.Error(), unicode.IsControl) {
				t.Errorf("%v, %q", exit, err)
			}
			for _, ev := range follow(t.Context(), saying(script), 3) {
				if ev.Kind != api.KindSyscall || ev.Count < 0 {
					t.Errorf("%+v", ev)
				}
			}
		})
	})
}

func TestAPanicOverARecordIsAGap(t *testing.T) {
	bubble(t, func(t *testing.T) {
		var got []string
		c := saying(append(frames(api.FrameReply, `{"version":1}`),
			frames(api.FrameSyscall, `{"seq":1,"name":"bpf"}`, api.FrameSyscall, `{"seq":2,"name":"mount"}`)...))
		log := c.FollowSyscalls(t.Context(), func(ev *api.Event) {
			if ev.Syscall == "bpf" {
				panic("a bug")
			}
			got = append(got, ev.Syscall+ev.Action)
		}, func(*api.GuestSyscall) {})
		log.Drain(t.Context(), 2)
		log.Close()
		if strings.Join(got, " ") != "gap mount" {
			t.Errorf("got %v", got)
		}
	})
}
