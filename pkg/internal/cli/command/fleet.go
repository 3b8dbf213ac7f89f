package command

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/user"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/base/nomad"
	"github.com/weirproject/weir/pkg/internal/daemon/config"
	"github.com/weirproject/weir/pkg/internal/daemon/fleet"
)

func init() { register(groupHost, newFleet) }

// defaultPatience is how long an order waits for the nodes.
const defaultPatience = 30 * time.Second

func newFleet() *cobra.Command {
	status := &cobra.Command{Use: "status", Short: "List the nodes, with their rules and sandboxes", Args: arguments()}
	show := lister(status, []string{"NODE", "STATE", "NOMAD", "RULES", "REVOKED", "SANDBOXES", "ERROR"}, func(n fleet.Node) []string {
		return []string{n.Name, n.State, n.Nomad, n.RulesHash, strings.Join(n.Revoked, ","), strconv.Itoa(len(n.Sandboxes)), n.Error}
	})
	status.RunE = func(cmd *cobra.Command, _ []string) error {
		f, err := openFleet(cmd)
		if err != nil {
			return err
		}
		return show(f.Status(cmd.Context()))
	}
	cmd := family("fleet", "Give many hosts one set of rules and revocations, through Nomad", status,
		newFleetPublish(),
		fleetOrder("revoke NAME", "Refuse a credential to every sandbox of every node", (*fleet.Fleet).Revoke),
		fleetOrder("restore NAME", "Undo a revocation of the fleet's", (*fleet.Fleet).Restore))
	cmd.PersistentFlags().String("config", "", "the settings `file` with the fleet block (default "+config.DefaultPath+", or else Nomad's own variables)")
	return cmd
}

func newFleetPublish() *cobra.Command {
	var force bool
	cmd := fleetOrder("publish PATH", "Compile and test rules, and put them in force on every node", func(f *fleet.Fleet, ctx context.Context, actor, path string) (fleet.Order, error) {
		p, err := fleet.Prepare(path)
		if err != nil {
			return fleet.Order{}, err
		}
		return f.Publish(ctx, actor, p, force)
	})
	cmd.Flags().BoolVar(&force, "force", false, "also publish rules that leave sandboxes without a policy, and lists that are empty or have shrunk")
	return cmd
}

func openFleet(cmd *cobra.Command) (*fleet.Fleet, error) {
	cfg, err := config.Load(cmd.Flag("config").Value.String())
	if err != nil {
		return nil, err
	}
	settings := cmp.Or(cfg.Fleet, config.DefaultFleet())
	client, err := nomad.New(settings.Nomad)
	return fleet.New(client, settings), err
}

// fleetOrder makes a command that stores an order, and waits for the nodes to enforce it.
func fleetOrder(use, short string, give func(f *fleet.Fleet, ctx context.Context, actor, target string) (fleet.Order, error)) *cobra.Command {
	cmd := &cobra.Command{
		Use: use, Short: short, Args: arguments(strings.Fields(use)[1:]...),
		Long: short + ".\nIt returns when every live node has enforced that. It fails, and names them, if some have not.",
	}
	patience := api.Duration(defaultPatience)
	cmd.Flags().Var(durationFlag(&patience), "wait", "how long to wait for the nodes (default 30s)")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		f, err := openFleet(cmd)
		if err != nil {
			return err
		}
		began := time.Now()
		order, err := give(f, cmd.Context(), operator(), args[0])
		if err != nil {
			return err
		}
		nodes, err := f.Await(cmd.Context(), order, time.Duration(patience))
		if err != nil {
			return fmt.Errorf("the order is stored, but which nodes have enforced it is not known: %w", err)
		}
		var behind []string
		current := 0
		for _, n := range nodes {
			switch n.State {
			case fleet.Current:
				if current++; n.RulesHash != order.Hash && cmd.Name() == "publish" {
					fmt.Fprintf(cmd.ErrOrStderr(), "weir: warning: %s has other entries in a list, and the rules_hash %s; its log says why\n", printable(n.Name), printable(n.RulesHash))
				}
			case fleet.Lapsed:
				fmt.Fprintf(cmd.ErrOrStderr(), "weir: warning: %s is out of touch, and uses no credential until it has caught up\n", printable(n.Name))
			default:
				behind = append(behind, n.Name+": "+cmp.Or(n.Error, "no answer; its credentials lapse at "+n.Time.Add(time.Duration(n.Grace)).UTC().Format(time.RFC3339)))
			}
		}
		fmt.Fprintf(cmd.ErrOrStderr(), "enforced by %s in %v, rules_hash %s\n", counted(current, "node", "nodes"), time.Since(began).Round(time.Millisecond), order.Hash)
		if behind != nil {
			return hint.With(fmt.Errorf("not enforced by:\n%s", strings.Join(behind, "\n")), "the order stands, and they take it up when they can; see `weir fleet status`")
		}
		return nil
	}
	return cmd
}

// operator names whoever runs the command, for the nodes' logs. Nomad's ACLs decide who may.
func operator() string {
	name := strconv.Itoa(os.Getuid())
	if u, err := user.Current(); err == nil {
		name = u.Username
	}
	host, _ := os.Hostname()
	return cmp.Or(os.Getenv("SUDO_USER"), name) + "@" + host
}
