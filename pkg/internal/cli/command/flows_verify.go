package command

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/client"
	"github.com/weirproject/weir/pkg/internal/audit/flowlog"
	"github.com/weirproject/weir/pkg/internal/base/hclfile"
)

func newFlowsKey() *cobra.Command {
	return &cobra.Command{
		Use: "key", Short: "Print the public key with which the daemon's flow log is verified", Args: arguments(),
		RunE: withDaemon(func(cmd *cobra.Command, c *client.Client, _ []string) error {
			about, err := c.Node(cmd.Context())
			if err == nil {
				_, err = fmt.Fprintln(cmd.OutOrStdout(), printable(about.LogKey))
			}
			return err
		}),
	}
}

func newFlowsVerify() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "verify [FILE…]",
		Short: "Check that no record of the flow log was removed or edited",
		Long: `Check the flow log's hash chain: the daemon's, a log's with its rotated files, or that of several files, oldest first.

A log that was rewritten from some record on is a sound chain too: --key shows that. For one that was
cut short, give --expect a SEQ:HASH that was kept somewhere else, such as a sink's last checkpoint.`,
	}
	path := cmd.Flags().String("log", "", "check this `file`, and not the daemon's log")
	expect := cmd.Flags().String("expect", "", "a record, as `SEQ:HASH`, that must be in the chain")
	key := cmd.Flags().String("key", "", "the node's public `key` from \"weir flows key\", or a file that holds it")
	cmd.RunE = func(cmd *cobra.Command, files []string) error {
		if *path != "" {
			files = append(files, *path)
		}
		if text, err := hclfile.ReadLimited(*key); err == nil {
			*key = string(hclfile.Clean(text))
		}
		proof, err := verifyFlows(cmd, files, *expect, *key, cmd.Flags().Changed("key"))
		if err != nil {
			return err
		}
		if proof.Torn {
			fmt.Fprintln(cmd.ErrOrStderr(), "weir: the last line is incomplete, as it is during a write or after a crash, and was not checked")
		}
		if proof.Last == 0 {
			_, err = fmt.Fprintln(cmd.OutOrStdout(), "the log has no records")
			return err
		}
		if proof.GapCount > 0 {
			fmt.Fprintf(cmd.OutOrStdout(), "the log is not complete; gaps that it records: %d\n", proof.GapCount)
			for _, gap := range proof.Gaps {
				missing := "an unknown number of"
				if gap.Count > 0 {
					missing = fmt.Sprint("up to ", gap.Count)
				}
				fmt.Fprintf(cmd.OutOrStdout(), "  record %d, %s: %s records: %s\n", gap.Seq, gap.Time.Format(time.RFC3339), missing, printable(gap.Detail))
			}
			fmt.Fprint(cmd.OutOrStdout(), "apart from that, ")
		}
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "records %d to %d are intact; the last is %d:%s\n", proof.First, proof.Last, proof.Last, proof.Hash)
		if proof.Signed > 0 {
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "the node has signed them up to %d\n", proof.Signed)
		}
		return err
	}
	return cmd
}

func verifyFlows(cmd *cobra.Command, files []string, expect, keyText string, signed bool) (api.FlowProof, error) {
	key, err := flowlog.ParseKey(keyText)
	if signed && err != nil {
		return api.FlowProof{}, usageError{err}
	}
	if len(files) == 1 {
		files = flowlog.Files(files[0])
	}
	if len(files) > 0 {
		return flowlog.Verify(files, expect, key)
	}
	c, err := connect(cmd)
	if err != nil {
		return api.FlowProof{}, err
	}
	defer c.Close()
	return c.VerifySignedFlows(cmd.Context(), expect, keyText)
}
