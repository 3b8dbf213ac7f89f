package client

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path"
	"regexp"
	"strings"

	"github.com/weirproject/weir/pkg/api"
)

// Attach puts a network namespace or a tap behind the bridge, as a sandbox.
// Remove undoes it.
func (c *Client) Attach(ctx context.Context, spec api.AttachSpec) (api.Attachment, error) {
	return call[api.Attachment](ctx, c, http.MethodPost, route("attachments"), spec)
}

// Attachment returns what an attached sandbox must be given, as it is now.
func (c *Client) Attachment(ctx context.Context, id string) (api.Attachment, error) {
	return call[api.Attachment](ctx, c, http.MethodGet, route("attachments", id), nil)
}

var plainValue = regexp.MustCompile(`^[\w+,./:=@%-]*$`)

// EnvFile spells K=V pairs one a line, for a shell. Only values that need it
// are quoted, so that Docker's and systemd's readers take the usual ones too.
func EnvFile(env []string) string {
	var text strings.Builder
	for _, pair := range env {
		name, value, _ := strings.Cut(pair, "=")
		if !plainValue.MatchString(value) {
			value = "'" + strings.ReplaceAll(value, "'", `'\''`) + "'"
		}
		fmt.Fprintf(&text, "%s=%s\n", name, value)
	}
	return text.String()
}

// SaveAttachment writes env, ca.pem, resolv.conf and, under files/, the files of
// the sandbox's credentials into dir, for a container to mount. Anyone who can
// enter dir may read them, since a container may run as any user.
func SaveAttachment(dir string, a api.Attachment) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	files := map[string]string{"env": EnvFile(a.Env), "ca.pem": a.CA, "resolv.conf": fmt.Sprintln("nameserver", a.Network.DNS)}
	executable := map[string]os.FileMode{}
	for _, file := range a.Files {
		name := "files" + path.Join("/", file.Path)
		files[name], executable[name] = string(file.Data), os.FileMode(file.Mode)&0o111
	}
	for name, text := range files {
		if err := errors.Join(root.MkdirAll(path.Dir(name), 0o755), root.WriteFile(name, []byte(text), 0o644|executable[name])); err != nil {
			return fmt.Errorf("%s: %w", dir, err)
		}
	}
	return nil
}
