package command

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/spf13/cobra"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/client"
	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/daemon/apiserver"
	"github.com/weirproject/weir/pkg/internal/daemon/config"
	"github.com/weirproject/weir/pkg/internal/daemon/node"
	"github.com/weirproject/weir/pkg/internal/host/image"
)

func init() { register(groupStart, newRun) }

// removeTimeout bounds the removal of a sandbox whose command has ended.
const removeTimeout = time.Minute

func newRun() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run [flags] -- COMMAND...",
		Short: "Run one command in a new sandbox",
		Long: `Run one command in a new sandbox, and remove the sandbox when it ends.
With -d, print the sandbox's id instead, and keep it until its TTL or "weir rm".
With --rules no daemon is needed; without, the daemon makes the sandbox.
With no command, the image's own is run. Weir's own failures exit with 125.`,
		Example:     `  weir run --rules billing.hcl --log flows.jsonl -- curl https://api.stripe.com/v1/charges`,
		Annotations: passesStatus,
	}
	cmd.Flags().SetInterspersed(false)
	once := oneShotFlags(cmd)
	mode := modeFlags(cmd)
	once.kept = mode.kept.Load
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if mode.detach && once.rules != "" {
			return usagef("-d needs a daemon to keep the sandbox: start one with `weir serve`, and leave out --rules")
		}
		return once.use(cmd, func(ctx context.Context, c *client.Client, id string, signals <-chan os.Signal) error {
			run, err := imageCommand(ctx, c, id, args)
			if err != nil {
				return err
			}
			return mode.run(ctx, c, id, run, signals)
		})
	}
	return cmd
}

// imageCommand applies the entry point and the command of a sandbox's image to args.
func imageCommand(ctx context.Context, c *client.Client, id string, args []string) (api.GuestCommand, error) {
	sb, err := c.Sandbox(ctx, id)
	img := image.Image{Entrypoint: sb.Entrypoint, Cmd: sb.Cmd}
	return api.GuestCommand{Args: img.Command(args)}, err
}

// settings are the flags that stand in for weir.hcl.
type settings struct{ config, rules, state, log string }

func settingsFlags(cmd *cobra.Command) *settings {
	s, f := &settings{}, cmd.Flags()
	f.StringVar(&s.rules, "rules", "", "the `path` of a rule file, or of a folder of *.hcl")
	f.StringVar(&s.config, "config", "", "the settings `file` (default "+config.DefaultPath+", if it exists)")
	f.StringVar(&s.state, "state", "", "the `folder` for Weir's state (default "+config.DefaultStateDir+")")
	f.StringVar(&s.log, "log", "", "write the flow log to this `file`")
	return s
}

func (s *settings) load() (*config.Config, error) {
	cfg, err := config.Load(s.config)
	if err != nil {
		return nil, err
	}
	return s.apply(cfg)
}

// apply lets the flags override a file's settings.
func (s *settings) apply(cfg *config.Config) (_ *config.Config, err error) {
	cfg.Rules, cfg.FlowLog = cmp.Or(s.rules, cfg.Rules), cmp.Or(s.log, cfg.FlowLog)
	cfg.StateDir, err = filepath.Abs(cmp.Or(s.state, cfg.StateDir))
	return cfg, err
}

// operatorLog writes to standard error. $WEIR_LOG_LEVEL overrides the level.
func operatorLog(level string) hclog.Logger {
	return hclog.New(&hclog.LoggerOptions{
		Name: "weir", Output: os.Stderr,
		Level: cmp.Or(hclog.LevelFromString(os.Getenv("WEIR_LOG_LEVEL")), hclog.LevelFromString(level)),
	})
}

// oneShot is a sandbox that lasts as long as one command of Weir's.
type oneShot struct {
	*settings
	spec      *api.SandboxSpec
	workspace *workspaceSource
	// kept says whether the sandbox is to stay after all.
	kept func() bool
}

func oneShotFlags(cmd *cobra.Command) *oneShot {
	return &oneShot{settingsFlags(cmd), sandboxFlags(cmd), workspaceFlags(cmd), func() bool { return false }}
}

// use makes the sandbox, calls body, and leaves nothing behind but a
// workspace. From its start, signals no longer end the process: body gets them.
func (o *oneShot) use(cmd *cobra.Command, body func(ctx context.Context, c *client.Client, id string, signals <-chan os.Signal) error) (err error) {
	signals, stop := catchSignals()
	defer stop()
	ctx, cancel := context.WithCancel(cmd.Context())
	defer cancel()

	var c *client.Client
	var id string
	shut := func() error { return nil }
	err = interruptible(ctx, signals, func(ctx context.Context) (err error) {
		if o.rules == "" {
			c, err = o.daemon(cmd)
		} else if os.Geteuid() != 0 {
			err = hint.With(errors.New("--rules starts a gateway of its own, which needs root"),
				"use sudo; or leave --rules out, once the operator has run `weir rules install %s --for YOU`", shellWords(o.rules))
		} else {
			var cfg *config.Config
			if cfg, err = o.load(); err != nil {
				return err
			}
			var private *privateNode
			if private, err = startPrivate(ctx, cfg, cmd.Flag("socket").Value.String()); err == nil {
				c, shut = private.Client, private.close
			}
		}
		if err == nil {
			id, err = o.workspace.start(ctx, c, *o.spec, c.Lease)
		}
		return err
	})
	if _, ok := errors.AsType[*client.UnreachableError](err); ok && os.Geteuid() == 0 {
		err = hint.With(err, "give --rules to run without a daemon, or start one with `weir serve`")
	}
	if err == nil && (o.workspace.name != "" || o.spec.Workspace != nil) {
		var w api.Workspace
		if w, err = c.Workspace(ctx, id); err == nil {
			defer o.tellOfWork(w)
		}
	}
	if err == nil {
		err = body(ctx, c, id, signals)
	}

	var untidy error
	if id != "" && !o.kept() {
		ctx, cancel := context.WithTimeout(ctx, removeTimeout)
		defer cancel()
		// The sandbox may be gone already; and a daemon that is gone removes it when it is back.
		if failed, ok := errors.AsType[*api.Error](c.Remove(ctx, id)); ok && failed.Status != 404 {
			untidy = failed
		}
	}
	if untidy = errors.Join(untidy, shut()); untidy != nil {
		printError(os.Stderr, untidy)
		err = cmp.Or(err, error(exitStatus(statusWeir)))
	}
	return err
}

func (o *oneShot) daemon(cmd *cobra.Command) (*client.Client, error) {
	for _, name := range []string{"rules", "config", "state", "log"} {
		if cmd.Flags().Changed(name) {
			return nil, usagef("--%s needs a path in --rules: without one, the daemon and its settings are used", name)
		}
	}
	return connect(cmd)
}

// privateNode is a node inside this process, with the daemon's API.
type privateNode struct {
	*client.Client
	node   *node.Node
	server *apiserver.Server
}

// startPrivate also listens at socket, unless that is empty.
func startPrivate(ctx context.Context, cfg *config.Config, socket string) (*privateNode, error) {
	log := operatorLog("error")
	n, err := node.Open(ctx, node.Options{Config: cfg, Log: log, Version: buildVersion(), Ephemeral: true})
	if err != nil {
		return nil, err
	}
	p := &privateNode{node: n, server: apiserver.New(n, hclog.NewNullLogger())}
	l := apiserver.ListenPrivate()
	if p.Client, err = client.New(client.Options{Address: "this process", Dial: l.Dial, Reconnect: client.NoReconnect}); err != nil {
		return nil, errors.Join(err, n.Close())
	}
	go func() { _ = p.server.Serve(l) }() // fails only once closed
	if socket != "" {
		l, err := apiserver.ListenUnix(socket)
		if err != nil {
			return nil, errors.Join(err, p.close())
		}
		go func() { _ = p.server.Serve(l) }()
	}
	return p, nil
}

func (p *privateNode) close() error {
	p.Close()
	p.server.Close()
	return p.node.Close()
}
