package command

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/client"
	"github.com/weirproject/weir/pkg/internal/base/durable"
	"github.com/weirproject/weir/pkg/internal/base/hclfile"
	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/cli/proposal"
	"github.com/weirproject/weir/pkg/internal/daemon/config"
	"github.com/weirproject/weir/pkg/internal/daemon/node"
)

func init() { rulesCommands = append(rulesCommands, newRulesInstall) }

// installer is one `weir rules install`.
type installer struct {
	users        []string
	yes, replace bool
	out          io.Writer
	// undo puts back the files that have been written, last first.
	undo []func() error
}

func newRulesInstall() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "install FILE --for USER",
		Short: "Review a developer's rule file, and give its policy to them",
		Long: `Say what a developer's rule file would allow and, if you agree, copy it to the
daemon's rules folder, reload, and grant its policy. This is for root, on the host.

The file may have one policy, token credentials, and nothing that reads the
host's files or runs its programs. Each key that it names with env() is taken
from this command's environment or asked for, and kept for that policy alone,
in the folder "secrets" beside the rules. If a step fails, nothing is changed.`,
		Args: arguments("FILE"),
	}
	var in installer
	cmd.Flags().StringSliceVar(&in.users, "for", nil, "grant the policy to this `user` (repeatable)")
	cmd.Flags().BoolVar(&in.replace, "replace", false, "replace other rules that were installed under the policy's name")
	cmd.Flags().BoolVarP(&in.yes, "yes", "y", false, "do not ask")
	cmd.RunE = withDaemon(func(cmd *cobra.Command, c *client.Client, args []string) error {
		if os.Geteuid() != 0 || isRemote(cmd) {
			return hint.With(errors.New("only root on the daemon's host can install rules"), "have the operator run this with sudo")
		}
		in.out = cmd.OutOrStdout()
		return in.run(cmd.Context(), c, args[0])
	})
	return cmd
}

func (in *installer) run(ctx context.Context, c *client.Client, path string) error {
	// It is read once, so that what is shown is what is installed.
	text, err := hclfile.ReadLimited(path)
	if err != nil {
		return err
	}
	p, err := proposal.Review(path, text)
	if err != nil {
		return hint.With(err, "rules that need more are the operator's own: read them, copy them to the rules folder, reload, and use `weir developer add`")
	}
	for _, name := range in.users {
		if _, err := node.UserOf(name); err != nil {
			return err
		}
	}
	about, err := c.Node(ctx)
	if err != nil {
		return err
	}
	if info, err := os.Stat(about.Rules); err != nil || !info.IsDir() {
		return hint.With(errors.New("the daemon does not read its rules from a folder of this host"), "add the file to its rules yourself, and use `weir developer add`")
	}
	target, keys := filepath.Join(about.Rules, p.Policy+".hcl"), filepath.Join(filepath.Dir(about.Rules), "secrets", p.Policy)
	text = p.Text(keys)
	old, missing := os.ReadFile(target)
	replaces := missing == nil && !bytes.Equal(old, text)
	if replaces && !in.replace {
		return hint.With(fmt.Errorf("%s has other rules", target),
			"if these are their next version, add --replace; if they are another project's, write them with `weir init --name`")
	}

	fmt.Fprintf(in.out, "The policy %q of %s:\n\n", p.Policy, printable(path))
	if replaces {
		p.Summary = append(p.Summary, []string{"replaces", target + ", and keeps its keys"})
	}
	holders, err := holdersOf(ctx, c, p.Policy)
	if err != nil {
		return err
	} else if len(holders) > 0 {
		p.Summary = append(p.Summary, []string{"is granted", "already, by its name, to " + strings.Join(holders, ", ")})
	}
	if err := errors.Join(printTable(in.out, nil, p.Summary), in.confirm(text)); err != nil {
		return err
	}
	secrets := map[string][]byte{}
	for _, name := range p.Secrets() {
		// Keys that an earlier policy of this name has left behind are not this one's.
		_, lost := os.Stat(filepath.Join(keys, name))
		if secrets[name], err = askSecret(name, missing == nil && lost == nil); err != nil {
			return err
		}
	}
	if err := in.activate(ctx, c, target, text, keys, secrets); err != nil {
		for _, undo := range slices.Backward(in.undo) {
			err = errors.Join(err, undo())
		}
		return fmt.Errorf("nothing was installed: %w", err)
	}
	fmt.Fprintf(in.out, "\nInstalled %s.\n", target)
	for _, name := range in.users {
		if _, err := c.AddToDeveloper(ctx, name, api.Allowance{Policies: []string{p.Policy}}); err != nil {
			return err
		}
		fmt.Fprintf(in.out, "%s may use --policy %s.\n", name, p.Policy)
		warnIfNoMember(name)
	}
	return nil
}

// holdersOf lists the users and the tokens that are granted a policy's name.
func holdersOf(ctx context.Context, c *client.Client, policy string) (holders []string, err error) {
	users, err := c.Developers(ctx)
	if err != nil {
		return nil, err
	}
	for _, u := range users {
		if slices.Contains(u.Policies, policy) {
			holders = append(holders, api.UserOwner+u.ID)
		}
	}
	tokens, err := c.Tokens(ctx)
	for _, t := range tokens {
		if t.Allowance != nil && slices.Contains(t.Allowance.Policies, policy) {
			holders = append(holders, api.TokenOwner+t.ID)
		}
	}
	return holders, err
}

func (in *installer) confirm(text []byte) error {
	if in.yes {
		return nil
	}
	if !term.IsTerminal(syscall.Stdin) {
		return hint.With(errors.New("nothing was installed, since there is no terminal to ask on"), "if you agree, add --yes")
	}
	for answers := bufio.NewScanner(os.Stdin); ; {
		fmt.Fprint(in.out, "\nIts rules say which requests pass, and how they are inspected. Install it? [y/N/show] ")
		answers.Scan()
		switch strings.ToLower(strings.TrimSpace(answers.Text())) {
		case "y", "yes":
			return nil
		case "s", "show":
			for line := range strings.Lines(string(text)) {
				fmt.Fprintln(in.out, printable(strings.ReplaceAll(strings.TrimRight(line, "\r\n"), "\t", "  ")))
			}
		default:
			return errors.New("nothing was installed")
		}
	}
}

// askSecret returns nil to keep the key that is there.
func askSecret(name string, kept bool) ([]byte, error) {
	switch value := os.Getenv(name); {
	case value != "":
		notice("%s is taken from this command's environment", name)
		return []byte(value), nil
	case kept:
		return nil, nil
	case !term.IsTerminal(syscall.Stdin):
		return nil, hint.With(fmt.Errorf("nothing was installed, since %s is not set", name), "export it, and give sudo --preserve-env=%s", name)
	}
	fmt.Fprintf(os.Stderr, "%s (not shown as you type): ", name)
	value, err := term.ReadPassword(syscall.Stdin)
	if fmt.Fprintln(os.Stderr); err == nil && len(bytes.TrimSpace(value)) == 0 {
		err = fmt.Errorf("nothing was installed, since %s is empty", name)
	}
	return bytes.TrimSpace(value), err
}

// activate writes the keys and the rules, and has the daemon read them.
func (in *installer) activate(ctx context.Context, c *client.Client, target string, text []byte, keys string, secrets map[string][]byte) error {
	for name, value := range secrets {
		if value == nil {
			continue
		}
		if err := cmp.Or(os.MkdirAll(keys, 0o700), in.write(filepath.Join(keys, name), value)); err != nil {
			return err
		}
	}
	if err := in.write(target, text); err != nil {
		return err
	}
	_, err := c.Reload(ctx)
	return err
}

func (in *installer) write(path string, data []byte) error {
	old, err := os.ReadFile(path)
	undo := func() error { return durable.Replace(path, old) }
	if errors.Is(err, fs.ErrNotExist) {
		undo = func() error { return os.Remove(path) }
	} else if err != nil {
		return err
	}
	if err := durable.Replace(path, data); err != nil {
		return err
	}
	in.undo = append(in.undo, undo)
	return nil
}

// warnIfNoMember says what is left to do, if the usual group exists and lacks the user.
func warnIfNoMember(name string) {
	group, noGroup := user.LookupGroup(config.DefaultGroup)
	account, noUser := user.Lookup(name)
	if noGroup != nil || noUser != nil {
		return
	}
	if groups, err := account.GroupIds(); err == nil && !slices.Contains(groups, group.Gid) {
		notice("%s is not in the group %s yet: run `usermod -aG %[2]s %[1]s`, and have them log in again", name, group.Name)
	}
}
