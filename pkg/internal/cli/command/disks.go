package command

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/client"
	"github.com/weirproject/weir/pkg/internal/base/hclfile"
)

func init() { register(groupSandboxes, newWorkspaceFamily, newVolumeFamily) }

// diskFlags adds the flags for volumes, and for a workspace's size.
func diskFlags(cmd *cobra.Command, spec *api.SandboxSpec) {
	cmd.Flags().Var(parsed{"size", func(s string) error {
		if spec.Workspace == nil {
			spec.Workspace = &api.WorkspaceSpec{}
		}
		return sizeFlag(&spec.Workspace.Size).Set(s)
	}}, "workspace-size", "the workspace's quota (default 8G); without --workspace, start with an empty one")
	cmd.Flags().Var(parsed{"NAME:DST[:SIZE]", func(s string) (err error) {
		parts := strings.Split(s, ":")
		if len(parts) < 2 || len(parts) > 3 || strings.ContainsRune(parts[0], '/') || strings.HasPrefix(s, ".") {
			return errors.New("it is not NAME:DST or NAME:DST:SIZE, such as cache:/var/cache or 'home:~'; for a folder of the host, use --mount or --workspace")
		}
		v := api.VolumeMount{Name: parts[0], Target: parts[1]}
		if len(parts) == 3 {
			v.Size, err = hclfile.ParseSize(parts[2])
		}
		spec.Volumes = append(spec.Volumes, v)
		return err
	}}, "volume", "keep a folder between sandboxes, in a volume that is made on first use; ~ is the user's home (repeatable)")
}

func newWorkspaceFamily() *cobra.Command {
	ls := &cobra.Command{Use: "ls", Aliases: []string{"list"}, Short: "List the workspaces", Args: arguments()}
	show := lister(ls, []string{"ID", "NAME", "SANDBOX", "STATE", "USED", "SIZE", "LAST USED", "LABELS", "ORIGIN", "OWNER"}, func(w api.Workspace) []string {
		var last, origin string
		if len(w.Sandboxes) > 0 {
			last = w.Sandboxes[len(w.Sandboxes)-1]
		}
		if origin = w.Origin.Path; origin != "" && w.Origin.Host != "" {
			origin = w.Origin.Host + ":" + origin
		}
		return []string{w.ID, w.Name, last, string(w.State), diskSize(w.Used), diskSize(w.Size), lastUse(w.State, w.LastUsed), strings.Join(w.Labels, ","), origin, w.Owner}
	})
	return family("workspace", "List and delete workspaces",
		withDisks(ls, func(cmd *cobra.Command, c *client.Client, _ []string) error { return show(c.Workspaces(cmd.Context())) }),
		removeDisks("rm ID...", "Delete workspaces with all the work in them, by their ids or by sandboxes that had them", (*client.Client).RemoveWorkspace),
		unlabelDisk("ID", "Take a label off a workspace", (*client.Client).UnlabelWorkspace),
	)
}

func newVolumeFamily() *cobra.Command {
	ls := &cobra.Command{Use: "ls", Aliases: []string{"list"}, Short: "List the volumes", Args: arguments()}
	show := lister(ls, []string{"NAME", "ID", "SANDBOX", "STATE", "USED", "SIZE", "LAST USED", "LABELS", "OWNER"}, func(v api.Volume) []string {
		return []string{v.Name, v.ID, v.Sandbox, string(v.State), diskSize(v.Used), diskSize(v.Size), lastUse(v.State, v.LastUsed), strings.Join(v.Labels, ","), v.Owner}
	})
	return family("volume", "List and delete volumes",
		withDisks(ls, func(cmd *cobra.Command, c *client.Client, _ []string) error { return show(c.Volumes(cmd.Context())) }),
		removeDisks("rm NAME...", "Delete volumes with all that is in them", (*client.Client).RemoveVolume),
		unlabelDisk("NAME", "Take a label off a volume", (*client.Client).UnlabelVolume),
	)
}

func removeDisks(use, short string, remove func(*client.Client, context.Context, string) error) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Args: atLeast(strings.TrimSuffix(strings.Fields(use)[1], "..."))}
	return withDisks(cmd, func(cmd *cobra.Command, c *client.Client, args []string) (result error) {
		for _, id := range args {
			err := remove(c, cmd.Context(), id)
			if _, refused := errors.AsType[*api.Error](err); refused {
				printError(cmd.ErrOrStderr(), err)
				result = exitStatus(statusFailed)
			} else if err != nil {
				return err
			}
		}
		return result
	})
}

func unlabelDisk(what, short string, unlabel func(*client.Client, context.Context, string, string) error) *cobra.Command {
	cmd := &cobra.Command{Use: "unlabel " + what + " LABEL", Short: short, Args: arguments(what, "LABEL")}
	return withDisks(cmd, func(cmd *cobra.Command, c *client.Client, args []string) error {
		return unlabel(c, cmd.Context(), args[0], args[1])
	})
}

func diskSize(bytes int64) string {
	if bytes < 1<<30 {
		return fmt.Sprintf("%d MiB", (bytes+1<<19)>>20)
	}
	return fmt.Sprintf("%.1f GiB", float64(bytes)/(1<<30))
}

func lastUse(state api.DiskState, at time.Time) string {
	switch {
	case at.IsZero():
		return ""
	case state != api.DiskKept:
		return "now"
	}
	return roughly(time.Since(at)) + " ago"
}

// withDisks sets the RunE of a command that works on stored disks. Since a `weir
// run --rules` leaves them too, the command needs no daemon: it starts a node of
// its own if it is told where the state is, or if root finds no daemon.
func withDisks(cmd *cobra.Command, run func(cmd *cobra.Command, c *client.Client, args []string) error) *cobra.Command {
	var s settings
	cmd.Flags().StringVar(&s.config, "config", "", "do without a daemon, with this settings `file`")
	cmd.Flags().StringVar(&s.state, "state", "", "do without a daemon, with this state `folder`")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		_, noSocket := os.Stat(api.DefaultSocket)
		named := cmd.Flag("socket").Changed || os.Getenv("WEIR_SOCKET") != ""
		if s == (settings{}) && (named || noSocket == nil || os.Geteuid() != 0) {
			return withDaemon(run)(cmd, args)
		}
		private, err := startWithoutRules(cmd.Context(), s)
		if err != nil {
			return err
		}
		err = run(cmd, private.Client, args)
		if failed := private.close(); err == nil {
			return failed
		}
		return err
	}
	return cmd
}

// startWithoutRules starts a node that allows nothing, and so needs no secret.
func startWithoutRules(ctx context.Context, s settings) (*privateNode, error) {
	dir, err := os.MkdirTemp("", "weir-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	s.rules = filepath.Join(dir, "none.hcl")
	if err := os.WriteFile(s.rules, []byte(`policy "none" {}`), 0o600); err != nil {
		return nil, err
	}
	cfg, err := s.load()
	if err != nil {
		return nil, err
	}
	return startPrivate(ctx, cfg, "")
}
