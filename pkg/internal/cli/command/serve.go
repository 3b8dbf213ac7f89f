package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"
	"github.com/hashicorp/go-hclog"
	"github.com/spf13/cobra"

	"github.com/weirproject/weir/pkg/internal/daemon/apiserver"
	"github.com/weirproject/weir/pkg/internal/daemon/config"
	"github.com/weirproject/weir/pkg/internal/daemon/handover"
	"github.com/weirproject/weir/pkg/internal/daemon/node"
)

func init() { register(groupHost, newServe) }

// loadSettings reads the settings from their file or, if kept is not nil, from that.
type loadSettings func(kept *handover.Settings) (*config.Config, error)

func newServe() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the daemon",
		Long: `Run the daemon in the foreground. SIGHUP reloads the rules. SIGTERM and SIGINT
stop it; its sandboxes stay, with no way out, until it starts again. To move to
a new binary without stopping, use "weir upgrade".`,
		Args: arguments(),
	}
	flags := settingsFlags(cmd)
	profiling := cmd.Flags().Bool("profiling", false, "let \"weir debug\" take Go profiles")
	check := cmd.Flags().Bool(handover.CheckFlag, false, "")
	cmd.Flag(handover.CheckFlag).Hidden = true
	load := func(kept *handover.Settings) (cfg *config.Config, err error) {
		if kept == nil {
			cfg, err = flags.load()
		} else if cfg, err = config.Parse(kept.Path, kept.Text); err == nil {
			cfg, err = flags.apply(cfg)
		}
		if err != nil {
			return nil, err
		}
		cfg.Socket = cmp.Or(cmd.Flag("socket").Value.String(), os.Getenv("WEIR_SOCKET"), cfg.Socket)
		cfg.Profiling = cfg.Profiling || *profiling
		return cfg, nil
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *check {
			return answerCheck(cmd, load)
		}
		return serve(cmd.Context(), load)
	}
	return cmd
}

// running is the daemon, from its start to its stop or its next binary.
type running struct {
	process *handover.Process
	cfg     *config.Config
	log     hclog.Logger
	node    *node.Node
	server  *apiserver.Server

	// Those of api and metrics are nil unless the settings ask for them.
	socket, api, metrics net.Listener
	keyPair              *apiserver.KeyPair
	// e2b has no Listener unless the settings ask for one.
	e2b apiserver.E2B
	// failed gets the result of each socket's Serve.
	failed chan error
}

func serve(ctx context.Context, load loadSettings) (err error) {
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	reload := make(chan os.Signal, 1)
	signal.Notify(reload, syscall.SIGHUP)
	defer signal.Stop(reload)
	// A reader of the operator's log that goes away must not end the daemon.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	d := &running{failed: make(chan error, 3)}
	if d.process, err = handover.Begin(buildVersion()); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, d.close()) }()
	if err := d.open(ctx, load); err != nil {
		if ctx.Err() != nil {
			return err
		}
		return d.process.FallBack(err)
	}
	if err := d.serveAPI(); err != nil {
		return err
	}
	about := d.node.Describe()
	d.log.Info("ready", "socket", d.cfg.Socket, "version", about.Version, "rules_hash", about.RulesHash, "sandboxes", about.Sandboxes)
	tellSystemd(systemd.SdNotifyReady)

	for {
		select {
		case <-reload:
			// The node logs the outcome, and keeps its rules if the new ones are broken.
			tellSystemdReloading()
			_, _ = d.node.Reload(ctx, "SIGHUP", false)
			tellSystemd(systemd.SdNotifyReady)
		case u := <-d.process.Requests():
			if err := d.upgrade(ctx, stop, u); err != nil {
				return err
			}
		case err := <-d.failed:
			return err
		case <-ctx.Done():
			stop()
			tellSystemd(systemd.SdNotifyStopping)
			d.log.Info("stopping")
			return nil
		}
	}
}

// open does all that may fail at a start, so that an upgrade can still go back.
func (d *running) open(ctx context.Context, load loadSettings) (err error) {
	defer func() {
		if fault := recover(); fault != nil {
			err = fmt.Errorf("panic: %v\n%s", fault, debug.Stack())
		}
	}()
	in, err := d.process.Inheritance()
	if err != nil {
		return err
	}
	var kept *handover.Settings
	if in != nil && in.Upgrade.Error != "" {
		kept = &in.Settings
	}
	if d.cfg, err = load(kept); err != nil {
		return err
	}
	d.log = operatorLog(d.cfg.LogLevel)
	o := node.Options{Config: d.cfg, Log: d.log, Version: buildVersion()}
	if in == nil {
		// A client that can connect may take the daemon for ready.
		if d.node, err = node.Open(ctx, o); err != nil {
			return err
		}
		return d.listen()
	}

	apiserver.ReapE2B()
	// Once the node is open the old gateway is draining, so that comes last.
	if err := d.listen(); err != nil {
		return err
	}
	o.Inherited, o.Resume = &node.Handover{State: in.Node, Files: in.NodeFiles}, kept != nil
	o.DrainDeadline = time.Duration(*in.Upgrade.Deadline)
	if d.node, err = node.Open(ctx, o); err == nil {
		d.finishUpgrade(nil)
	}
	return err
}

func (d *running) listen() (err error) {
	tcp := func(address string) (net.Listener, error) {
		return d.process.Listen("tcp "+address, func() (net.Listener, error) { return net.Listen("tcp", address) })
	}
	if d.cfg.Metrics != "" {
		if d.metrics, err = tcp(d.cfg.Metrics); err != nil {
			return fmt.Errorf("the address for metrics: %w", err)
		}
	}
	if d.cfg.API != nil {
		if d.api, err = tcp(d.cfg.API.Listen); err != nil {
			return fmt.Errorf("the control API: %w", err)
		}
		if d.keyPair, err = apiserver.LoadKeyPair(d.cfg.API.CertFile, d.cfg.API.KeyFile); err != nil {
			return fmt.Errorf("the control API: %w", err)
		}
	}
	if d.cfg.E2B != nil {
		if err := d.listenE2B(tcp); err != nil {
			return fmt.Errorf("the address for E2B's SDKs: %w", err)
		}
	}
	d.socket, err = d.process.Listen("socket", func() (net.Listener, error) { return apiserver.ListenUnix(d.cfg.Socket) })
	return err
}

func (d *running) listenE2B(tcp func(address string) (net.Listener, error)) (err error) {
	cfg := d.cfg.E2B
	d.e2b = apiserver.E2B{Templates: cfg.Templates, Linger: d.cfg.UpgradeDeadline}
	if cfg.KeyPair != nil {
		if d.e2b.KeyPair, err = apiserver.LoadKeyPair(cfg.KeyPair.CertFile, cfg.KeyPair.KeyFile); err != nil {
			return err
		}
	}
	if d.e2b.Listener, err = tcp(cfg.Listen); err == nil {
		d.e2b.Socket, err = d.process.Listen("e2b socket", func() (net.Listener, error) { return apiserver.ListenE2B(d.cfg.Socket) })
	}
	return err
}

func (d *running) serveAPI() error {
	d.server = apiserver.New(d.node, d.log)
	d.server.ServeUpgrades(d.process)
	if err := d.server.ShareSocket(d.cfg.Socket, d.cfg.Developers.Group); err != nil {
		d.log.Info("the socket is for root only, since it could not be given to the developers' group", "cause", err)
	}
	console := d.cfg.API != nil && d.cfg.API.Console
	if err := d.server.ServeTCP(apiserver.TCP{API: d.api, Metrics: d.metrics, KeyPair: d.keyPair, Console: console}); err != nil {
		return err
	}
	if d.metrics != nil {
		d.log.Info("metrics and health are served", "address", d.metrics.Addr())
	}
	if d.api != nil {
		d.log.Info("the control API takes tokens", "address", d.api.Addr(), "console", console)
	}
	if d.e2b.Listener != nil {
		if err := d.server.ServeE2B(d.e2b); err != nil {
			return err
		}
		d.log.Info("E2B's SDKs are served", "address", d.e2b.Listener.Addr(), "tls", d.e2b.KeyPair != nil)
		go func() { d.failed <- d.server.Serve(apiserver.TokensOnly{Listener: d.e2b.Socket}) }()
	}
	go func() { d.failed <- d.server.Serve(d.socket) }()
	return nil
}

// drainAPI answers the calls that have come. Later connections wait in the
// sockets' queues, and streams end in the way that has their clients reconnect.
func (d *running) drainAPI(ctx context.Context) {
	for _, l := range []net.Listener{d.socket, d.api, d.metrics, d.e2b.Listener, d.e2b.Socket} {
		if l != nil {
			_ = l.Close()
		}
	}
	// Once Serve has returned, the socket's last connection is listed.
	d.log.Debug("the API has stopped accepting", "cause", <-d.failed)
	if d.e2b.Socket != nil {
		d.log.Debug("the E2B API has stopped accepting", "cause", <-d.failed)
	}
	if err := d.server.Drain(ctx); err != nil {
		d.log.Warn("API calls are still under way, and are cancelled")
	}
	d.server.Close()
}

func (d *running) close() error {
	d.process.Release()
	if d.server != nil {
		d.server.Close()
	}
	if d.node == nil {
		return nil
	}
	return d.node.Close()
}

// tellSystemd speaks to a service manager, if one listens.
func tellSystemd(message string) { _, _ = systemd.SdNotify(false, message) }

func tellSystemdReloading() {
	tellSystemd(systemd.SdNotifyReloading + "\n" + systemd.SdNotifyMonotonicUsec())
}
