package command

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/weirproject/weir/pkg/internal/cli/doctor"
	"github.com/weirproject/weir/pkg/internal/host/driver/drivers"
)

func init() { register(groupHost, newDoctor) }

// doctorModes add a flag to doctor, and wrap its RunE. The sandbox flags are
// there for those that start a sandbox.
var doctorModes []func(cmd *cobra.Command, once *oneShot, asJSON *bool)

func newDoctor() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check that this host is ready, and say what to do where it is not",
		Long: `Check the kernel, KVM, control groups, clock, settings, rules, secrets and sinks.
The status is 1 if a check fails, and 0 if there are only warnings.`,
		Args: arguments(),
	}
	once := oneShotFlags(cmd)
	for _, name := range []string{"log", "from", "env", "tag", "ttl", "idle", "workdir", "cpus", "memory", "scratch", "processes", "bandwidth"} {
		_ = cmd.Flags().MarkHidden(name) // fails only for an unknown name
	}
	asJSON := cmd.Flags().Bool("json", false, "print a JSON array")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return examine(cmd.Context(), cmd.OutOrStdout(), once, *asJSON)
	}
	for _, mode := range doctorModes {
		mode(cmd, once, asJSON)
	}
	return cmd
}

func examine(ctx context.Context, w io.Writer, once *oneShot, asJSON bool) error {
	cfg, err := once.load()
	if driver := once.spec.Driver; err == nil && driver != "" {
		if cfg.Driver = driver; !slices.Contains(drivers.Names(), driver) {
			return usagef("there is no driver %q: choose %s", driver, strings.Join(drivers.Names(), " or "))
		}
	}
	var results []doctor.Result
	failed := false
	for r := range doctor.Examine(ctx, cfg, err) {
		results, failed = append(results, r), failed || r.Status == doctor.Fail
		if asJSON {
			continue
		}
		const indent = "\n                   "
		text := strings.TrimSpace(r.Detail)
		if r.Remedy != "" {
			text += "\nhint: " + r.Remedy
		}
		fmt.Fprintf(w, "%-4s  %-11s  %s\n", r.Status, r.ID, strings.ReplaceAll(printableLines(text), "\n", indent))
	}
	if asJSON {
		if err := printJSON(w, results); err != nil {
			return err
		}
	}
	if failed {
		return exitStatus(statusFailed)
	}
	return nil
}
