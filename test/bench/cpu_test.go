//go:build bench

package bench

import (
	"cmp"
	"context"
	"net"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/weirproject/weir/test/internal/lab"
)

const connections = 32

// work is what each of some clients does, over and over.
type work struct {
	clients int
	// units is how much one step counts for.
	units float64
	// rules replace the policy's one allow.
	rules string
	// onlyNginx leaves out the other peers. Squid has no HTTP/2, and mitmproxy would need an origin that has.
	onlyNginx bool
	open      func(route) (step func() error, done func() error, err error)
}

func repeated(request func(route) []byte, size int64) func(route) (func() error, func() error, error) {
	return func(r route) (step, done func() error, err error) {
		c, err := r.connect()
		if err != nil {
			return nil, nil, err
		}
		text := request(r)
		return func() error { return c.exchange(text, size) }, c.Close, nil
	}
}

func keptAlive(request func(route) []byte) work {
	return work{clients: connections, units: 1, open: repeated(request, smallSize)}
}

func toModel(body func() []byte) work {
	w := keptAlive(posted(body))
	w.rules, w.onlyNginx = modelRules, true
	return w
}

var downloads = work{
	clients: 2, units: largeMiB,
	open: repeated(func(r route) []byte { return r.head("GET", "/v1/large", 0) }, largeMiB<<20),
}

var overHTTP2 = work{clients: connections, units: 1, onlyNginx: true, open: func(r route) (step, done func() error, err error) {
	transport := &http.Transport{
		DialContext:     func(context.Context, string, string) (net.Conn, error) { return r.dial() },
		TLSClientConfig: r.config("h2"), DisableCompression: true, Protocols: new(http.Protocols),
	}
	transport.Protocols.SetHTTP2(true)
	c, err := transport.NewClientConn(context.Background(), "https", host+":443")
	if err != nil {
		return nil, nil, err
	}
	req, _ := http.NewRequest("GET", "https://"+host+"/v1/things/1", nil)
	req.Header = http.Header{"Authorization": {"Bearer " + r.key}, "User-Agent": {"bench/1.0"}, "Accept": {"*/*"}}
	return func() error {
		resp, err := c.RoundTrip(req)
		if err != nil {
			return err
		}
		return drain(resp, smallSize)
	}, c.Close, nil
}}

var newConnections = work{clients: connections, units: 1, open: func(r route) (step, done func() error, err error) {
	return func() error {
		c, err := r.connect()
		if err != nil {
			return err
		}
		defer c.Close()
		return c.exchange(smallGet(r), smallSize)
	}, func() error { return nil }, nil
}}

// start connects the clients, spread over the proxy's routes. It returns a
// function that keeps them busy for a time, and counts the units of work done.
// Where there are more clients than connections, they take turns.
func (w work) start(t *testing.T, p *proxy) func(time.Duration) float64 {
	waiting := make(chan func() error, w.clients)
	for i := range w.clients {
		step, done, err := w.open(p.routes[i%len(p.routes)])
		if err == nil {
			t.Cleanup(func() { _ = done() })
			err = step()
		}
		if err != nil {
			t.Fatalf("%s: %v", p.name, err)
		}
		waiting <- step
	}
	return func(d time.Duration) float64 {
		var (
			group errgroup.Group
			steps atomic.Int64
			end   = time.Now().Add(d)
		)
		for range min(w.clients, connections) {
			group.Go(func() (err error) {
				for ; err == nil && steps.Load() < maxSteps && time.Now().Before(end); steps.Add(1) {
					step := <-waiting
					err = step()
					waiting <- step
				}
				return err
			})
		}
		if err := group.Wait(); err != nil {
			t.Fatalf("%s: %v", p.name, err)
		}
		return w.units * float64(steps.Load())
	}
}

// maxSteps bounds a trial, which its time ends first on all but very fast machines.
const maxSteps = 200_000

// A trial gives one figure for one proxy.
type trial struct {
	name string
	run  func(time.Duration) float64
}

// alternate runs the trials in turn, round after round, so that whatever else
// slows the machine slows them all. The scores are the first over the second.
func alternate(t *testing.T, trials []trial) result {
	figures := make([][]float64, len(trials))
	for _, trial := range trials {
		trial.run(300 * time.Millisecond)
	}
	for range cmp.Or(*rounds, either(7, 3)) {
		for i, trial := range trials {
			figures[i] = append(figures[i], trial.run(either(time.Second, 700*time.Millisecond)))
		}
	}
	r := result{figures: map[string]float64{}, scores: ratios(figures[0], figures[1]), against: "× " + trials[1].name}
	r.builds = map[string][]float64{}
	for i, trial := range trials {
		r.figures[trial.name], r.builds[trial.name] = median(figures[i]), ratios(figures[0], figures[i])
		t.Logf("%-13s %.1f", trial.name, figures[i])
	}
	return r
}

func (w work) trial(t *testing.T, p *proxy) trial { return p.trial(t, w.start(t, p)) }

// trial gives the proxy's CPU time for each of the units that load returns.
func (p *proxy) trial(t *testing.T, load func(time.Duration) float64) trial {
	return trial{p.name, func(d time.Duration) float64 {
		before := p.cpu(t)
		units := load(d)
		// What a proxy puts off, such as writing its log, counts too.
		time.Sleep(100 * time.Millisecond)
		return (p.cpu(t) - before) / units
	}}
}

// compare alternates the trials, and then profiles Weir under the first.
func compare(t *testing.T, weir *proxy, trials []trial) result {
	r := alternate(t, trials)
	daemon := proxy{pids: weir.pids[:1]}
	t.Logf("of Weir's CPU time, the daemon took %.0f%%", 100*daemon.cpu(t)/weir.cpu(t))
	weir.profile(t, func(d time.Duration) { trials[0].run(d) })
	return r
}

func cpuOf(w work) func(*testing.T) result {
	return func(t *testing.T) result {
		all, _ := startAll(t, setup{rules: w.rules})
		if w.onlyNginx {
			all = nginxAndWeirs(all)
		}
		var trials []trial
		for _, p := range all {
			trials = append(trials, w.trial(t, p))
		}
		return compare(t, all[0], trials)
	}
}

func nginxAndWeirs(all []*proxy) []*proxy {
	return slices.DeleteFunc(all, func(p *proxy) bool { return p.name == "squid" || p.name == "mitmproxy" })
}

func addedLatency(t *testing.T) result {
	all, origin := startAll(t, setup{})
	return addedDelay(t, all, origin, func(r route) func() float64 {
		step, done, err := repeated(smallGet, smallSize)(r)
		check(t, err)
		t.Cleanup(func() { _ = done() })
		return func() float64 {
			start := time.Now()
			check(t, step())
			return float64(time.Since(start)) / 1e3
		}
	})
}

// addedDelay times each thing twice: through the proxy, and straight from the proxy's host to the origin.
func addedDelay(t *testing.T, all []*proxy, origin string, timer func(route) func() float64) result {
	l := all[0].lab
	direct := timer(newRoute(l.Host, origin+":443", l.CA.Pool, realKey))
	var trials []trial
	for _, p := range all {
		through := timer(p.routes[0])
		trials = append(trials, trial{p.name, func(d time.Duration) float64 {
			var with, without []float64
			for end := time.Now().Add(d); len(with) < maxSteps && time.Now().Before(end); {
				with, without = append(with, through()), append(without, direct())
			}
			return median(with) - median(without)
		}})
	}
	return compare(t, all[0], trials)
}

// manySandboxes has two daemons, each with 200 connections of which 32 are busy.
func manySandboxes(t *testing.T) result {
	w := keptAlive(smallGet)
	w.clients = 200
	start := func(sandboxes int) *proxy {
		l := lab.New(t)
		serveOrigin(l)
		return startWeir(t, l, sandboxes, "")
	}
	many, few := start(200), start(20)
	few.name = "with 20"
	return compare(t, many, []trial{w.trial(t, many), w.trial(t, few)})
}
