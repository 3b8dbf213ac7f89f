// Package export delivers the flow log to collectors. Each sink reads the log
// behind the traffic, through a bounded spool of its own, so that a slow one
// holds up nothing else. It must not know where events come from.
package export

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"time"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/audit/export/format"
	"github.com/weirproject/weir/pkg/internal/audit/flowlog"
	"github.com/weirproject/weir/pkg/internal/base/flowid"
	"github.com/weirproject/weir/pkg/internal/base/hclfile"
)

// The size of one sink's spool.
const (
	DefaultSpool = 1 << 30
	MinSpool     = 64 << 10
)

// types holds the decoder of each type of sink.
var types = map[string]func(*hclfile.Reader) transport{
	"file":   decodeFile,
	"syslog": decodeSyslog,
	"hec":    decodeHEC,
	"otlp":   decodeOTLP,
}

// transport carries records to one collector. One goroutine uses it.
type transport interface {
	// send delivers records in order. After an error, any of them may have
	// arrived; a *rejection says that they never will.
	send(ctx context.Context, records []record) error
	close()
}

// prober is a transport that gets no answers, and can try the way to its collector without a record.
type prober interface {
	probe(ctx context.Context) error
}

// unacknowledged is a transport whose collector does not say what it has kept.
type unacknowledged interface {
	// drained reports whether the connection's peer has taken all that was sent.
	// It fails if the connection has ended.
	drained() (bool, error)
}

// record is an event and its text in the sink's format.
type record struct {
	event *api.Event
	text  []byte
}

// rejection is a collector's refusal that trying again will not change.
type rejection struct {
	why string
	// some is how many records were refused while the others were kept; 0 means all.
	some int
	// answer is set if the collector might say the same of any record.
	answer *answer
}

func (r *rejection) Error() string { return r.why }

// Config is one `sink` block of the settings.
type Config struct {
	Type, Name string

	format    format.Format
	filter    *flowlog.Filter
	spoolSize int64
	refuse    bool
	transport transport
}

var validName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$`)

// Decode reads the `sink` blocks of a settings file. It opens nothing.
func Decode(file *hclfile.Reader) (all []*Config) {
	for _, r := range file.Blocks("sink", "type", "name") {
		c := &Config{Type: r.Labels[0], Name: r.Name()}
		decode := types[c.Type]
		if decode == nil {
			r.Errorf("", "there is no type of sink %q%s", c.Type, hclfile.Suggest(c.Type, slices.Sorted(maps.Keys(types))))
			r.Skip()
			continue
		}
		if !validName.MatchString(c.Name) {
			r.Errorf("", "a sink's name is made of letters, digits, - and _")
		} else if slices.ContainsFunc(all, func(o *Config) bool { return o.Name == c.Name }) {
			r.Errorf("", "another sink is named %q", c.Name)
		}
		c.transport = decode(r)
		c.format = format.Formats[r.OneOf("format", "json", format.Names()...)]
		c.refuse = r.OneOf("when_full", "drop", "drop", "refuse") == "refuse"
		if c.spoolSize = r.Size("spool", DefaultSpool); c.spoolSize < MinSpool {
			r.Errorf("spool", "a spool takes at least %d KiB", MinSpool>>10)
		}
		var err error
		c.filter, err = flowlog.NewFilter(api.FlowFilter{
			Kinds: r.Strings("kinds"), Verdicts: r.Strings("verdicts"), Reasons: r.Strings("reasons"),
			Hosts: r.Strings("hosts"), Severity: r.String("min_severity"),
		})
		if err != nil {
			r.Errorf("", "%v", err)
		}
		all = append(all, c)
	}
	return all
}

// Probe reports what would keep the sink from delivering now. A collector that answers is sent one record.
func (c *Config) Probe(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, closeWithin)
	defer cancel()
	defer c.transport.close()
	err := c.checkSecret(ctx)
	if p, silent := c.transport.(prober); silent && err == nil {
		err = p.probe(ctx)
	} else if err == nil {
		err = c.sendProbe(ctx)
	}
	if err != nil {
		return fmt.Errorf("sink %q: %w", c.Name, err)
	}
	return nil
}

// sendProbe sends a record with nothing wrong in it, so that a refusal can only be for a setting.
func (c *Config) sendProbe(ctx context.Context) error {
	ev := &api.Event{
		Schema: api.EventSchema, Time: time.Now(), ID: flowid.New(), Kind: api.KindControl, Verdict: api.VerdictAllow, Severity: api.SeverityInfo,
		Actor: "weir", Action: reportPrefix + "probe", Detail: "a test of this sink's settings",
	}
	ev.Node, _ = os.Hostname()
	err := c.transport.send(ctx, []record{{ev, c.format(nil, ev, flowlog.AppendJSON(nil, ev))}})
	if r, ok := errors.AsType[*rejection](err); ok && r.answer != nil {
		return r.answer
	}
	return err
}

func (c *Config) checkSecret(ctx context.Context) (err error) {
	if t, ok := c.transport.(interface {
		authorization(context.Context) (string, error)
	}); ok {
		_, err = t.authorization(ctx)
	}
	return err
}

// decodeTLS reads how a collector is verified, and how Weir proves itself to it.
func decodeTLS(r *hclfile.Reader) *tls.Config {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if path := r.File("ca_file"); path != "" {
		config.RootCAs = x509.NewCertPool()
		if text, err := os.ReadFile(path); err != nil {
			r.Errorf("ca_file", "%v", err)
		} else if !config.RootCAs.AppendCertsFromPEM(text) {
			r.Errorf("ca_file", "%s holds no PEM certificate", path)
		}
	}
	cert, key := r.File("cert_file"), r.File("key_file")
	if (cert != "" || key != "") && r.Require("cert_file", "key_file") {
		// Read for each connection, so that a renewal needs no restart.
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			pair, err := tls.LoadX509KeyPair(cert, key)
			return &pair, err
		}
	}
	return config
}
