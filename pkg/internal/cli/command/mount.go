package command

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/client"
	"github.com/weirproject/weir/pkg/internal/host/driver"
)

// The daemon opens no file for a developer. So this program reads what --mount
// names, with their rights, and copies it into the sandbox's scratch space.

// mountsToCopy takes a developer's mounts out of a spec.
func mountsToCopy(ctx context.Context, c *client.Client, spec *api.SandboxSpec) ([]api.Mount, error) {
	mounts := spec.Mounts
	if len(mounts) == 0 {
		return nil, nil
	}
	if who, err := c.WhoAmI(ctx); err != nil || who.Role != api.RoleDeveloper {
		return nil, err
	}
	for _, m := range mounts {
		_, err := os.Stat(m.Source)
		if err == nil {
			err = driver.CheckTarget(m.Target)
		}
		if err == nil && strings.HasPrefix(path.Clean(m.Target)+"/", api.WorkspaceDir+"/") {
			err = errors.New("a developer's mount is a copy, which would become part of the work there")
		}
		if err != nil {
			return nil, fmt.Errorf("mount %s:%s: %w", m.Source, m.Target, err)
		}
	}
	spec.Mounts = nil
	return mounts, nil
}

// copyMounts makes root's copies, which the sandbox's user can read and not change.
func copyMounts(ctx context.Context, c *client.Client, id string, mounts []api.Mount) error {
	for _, m := range mounts {
		err := (&copier{client: c, id: id, user: "root", forAll: true}).put(ctx, m.Source, path.Clean(m.Target), ".")
		// Without capabilities, root cannot write in the user's home.
		if err != nil && strings.HasSuffix(err.Error(), os.ErrPermission.Error()) && !errors.Is(err, os.ErrPermission) {
			err = (&copier{client: c, id: id}).put(ctx, m.Source, path.Clean(m.Target), ".")
		}
		if err != nil {
			return fmt.Errorf("copy the mount %s:%s: %w", m.Source, m.Target, err)
		}
	}
	return nil
}

// readableByAll copies a tar stream, and lets everybody read and run what its owner may, and nobody else write.
func readableByAll(to io.Writer, from io.Reader) error {
	in, out := tar.NewReader(from), tar.NewWriter(to)
	for {
		h, err := in.Next()
		if err == io.EOF {
			return out.Close()
		} else if err != nil {
			return err
		}
		h.Mode = h.Mode&0o700 | h.Mode&0o500>>3 | h.Mode&0o500>>6
		if err := out.WriteHeader(h); err != nil {
			return err
		}
		if _, err := io.Copy(out, in); err != nil {
			return err
		}
	}
}
