package command

import (
	"cmp"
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

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/client"
	"github.com/weirproject/weir/pkg/internal/host/image"
)

func init() { register(groupSandboxes, newImage) }

func newImage() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "image",
		Short: "Keep the read-only roots that sandboxes start from",
		Long: `Images are kept for the whole host, in $` + image.Env + ` or ` + image.DefaultDir + `.
Root needs no daemon and no Docker to pull, import, list or remove them. Other
users, and clients of a remote host, go through the daemon. Two images are built
in: "base" holds the host's everyday tools, and "host" all of its programs.`,
	}
	cmd.AddCommand(newImagePull(), newImageImport(), newImageCommit(), newImageList(), newImageRemove())
	return cmd
}

// imageStore is the daemon's client, or this host's store.
type imageStore interface {
	Images(context.Context) ([]api.Image, error)
	PullImage(context.Context, api.PullSpec, func(done, total int64)) (api.Image, error)
	RemoveImage(context.Context, string) error
}

type localImages struct{ *image.Store }

func (s localImages) Images(context.Context) ([]api.Image, error) { return s.Describe() }

func (s localImages) RemoveImage(ctx context.Context, name string) error { return s.Remove(ctx, name) }

func (s localImages) PullImage(ctx context.Context, spec api.PullSpec, progress func(done, total int64)) (api.Image, error) {
	return described(s.Pull(ctx, spec.Reference, image.Options{Name: spec.Name, PlainHTTP: spec.PlainHTTP, Progress: progress}))
}

func described(i *image.Image, err error) (api.Image, error) {
	if err != nil {
		return api.Image{}, err
	}
	return i.Describe(), nil
}

// withImages makes a command's RunE of a function that needs the images.
func withImages(run func(*cobra.Command, imageStore, []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		if !isRemote(cmd) && (os.Geteuid() == 0 || os.Getenv(image.Env) != "") {
			return run(cmd, localImages{image.Open("")}, args)
		}
		return withDaemon(func(cmd *cobra.Command, c *client.Client, args []string) error { return run(cmd, c, args) })(cmd, args)
	}
}

func isRemote(cmd *cobra.Command) bool {
	return strings.HasPrefix(cmp.Or(cmd.Flag("socket").Value.String(), os.Getenv("WEIR_SOCKET")), "https://")
}

const imageNameUsage = "what --image will call it (default: as its source does)"

func newImagePull() *cobra.Command {
	cmd := &cobra.Command{
		Use: "pull REFERENCE", Short: "Fetch an image from an OCI registry", Args: cobra.ExactArgs(1),
		Example: "  weir image pull python:3.13-slim",
	}
	var spec api.PullSpec
	cmd.Flags().StringVar(&spec.Name, "name", "", imageNameUsage)
	cmd.Flags().BoolVar(&spec.PlainHTTP, "plain-http", false, "let the registry do without TLS")
	cmd.RunE = withImages(func(cmd *cobra.Command, store imageStore, args []string) error {
		spec.Reference = args[0]
		return addImage(cmd, func(ctx context.Context, progress image.Progress) (api.Image, error) {
			return store.PullImage(ctx, spec, progress)
		})
	})
	return cmd
}

func newImageImport() *cobra.Command {
	cmd := &cobra.Command{
		Use: "import PATH", Short: "Take an image from an OCI or Docker archive, a tar of a root, or a folder", Args: cobra.ExactArgs(1),
		Example: "  docker save agent | weir image import /dev/stdin",
	}
	name := cmd.Flags().String("name", "", imageNameUsage)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return addImage(cmd, func(ctx context.Context, progress image.Progress) (api.Image, error) {
			return described(image.Open("").Import(ctx, args[0], image.Options{Name: *name, Progress: progress}))
		})
	}
	return cmd
}

func newImageCommit() *cobra.Command {
	cmd := &cobra.Command{
		Use: "commit ID NAME", Short: "Save a prepared sandbox as an image", Args: arguments("ID", "NAME"),
		Long: `Save a sandbox's files as an image, without its workspace, volumes and mounts,
and without Weir's certificate. A file that holds a placeholder is left out, and
named. The sandbox carries on, and its labels stay with the image.`,
		Example: "  weir exec dev -- sudo apt-get install -y make\n  weir image commit dev tools",
	}
	cmd.RunE = withDaemon(func(cmd *cobra.Command, c *client.Client, args []string) error {
		var result api.ImageProgress
		err := addImage(cmd, func(ctx context.Context, progress image.Progress) (_ api.Image, err error) {
			if result, err = c.CommitImage(ctx, args[0], args[1], progress); err != nil {
				return api.Image{}, err
			}
			return *result.Image, nil
		})
		for _, path := range result.LeftOut {
			fmt.Fprintf(cmd.ErrOrStderr(), "weir: left out %s: it holds a placeholder\n", path)
		}
		if more := result.LeftOutCount - len(result.LeftOut); more > 0 {
			fmt.Fprintf(cmd.ErrOrStderr(), "weir: left out %d more such files\n", more)
		}
		return err
	})
	return cmd
}

// addImage runs what adds an image until a signal comes, and prints the image's name.
func addImage(cmd *cobra.Command, add func(context.Context, image.Progress) (api.Image, error)) error {
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal ends even a blocked read
	added, err := showingProgress(ctx, add)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(cmd.OutOrStdout(), added.Name)
	return err
}

func showingProgress(ctx context.Context, add func(context.Context, image.Progress) (api.Image, error)) (api.Image, error) {
	if !term.IsTerminal(int(os.Stderr.Fd())) {
		return add(ctx, nil)
	}
	bar := &progressBar{w: os.Stderr}
	defer bar.clear()
	return add(ctx, bar.show)
}

// pullingImage calls create, and if the daemon lacks the image ref, pulls it and calls create again.
func pullingImage(ctx context.Context, c *client.Client, ref string, create func() error) error {
	missing := create()
	if failed, ok := errors.AsType[*api.Error](missing); !ok || ref == "" || !strings.HasPrefix(failed.Detail, api.NoImage) {
		return missing
	}
	fmt.Fprintf(os.Stderr, "weir: pulling %s\n", ref)
	if _, err := showingProgress(ctx, func(ctx context.Context, progress image.Progress) (api.Image, error) {
		return c.PullImage(ctx, api.PullSpec{Reference: ref}, progress)
	}); err != nil {
		return fmt.Errorf("%w, and %w", missing, err)
	}
	return create()
}

func newImageList() *cobra.Command {
	cmd := &cobra.Command{Use: "ls", Short: "List the images", Args: cobra.NoArgs}
	show := lister(cmd, []string{"NAME", "ID", "SIZE", "ADDED", "SOURCE", "OWNER", "LABELS"}, func(i api.Image) []string {
		return []string{i.Name, fmt.Sprintf("%.12s", i.ID), mebibytes(i.Size), i.Created.Local().Format(time.DateTime), i.Source, i.Owner, strings.Join(i.Labels, ",")}
	})
	cmd.RunE = withImages(func(cmd *cobra.Command, store imageStore, _ []string) error { return show(store.Images(cmd.Context())) })
	return cmd
}

func newImageRemove() *cobra.Command {
	return &cobra.Command{
		Use:   "rm NAME...",
		Short: "Remove images; sandboxes that run from them carry on",
		Args:  cobra.MinimumNArgs(1),
		RunE: withImages(func(cmd *cobra.Command, store imageStore, args []string) (err error) {
			for _, name := range args {
				err = errors.Join(err, store.RemoveImage(cmd.Context(), name))
			}
			return err
		}),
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
