package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/spf13/cobra"

	"github.com/weirproject/weir/pkg/internal/daemon/apiserver"
	"github.com/weirproject/weir/pkg/internal/daemon/config"
	"github.com/weirproject/weir/pkg/internal/daemon/node"
)

func init() { register(groupHost, newServe) }

func newServe() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the daemon",
		Long: `Run the daemon in the foreground. SIGHUP reloads the rules. SIGTERM and SIGINT
stop it; its sandboxes stay, with no way out, until it starts again.`,
		Args: arguments(),
	}
	flags := settingsFlags(cmd)
	profiling := cmd.Flags().Bool("profiling", false, "let \"weir debug\" take Go profiles")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		cfg, err := flags.load()
		if err != nil {
			return err
		}
		cfg.Socket = cmp.Or(cmd.Flag("socket").Value.String(), os.Getenv("WEIR_SOCKET"), cfg.Socket)
		cfg.Profiling = cfg.Profiling || *profiling
		return serve(cmd.Context(), cfg)
	}
	return cmd
}

func serve(ctx context.Context, cfg *config.Config) (err error) {
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	reload := make(chan os.Signal, 1)
	signal.Notify(reload, syscall.SIGHUP)
	defer signal.Stop(reload)
	// A reader of the operator's log that goes away must not end the daemon.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	log := operatorLog(cfg.LogLevel)
	n, err := node.Open(ctx, node.Options{Config: cfg, Log: log, Version: buildVersion()})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, n.Close()) }()
	server := apiserver.New(n, log)
	defer server.Close()

	failed := make(chan error, 3)
	if cfg.Metrics != "" {
		l, err := apiserver.ListenTCP(cfg.Metrics)
		if err != nil {
			return fmt.Errorf("the address for metrics: %w", err)
		}
		log.Info("metrics and health are served", "address", l.Addr())
		go func() { failed <- server.ServeMonitoring(l) }()
	}
	if cfg.API != nil {
		l, err := apiserver.ListenTLS(cfg.API.Listen, cfg.API.CertFile, cfg.API.KeyFile)
		if err != nil {
			return err
		}
		if cfg.API.Console {
			server.ServeConsole()
		}
		log.Info("the control API takes tokens", "address", l.Addr(), "console", cfg.API.Console)
		go func() { failed <- server.Serve(l) }()
	}
	l, err := apiserver.ListenUnix(cfg.Socket)
	if err != nil {
		return err
	}
	go func() { failed <- server.Serve(l) }()
	about := n.Describe()
	log.Info("ready", "socket", cfg.Socket, "version", about.Version, "rules_hash", about.RulesHash, "sandboxes", about.Sandboxes)
	tellSystemd("READY=1")

	for {
		select {
		case <-reload:
			// The node logs the outcome, and keeps its rules if the new ones are broken.
			tellSystemd(daemon.SdNotifyReloading + "\n" + daemon.SdNotifyMonotonicUsec())
			_, _ = n.Reload(ctx, "SIGHUP")
			tellSystemd("READY=1")
		case err := <-failed:
			return err
		case err := <-n.Failed():
			return err
		case <-ctx.Done():
			stop()
			tellSystemd("STOPPING=1")
			log.Info("stopping")
			return nil
		}
	}
}

// tellSystemd speaks to a service manager, if one listens.
func tellSystemd(message string) { _, _ = daemon.SdNotify(false, message) }
