package command

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/client"
	"github.com/weirproject/weir/pkg/internal/cli/containment"
	"github.com/weirproject/weir/pkg/internal/host/driver/drivers"
)

func init() { doctorModes = append(doctorModes, containmentMode) }

// maxView bounds what a guest may say of itself.
const maxView = 4 << 20

func containmentMode(cmd *cobra.Command, once *oneShot, asJSON *bool) {
	wanted := cmd.Flags().Bool("containment", false, "start a sandbox, and check that it has none of what container escapes rely on")
	otherwise := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if !*wanted {
			return otherwise(cmd, args)
		}
		// Unless it is pointed at rules or at a daemon, the check needs neither.
		if once.rules == "" && once.spec.Policy == "" && !cmd.Flags().Changed("socket") {
			rules, err := os.CreateTemp("", "weir-doctor-*.hcl")
			if err != nil {
				return err
			}
			defer os.Remove(rules.Name())
			_, err = rules.WriteString(`policy "containment" {}`)
			if err := errors.Join(err, rules.Close()); err != nil {
				return err
			}
			once.rules = rules.Name()
		}
		return once.use(cmd, func(ctx context.Context, c *client.Client, id string, signals <-chan os.Signal) error {
			return interruptible(ctx, signals, func(ctx context.Context) error {
				checks, err := assessContainment(ctx, c, id)
				if err != nil {
					return err
				}
				return printContainment(cmd.OutOrStdout(), checks, *asJSON)
			})
		})
	}
}

func assessContainment(ctx context.Context, c *client.Client, id string) ([]containment.Check, error) {
	sb, err := c.Sandbox(ctx, id)
	if err != nil {
		return nil, err
	}
	out := &headBuffer{limit: maxView}
	if _, err := runBuiltin(ctx, c, id, api.GuestCommand{Args: []string{api.GuestLook}}, client.Streams{Stdout: out}); err != nil {
		return nil, err
	}
	var view api.GuestView
	if err := json.Unmarshal(out.data, &view); err != nil {
		return nil, fmt.Errorf("the sandbox's account of itself cannot be read: %w", err)
	}
	vmm := sb.PID
	if !drivers.Capabilities(sb.Driver).VM {
		vmm = 0
	}
	host, err := containment.Look(vmm)
	if err != nil {
		return nil, err
	}
	view.Mounts = withoutDisks(view.Mounts, sb)
	return containment.Assess(&view, host), nil
}

// withoutDisks leaves out one mount for each place at which the sandbox has a disk of its own.
func withoutDisks(mounts []api.GuestMount, sb api.Sandbox) []api.GuestMount {
	var targets []string
	if sb.Workspace != "" {
		targets = []string{api.WorkspaceDir, api.WorkspaceDisk}
	}
	for _, v := range sb.Volumes {
		targets = append(targets, v.Target)
	}
	for _, target := range targets {
		rest, inHome := strings.CutPrefix(target, "~")
		if i := slices.IndexFunc(mounts, func(m api.GuestMount) bool {
			return m.Writable && m.Type == "ext4" && (m.Path == target || inHome && strings.HasSuffix(m.Path, rest))
		}); i >= 0 {
			mounts = slices.Delete(mounts, i, i+1)
		}
	}
	return mounts
}

func printContainment(w io.Writer, checks []containment.Check, asJSON bool) error {
	if asJSON {
		if err := printJSON(w, checks); err != nil {
			return err
		}
	} else {
		for i, c := range checks {
			if i == 0 || c.Group != checks[i-1].Group {
				fmt.Fprintln(w, c.Group)
			}
			fmt.Fprintf(w, "  %-4s  %-12s  %s\n", c.Status, c.ID, c.Title)
			for _, found := range c.Found {
				fmt.Fprintf(w, "%22sbut: %s\n", "", printable(found))
			}
		}
	}
	if slices.ContainsFunc(checks, func(c containment.Check) bool { return c.Status == containment.Fail }) {
		return exitStatus(statusFailed)
	}
	return nil
}
