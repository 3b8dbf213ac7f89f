package command

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"strings"

	"github.com/spf13/cobra"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/client"
)

func init() { register(groupSandboxes, newAttach) }

func newAttach() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "attach --netns PATH | --tap NAME | ID",
		Short: "Put a container or a VM that something else runs behind the bridge",
		Long: `Make Weir the only way out of a network namespace or a tap, and print the
placeholders and the CA that its workload needs. It is then a sandbox to every
other command, until "weir rm" or until the namespace or the tap is gone.
With an ID, print the same again for a sandbox that is attached already.`,
		Example: "  ip netns add agent\n  weir attach --netns agent --policy billing --output /run/agent",
		Args:    cobra.MaximumNArgs(1),
	}
	var spec api.AttachSpec
	f := cmd.Flags()
	f.SortFlags = false
	f.StringVar(&spec.Namespace, "netns", "", "a network namespace: a `path`, or a name under /run/netns")
	f.StringVar(&spec.Interface, "interface", "", "the `name` of the interface that it gets (default eth0)")
	f.StringVar(&spec.Tap, "tap", "", "the `name` of a tap that a VMM has open")
	f.StringVar(&spec.MAC, "mac", "", "the MAC `address` of the VM behind the tap (default: Weir chooses)")
	f.StringVar(&spec.Name, "name", "", "a `name` that works in place of the id")
	f.StringVar(&spec.Policy, "policy", "", "the policy's `name` (default: the only one)")
	f.Var(tagFlag(&spec.Tags), "tag", "tag the sandbox, for rules and the flow log (repeatable)")
	f.Var(durationFlag(&spec.TTL), "ttl", "detach after this long (default: never)")
	f.Var(sizeFlag(&spec.Bandwidth), "bandwidth", "the most bytes a second, in each direction")
	dir := f.StringP("output", "o", "", "write env, ca.pem and resolv.conf into this `folder`, and print only the id")
	asJSON := f.Bool("json", false, "print a JSON object")

	cmd.RunE = withDaemon(func(cmd *cobra.Command, c *client.Client, args []string) (err error) {
		var a api.Attachment
		switch {
		case len(args) == 1 && reflect.DeepEqual(spec, api.AttachSpec{}):
			a, err = c.Attachment(cmd.Context(), args[0])
		case len(args) == 1 || (spec.Namespace == "") == (spec.Tap == ""):
			return usagef("give one of --netns, --tap and an ID; an ID takes only --output and --json")
		default:
			a, err = attachLink(cmd.Context(), c, spec)
		}
		if err != nil {
			return err
		}
		if *dir != "" {
			if err := client.SaveAttachment(*dir, a); err != nil {
				if len(args) == 0 {
					err = errors.Join(err, c.Remove(cmd.Context(), a.ID))
				}
				return err
			}
		}
		switch out := cmd.OutOrStdout(); {
		case *asJSON:
			return printJSON(out, a)
		case *dir != "":
			_, err = fmt.Fprintln(out, a.ID)
			return err
		default:
			return printAttachment(out, a)
		}
	})
	return cmd
}

func attachLink(ctx context.Context, c *client.Client, spec api.AttachSpec) (a api.Attachment, err error) {
	if spec.Namespace != "" {
		if !strings.Contains(spec.Namespace, "/") {
			spec.Namespace = "/run/netns/" + spec.Namespace
		}
		// The daemon opens it, and has another working folder and another self.
		if rest, ok := strings.CutPrefix(spec.Namespace, "/proc/self/"); ok {
			spec.Namespace = fmt.Sprintf("/proc/%d/%s", os.Getpid(), rest)
		}
		if spec.Namespace, err = filepath.Abs(spec.Namespace); err != nil {
			return a, err
		}
	}
	return c.Attach(ctx, spec)
}

// printAttachment writes what a shell can evaluate.
func printAttachment(w io.Writer, a api.Attachment) error {
	n := a.Network
	text := client.EnvFile([]string{
		"WEIR_SANDBOX=" + a.ID, "WEIR_ADDRESS=" + n.Address.String(), "WEIR_GATEWAY=" + n.Gateway.String(),
		"WEIR_DNS=" + n.DNS.String(), "WEIR_MAC=" + n.MAC,
	}) + client.EnvFile(a.Env)
	for _, file := range a.Files {
		text += fmt.Sprintf("# It also needs the file %s: see --output.\n", printable(file.Path))
	}
	_, err := io.WriteString(w, text+client.EnvFile([]string{"WEIR_CA=\n" + a.CA}))
	return err
}
