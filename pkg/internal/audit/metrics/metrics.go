// Package metrics counts a node's events for Prometheus. Every label has a fixed
// set of values, so no guest can make a series. It must not know where events
// come from.
package metrics

import (
	"net/http"
	"runtime"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/protocol"
)

// Meter is safe for concurrent use. It serves its metrics over HTTP.
type Meter struct {
	http.Handler
	registry *prometheus.Registry
	add      promauto.Factory

	events         *prometheus.CounterVec
	statuses       [len(statusClasses)]prometheus.Counter
	sent, received prometheus.Counter
	swaps          prometheus.Counter
	durations      prometheus.Histogram
	starts         *prometheus.HistogramVec
}

var statusClasses = [...]string{"1xx", "2xx", "3xx", "4xx", "5xx"}

// New returns a meter with the metrics of the process, and of no event yet.
func New(version string) *Meter {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	add := promauto.With(registry)
	counters := func(name, help string, labels ...string) *prometheus.CounterVec {
		return add.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	bytes := counters("weir_bytes_total", "Bytes of exchanges that have ended, as guests sent (out) and got (in) them.", "direction")
	m := &Meter{
		Handler:  promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 8, DisableCompression: true}),
		registry: registry, add: add,
		events: counters("weir_events_total", "Events of the flow log. An exchange counts when it is held, and when it ends.", "kind", "verdict", "reason"),
		sent:   bytes.WithLabelValues("out"), received: bytes.WithLabelValues("in"),
		swaps: counters("weir_credential_uses_total", "Real credentials that went upstream.").WithLabelValues(),
		durations: add.NewHistogram(prometheus.HistogramOpts{
			Name: "weir_http_duration_seconds", Help: "How long allowed HTTP exchanges took, the origin's time included.",
			Buckets: []float64{.001, .005, .025, .1, .25, 1, 2.5, 10, 60, 600},
		}),
		starts: add.NewHistogramVec(prometheus.HistogramOpts{
			Name: "weir_sandbox_start_seconds", Help: "How long sandboxes took to start.",
			Buckets: []float64{.025, .05, .1, .25, .5, 1, 2.5, 10, 60},
		}, []string{"driver"}),
	}
	replies := counters("weir_http_replies_total", "Replies to allowed HTTP requests, by class of status.", "status")
	for i, class := range statusClasses {
		m.statuses[i] = replies.WithLabelValues(class)
	}
	m.Gauge("weir_build_info", "Always 1.", func() float64 { return 1 }, "version", version, "goversion", runtime.Version())
	return m
}

// Gauge adds a series whose value is read at each scrape. Labels alternate
// between names and values.
func (m *Meter) Gauge(name, help string, read func() float64, labels ...string) {
	o := prometheus.GaugeOpts{Name: name, Help: help, ConstLabels: prometheus.Labels{}}
	for pair := range slices.Chunk(labels, 2) {
		o.ConstLabels[pair[0]] = pair[1]
	}
	m.add.NewGaugeFunc(o, read)
}

// Sinks adds a series for each sink, which is 1 while it fails, with the cause as a label.
func (m *Meter) Sinks(failures func() map[string]string) {
	desc := prometheus.NewDesc("weir_sink_failing", "1 while a sink cannot deliver. The error is in its collector's own words.", []string{"sink", "error"}, nil)
	m.registry.MustRegister(prometheus.CollectorFunc(func(out chan<- prometheus.Metric) {
		for name, why := range failures() {
			out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(min(1, len(why))), name, strings.ToValidUTF8(why, "?"))
		}
	}))
}

// Counter is Gauge for a value that only grows.
func (m *Meter) Counter(name, help string, read func() float64) {
	m.add.NewCounterFunc(prometheus.CounterOpts{Name: name, Help: help}, read)
}

// Process adds the process_* metrics of another process, under a prefix.
func (m *Meter) Process(prefix string, pid func() (int, error)) {
	m.registry.MustRegister(collectors.NewProcessCollector(collectors.ProcessCollectorOpts{Namespace: prefix, PidFn: pid}))
}

// Count takes in an event.
func (m *Meter) Count(ev *api.Event) {
	if ev.Open && ev.Verdict != api.VerdictHold {
		return
	}
	m.events.WithLabelValues(label(ev.Kind, protocol.Kinds), label(ev.Verdict, api.Verdicts), label(ev.Reason, api.Reasons)).Add(float64(max(ev.Count, 1)))
	if ev.Verdict == api.VerdictHold || ev.Kind == api.KindFinding || ev.Kind == api.KindControl {
		return
	}
	m.sent.Add(float64(max(ev.BytesOut, 0)))
	m.received.Add(float64(max(ev.BytesIn, 0)))
	if ev.Verdict != api.VerdictAllow && ev.Verdict != api.VerdictFlag {
		return
	}
	m.swaps.Add(float64(len(ev.Credentials)))
	if class := ev.Status/100 - 1; ev.Kind == api.KindHTTP && class >= 0 && class < len(m.statuses) {
		m.statuses[class].Inc()
		m.durations.Observe(ev.DurationMS / 1000)
	}
}

// Started takes in the time that a sandbox took to start.
func (m *Meter) Started(driver string, seconds float64) {
	m.starts.WithLabelValues(driver).Observe(seconds)
}

func label[T ~string](value T, known []T) string {
	if i := slices.Index(known, value); i >= 0 {
		return string(known[i]) // value would keep its batch of records alive
	} else if value != "" {
		return "other"
	}
	return ""
}
