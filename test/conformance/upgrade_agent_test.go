package conformance

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weirproject/weir/test/internal/lab"
)

const (
	agentStatus = 7
	// tokensPerCall is what the model reports for a whole reply.
	tokensPerCall = 11 + 31
)

// tick is the time between two words of a stream: 50 ms, and more on an emulated host.
func tick() time.Duration { return max(lab.Patience/1800, 50*time.Millisecond) }

func init() { probes["agent"] = runAgent }

// runAgent runs in a guest, and takes orders on its input:
//
//	stream NAME VERSION   calls the model over that version of HTTP, and says how it went
//	load                  makes requests and lookups without pause, and prints each failure
//	rest                  stops those, and prints how many passed
//
// All the while it counts aloud, so that output that is lost or repeated shows.
func runAgent(args []string) {
	pause, _ := time.ParseDuration(args[0])
	go func() {
		for i := 1; ; i++ {
			fmt.Println("count", i)
			time.Sleep(pause)
		}
	}()
	var (
		loading atomic.Bool
		passed  atomic.Int64
		workers sync.WaitGroup
	)
	for orders := bufio.NewScanner(os.Stdin); orders.Scan(); {
		switch order := strings.Fields(orders.Text()); order[0] {
		case "stream":
			go func() { fmt.Println(order[1], callModel(order[1], agentClient(order[2]))) }()
		case "load":
			loading.Store(true)
			for _, kind := range []string{"1", "2", "fresh"} {
				c := agentClient(kind)
				workers.Go(func() {
					defer c.CloseIdleConnections()
					for loading.Load() {
						began := time.Now()
						if err := post(c); err != nil {
							fmt.Println("FAILED", kind, err)
						} else {
							passed.Add(1)
						}
						time.Sleep(min(5*time.Since(began), 4*pause) + pause/10)
					}
				})
			}
		case "rest":
			loading.Store(false)
			workers.Wait()
			fmt.Println("rested after", passed.Load(), "requests")
		}
	}
	os.Exit(agentStatus)
}

// untimed is a lookup's socket without Go's five seconds, which an emulated host
// can take from its guest. A query that is lost then hangs, and no retry hides it.
type untimed struct{ *net.UDPConn }

func (untimed) SetDeadline(time.Time) error { return nil }

var agentDialer = net.Dialer{Resolver: &net.Resolver{PreferGo: true, Dial: func(_ context.Context, _, server string) (net.Conn, error) {
	c, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(netip.MustParseAddrPort(server)))
	return untimed{c}, err
}}}

func agentClient(kind string) *http.Client {
	t := &http.Transport{Protocols: new(http.Protocols), DisableKeepAlives: kind == "fresh", DialContext: agentDialer.DialContext}
	t.Protocols.SetHTTP1(kind != "2")
	t.Protocols.SetHTTP2(kind == "2")
	return &http.Client{Transport: t}
}

// post makes a request that Go's client does not repeat on a broken connection.
func post(c *http.Client) error {
	resp, err := c.Post("https://docs.example.com/counted", "text/plain", strings.NewReader("hello"))
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if text, err := io.ReadAll(resp.Body); err != nil || string(text) != "ok\n" {
		return fmt.Errorf("%s, %q, %v", resp.Status, text, err) //nolint:errorlint // it may be nil
	}
	return nil
}

func callModel(name string, c *http.Client) string {
	defer c.CloseIdleConnections()
	req, _ := http.NewRequest("POST", "https://model.example.com/v1/messages?name="+name,
		strings.NewReader(`{"model":"m","max_tokens":99,"stream":true,"messages":[{"role":"user","content":"Count."}]}`))
	req.Header = http.Header{"X-Api-Key": {os.Getenv("MODEL_KEY")}, "Content-Type": {"application/json"}}
	resp, err := c.Do(req)
	if err != nil {
		return fmt.Sprint("ended early: ", err)
	}
	defer resp.Body.Close()
	words, whole, lines := 0, false, bufio.NewScanner(resp.Body)
	for lines.Scan() {
		if strings.Contains(lines.Text(), `"text_delta"`) {
			if words++; !strings.Contains(lines.Text(), fmt.Sprintf(`"%d "`, words)) {
				return "ended early: FAILED at " + lines.Text()
			}
			if words == 1 {
				fmt.Println(name, "has begun")
			}
		}
		whole = whole || lines.Text() == "event: message_stop"
	}
	if !whole || lines.Err() != nil {
		return fmt.Sprint("ended early: ", resp.Status, " ", lines.Err())
	}
	return "ended whole"
}

// model stands in for Anthropic's API. Each reply goes on until it is told to finish.
type model struct{ finished sync.Map }

func (m *model) finish(name string) { m.finished.Store(name, true) }

func (m *model) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	w.Header().Set("Content-Type", "text/event-stream")
	send := func(kind, fields string) {
		_, _ = fmt.Fprintf(w, "event: %s\ndata: {\"type\":%q%s}\n\n", kind, kind, fields)
		_ = http.NewResponseController(w).Flush()
	}
	send("message_start", `,"message":{"model":"m","usage":{"input_tokens":11,"output_tokens":1}}`)
	send("content_block_start", `,"index":0,"content_block":{"type":"text","text":""}`)
	for word := 1; r.Context().Err() == nil; word++ {
		send("content_block_delta", fmt.Sprintf(`,"index":0,"delta":{"type":"text_delta","text":"%d "}`, word))
		if _, finished := m.finished.Load(r.URL.Query().Get("name")); finished {
			break
		}
		time.Sleep(tick())
	}
	send("content_block_stop", `,"index":0`)
	send("message_delta", `,"delta":{"stop_reason":"end_turn"},"usage":{"output_tokens":31}`)
	send("message_stop", "")
}

// agent is runAgent, under one long `weir exec`.
type agent struct {
	*lab.Process
	w      *world
	orders io.WriteCloser
	model  *model
}

func (w *world) startAgent(m *model) *agent {
	w.T.Helper()
	cmd := w.box.Command("/probe", "probe", "agent", tick().String())
	orders, err := cmd.StdinPipe()
	if err != nil {
		w.T.Fatal(err)
	}
	a := &agent{w.Start(cmd), w, orders, m}
	a.WaitOutput("count 1\n")
	return a
}

func (a *agent) order(words ...any) {
	if _, err := fmt.Fprintln(a.orders, words...); err != nil {
		a.w.T.Fatal(err, a.Wait())
	}
}

// begin returns once a stream is flowing.
func (a *agent) begin(name string, version int) {
	a.w.T.Helper()
	a.order("stream", name, version)
	if line := a.await(name + " "); line != "has begun" {
		a.w.T.Fatal(name, line)
	}
}

// await returns the rest of the first line with a prefix.
func (a *agent) await(prefix string) (rest string) {
	a.w.T.Helper()
	a.Until("it said "+prefix, func() (whole bool) {
		_, rest, _ = strings.Cut(a.Stdout.String(), "\n"+prefix)
		rest, _, whole = strings.Cut(rest, "\n")
		return whole
	})
	return rest
}

// end has the model finish a reply, and demands that it came "whole" or "early".
func (a *agent) end(name, how string) {
	a.w.T.Helper()
	a.model.finish(name)
	if got := a.await(name + " ended "); !strings.HasPrefix(got, how) {
		a.w.T.Errorf("stream %s should have ended %s, and ended %s", name, how, got)
	}
}

// rest ends the load, and returns how many of its requests passed.
func (a *agent) rest() int {
	a.w.T.Helper()
	a.order("rest")
	n, _ := strconv.Atoi(strings.Fields(a.await("rested after "))[0])
	return n
}

// quit demands the agent's own status, all of its output once, and no failure.
func (a *agent) quit() {
	t := a.w.T
	t.Helper()
	_ = a.orders.Close()
	r, count := a.Wait(), 0
	if r.Code != agentStatus {
		t.Error(r)
	}
	for line := range strings.Lines(r.Stdout) {
		if strings.Contains(line, "FAILED") {
			t.Error(line)
		}
		if strings.HasPrefix(line, "count ") {
			if count++; line != fmt.Sprintln("count", count) {
				t.Fatalf("count %d of the command's output is %q", count, line)
			}
		}
	}
}
