package client

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"

	"github.com/weirproject/weir/pkg/api"
)

// The operations on files have the rights of the sandbox's user. What the guest's
// kernel refuses gives an *api.Error whose Code is the errno's name, such as "ENOENT".

func fileRoute(id string, q api.FileQuery, action ...string) string {
	v := url.Values{"path": {q.Path}}
	for name, value := range map[string]string{"user": q.User, "to": q.To, "mode": q.Mode} {
		if value != "" {
			v.Set(name, value)
		}
	}
	if q.Depth != 0 {
		v.Set("depth", strconv.Itoa(q.Depth))
	}
	if q.Recursive {
		v.Set("recursive", "true")
	}
	return route(append([]string{"sandboxes", id, "files"}, action...)...) + "?" + v.Encode()
}

// ReadFile returns a file's bytes, which end with io.EOF only if they are whole. The caller closes it.
func (c *Client) ReadFile(ctx context.Context, id string, q api.FileQuery) (io.ReadCloser, error) {
	resp, err := c.send(ctx, http.MethodGet, fileRoute(id, q), nil, nil)
	if err != nil {
		return nil, err
	}
	if resp.Header.Get("Content-Type") == "application/json" { // a folder's listing
		_ = resp.Body.Close()
		return nil, &api.Error{Title: "Conflict", Status: http.StatusConflict, Code: "EISDIR", Detail: fmt.Sprintf("read %q: is a directory", q.Path)}
	}
	return resp.Body, nil
}

// WriteFile makes or replaces a file, and the folders above it. If content fails, a file that was there stays as it was.
func (c *Client) WriteFile(ctx context.Context, id string, q api.FileQuery, content io.Reader) (info api.FileInfo, err error) {
	if content != nil {
		content = struct{ io.Reader }{content} // or the transport would close it
	}
	resp, err := c.send(ctx, http.MethodPut, fileRoute(id, q), http.Header{"Content-Type": {"application/octet-stream"}}, content)
	if err != nil {
		return info, err
	}
	return decode[api.FileInfo](c, resp)
}

// RemoveFile removes a file, a link or an empty folder, or with Recursive any folder.
func (c *Client) RemoveFile(ctx context.Context, id string, q api.FileQuery) error {
	return c.do(ctx, http.MethodDelete, fileRoute(id, q), nil)
}

// StatFile describes a file.
func (c *Client) StatFile(ctx context.Context, id string, q api.FileQuery) (api.FileInfo, error) {
	return call[api.FileInfo](ctx, c, http.MethodGet, fileRoute(id, q, "stat"), nil)
}

// ListFiles lists a folder, down to Depth. It follows no link below the folder.
func (c *Client) ListFiles(ctx context.Context, id string, q api.FileQuery) (api.FileList, error) {
	return call[api.FileList](ctx, c, http.MethodGet, fileRoute(id, q, "list"), nil)
}

// MakeFolder makes a folder and those above it. One that is there already is "EEXIST".
func (c *Client) MakeFolder(ctx context.Context, id string, q api.FileQuery) (api.FileInfo, error) {
	return call[api.FileInfo](ctx, c, http.MethodPost, fileRoute(id, q, "mkdir"), nil)
}

// RenameFile moves a file or a folder to To, and makes the folders above that.
func (c *Client) RenameFile(ctx context.Context, id string, q api.FileQuery) (api.FileInfo, error) {
	return call[api.FileInfo](ctx, c, http.MethodPost, fileRoute(id, q, "rename"), nil)
}

// WatchFiles calls begun, unless it is nil, once a folder is being watched, and then each
// with its changes. It returns only with an error: that of ctx, of each or of the watch.
func (c *Client) WatchFiles(ctx context.Context, id string, q api.FileQuery, begun func(), each func(api.FileEvent) error) error {
	resp, err := c.send(ctx, http.MethodGet, fileRoute(id, q, "watch"), nil, nil)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if begun != nil {
		begun()
	}
	for lines := json.NewDecoder(resp.Body); ; {
		var event api.FileEvent
		if err := lines.Decode(&event); err != nil {
			return fmt.Errorf("the watch broke off: %w", err)
		}
		if event.Error != nil {
			return event.Error
		}
		if err := each(event); err != nil {
			return err
		}
	}
}
