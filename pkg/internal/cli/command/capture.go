package command

import (
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/weirproject/weir/pkg/client"
)

func init() { register(groupSandboxes, newCapture) }

func newCapture() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "capture ID",
		Short: "Record a sandbox's packets as pcapng",
		Long: `Record the frames on a sandbox's own link, those that Weir refuses included,
until Ctrl-C. They hold placeholders, never a real credential.`,
		Example: "  weir capture ID --output agent.pcapng\n  weir capture ID | wireshark -k -i -",
		Args:    arguments("ID"),
	}
	path := cmd.Flags().StringP("output", "o", "-", "the `file` to write; - is standard output")
	count := cmd.Flags().UintP("count", "c", 0, "stop after this many frames")
	cmd.RunE = withDaemon(func(cmd *cobra.Command, c *client.Client, args []string) error {
		out := os.Stdout
		if *path == "-" && term.IsTerminal(int(out.Fd())) {
			return usagef("a capture is not text: give --output FILE, or a pipe")
		}
		ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
		defer stop()
		frames, err := c.Capture(ctx, args[0], int(*count))
		if err != nil {
			return err
		}
		defer frames.Close()
		if *path != "-" {
			if out, err = os.OpenFile(*path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600); err != nil {
				return err
			}
			defer out.Close()
		}
		fmt.Fprintln(cmd.ErrOrStderr(), "weir: capturing; Ctrl-C stops")
		if err := copyBlocks(out, frames); ctx.Err() == nil {
			return err
		}
		return nil
	})
	return cmd
}

// maxBlock is above any block that the daemon writes.
const maxBlock = 1 << 20

// copyBlocks copies only whole pcapng blocks, so that the file is sound however
// the capture ends. Each begins with its type and its length.
func copyBlocks(w io.Writer, r io.Reader) error {
	const head = 8
	for buf := make([]byte, maxBlock); ; {
		if _, err := io.ReadFull(r, buf[:head]); err == io.EOF {
			return nil
		} else if err != nil {
			return fmt.Errorf("the capture broke off: %w", err)
		}
		size := binary.LittleEndian.Uint32(buf[4:])
		if size < head || size > maxBlock {
			return fmt.Errorf("the daemon sent a block of %d bytes", size)
		}
		if _, err := io.ReadFull(r, buf[head:size]); err != nil {
			return fmt.Errorf("the capture broke off: %w", err)
		}
		if _, err := w.Write(buf[:size]); err != nil {
			return err
		}
	}
}
