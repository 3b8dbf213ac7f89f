package command

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/weirproject/weir/pkg/internal/host/image"
)

func init() { register(groupSandboxes, newImage) }

func newImage() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "image",
		Short: "Keep the read-only roots that sandboxes start from",
		Long: `Images are kept for the whole host, in $` + image.Env + ` or ` + image.DefaultDir + `.
These commands need no daemon and no Docker. Two images are built in: "base"
holds the host's everyday tools, and "host" all of its programs.`,
	}
	var o image.Options
	pull := adding(&o, (*image.Store).Pull, &cobra.Command{
		Use:     "pull REFERENCE",
		Short:   "Fetch an image from an OCI registry",
		Example: "  weir image pull python:3.13-slim",
	})
	pull.Flags().BoolVar(&o.PlainHTTP, "plain-http", false, "let the registry do without TLS")
	cmd.AddCommand(pull, adding(&o, (*image.Store).Import, &cobra.Command{
		Use:     "import PATH",
		Short:   "Take an image from an OCI or Docker archive, a tar of a root, or a folder",
		Example: "  docker save agent | weir image import /dev/stdin",
	}), newImageList(), newImageRemove())
	return cmd
}

// adding completes a command that adds an image, and prints its name.
func adding(o *image.Options, add func(*image.Store, context.Context, string, image.Options) (*image.Image, error), cmd *cobra.Command) *cobra.Command {
	cmd.Args = cobra.ExactArgs(1)
	cmd.Flags().StringVar(&o.Name, "name", "", "what --image will call it (default: as its source does)")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
		defer stop()
		context.AfterFunc(ctx, stop) // a second signal ends even a blocked read
		bar := &progressBar{w: cmd.ErrOrStderr()}
		if term.IsTerminal(int(os.Stderr.Fd())) {
			o.Progress = bar.show
		}
		added, err := add(image.Open(""), ctx, args[0], *o)
		bar.clear()
		if err != nil {
			return err
		}
		_, err = fmt.Fprintln(cmd.OutOrStdout(), added.Name)
		return err
	}
	return cmd
}

func newImageList() *cobra.Command {
	cmd := &cobra.Command{Use: "ls", Short: "List the images", Args: cobra.NoArgs}
	asJSON := cmd.Flags().Bool("json", false, "print a JSON array")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		images, err := image.Open("").List()
		if err != nil {
			return err
		}
		if *asJSON {
			return printJSON(cmd.OutOrStdout(), images)
		}
		var rows [][]string
		for _, i := range images {
			rows = append(rows, []string{i.Name, i.ID[:12], mebibytes(i.Size), i.Created.Local().Format(time.DateTime), i.Source})
		}
		return printTable(cmd.OutOrStdout(), []string{"NAME", "ID", "SIZE", "ADDED", "SOURCE"}, rows)
	}
	return cmd
}

func newImageRemove() *cobra.Command {
	return &cobra.Command{
		Use:   "rm NAME...",
		Short: "Remove images; sandboxes that run from them carry on",
		Args:  cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			for _, name := range args {
				err = errors.Join(err, image.Open("").Remove(cmd.Context(), name))
			}
			return err
		},
	}
}

func mebibytes(n int64) string { return fmt.Sprintf("%.1f MiB", float64(n)/(1<<20)) }

// progressBar redraws one line of a terminal.
type progressBar struct {
	w     io.Writer
	drawn time.Time
}

func (b *progressBar) show(done, total int64) {
	if time.Since(b.drawn) < 100*time.Millisecond && done != total {
		return
	}
	b.drawn = time.Now()
	line := mebibytes(done)
	if total > 0 {
		const width = 30
		filled := int(min(done, total) * width / total)
		line = fmt.Sprintf("[%s%s] %s of %s", strings.Repeat("#", filled), strings.Repeat(".", width-filled), line, mebibytes(total))
	}
	fmt.Fprint(b.w, "\r\x1b[K", line)
}

func (b *progressBar) clear() {
	if !b.drawn.IsZero() {
		fmt.Fprint(b.w, "\r\x1b[K")
	}
}
