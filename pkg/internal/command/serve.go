package command

import (
	"cmp"
	"context"
	"errors"
	"net"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/weirproject/weir/pkg/internal/config"
	"github.com/weirproject/weir/pkg/internal/control"
	"github.com/weirproject/weir/pkg/internal/node"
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
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		cfg, err := flags.load()
		if err != nil {
			return err
		}
		cfg.Socket = cmp.Or(cmd.Flag("socket").Value.String(), os.Getenv("WEIR_SOCKET"), cfg.Socket)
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
	server := control.New(n, log)
	defer server.Close()

	failed := make(chan error, 2)
	if cfg.API != nil {
		l, err := control.ListenTLS(cfg.API.Listen, cfg.API.CertFile, cfg.API.KeyFile)
		if err != nil {
			return err
		}
		log.Info("the control API takes tokens", "address", l.Addr())
		go func() { failed <- server.Serve(l) }()
	}
	l, err := control.ListenUnix(cfg.Socket)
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
			_, _ = n.Reload(ctx, "SIGHUP")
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

// tellSystemd speaks sd_notify, if a service manager listens.
func tellSystemd(message string) {
	if path := os.Getenv("NOTIFY_SOCKET"); path != "" {
		if conn, err := net.Dial("unixgram", path); err == nil {
			_, _ = conn.Write([]byte(message))
			conn.Close()
		}
	}
}
