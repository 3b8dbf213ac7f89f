package command

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/weirproject/weir/pkg/client"
)

func init() { register(groupSandboxes, newDiff) }

func newDiff() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "diff ID",
		Short: "Show the work in a workspace that has not been applied",
		Long: `Show what has changed in a workspace since it was copied in or last applied, as
a patch that "git apply" takes. What git ignores is no change. ID is the
workspace's, or that of a sandbox that has or had it.`,
		Args: arguments("ID"),
	}
	stat := cmd.Flags().Bool("stat", false, "list the files, with the number of lines added and removed")
	return withDisks(cmd, func(cmd *cobra.Command, c *client.Client, args []string) error {
		patch, err := c.Diff(cmd.Context(), args[0], *stat)
		if err != nil {
			return err
		}
		defer patch.Close()
		if terminal := term.IsTerminal(syscall.Stdout); terminal || *stat {
			err = copyAsText(os.Stdout, patch, terminal && !*stat && os.Getenv("NO_COLOR") == "")
		} else {
			_, err = io.Copy(os.Stdout, patch)
		}
		if errors.Is(err, io.ErrUnexpectedEOF) {
			err = errors.New("the diff broke off, and is not whole: try again")
		}
		return err
	})
}

var patchColours = map[byte]string{'+': "32", '-': "31", '@': "36", 'd': "1"}

// copyAsText copies a patch, and spells out all that a terminal would act on but tabs and line ends.
func copyAsText(w io.Writer, patch io.Reader, colour bool) error {
	in, out := bufio.NewReaderSize(patch, 64<<10), bufio.NewWriter(w)
	for {
		piece, err := in.ReadSlice('\n')
		line, ended := strings.CutSuffix(string(piece), "\n")
		cells := strings.Split(line, "\t")
		for i := range cells {
			cells[i] = printable(cells[i])
		}
		if line = strings.Join(cells, "\t"); colour && line != "" && patchColours[line[0]] != "" {
			line = fmt.Sprintf("\x1b[%sm%s\x1b[m", patchColours[line[0]], line)
		}
		if ended {
			line += "\n"
		}
		if _, err := out.WriteString(line); err != nil {
			return err
		}
		if err == io.EOF {
			return out.Flush()
		} else if err != nil && err != bufio.ErrBufferFull {
			return errors.Join(err, out.Flush())
		}
	}
}
