package apiserver

import (
	"net/http"

	"github.com/weirproject/weir/pkg/internal/base/hint"
)

const backupMedia = "application/gzip"

func init() {
	routes = append(routes, route{
		method: "POST", path: "/v1/backup", name: "Backup", summary: "Copy the node's state and keys into an archive, on the Unix socket only",
		outMedia: backupMedia, status: http.StatusOK, serve: serveBackup,
	})
}

func serveBackup(c *call) error {
	// The archive has the authority's key, which the front must never hold.
	if viaFront(c.r) != nil {
		return hint.With(failure(http.StatusForbidden, "a backup is served on the Unix socket only"), "run `weir backup` on the host")
	}
	archive, err := c.node.Backup(c.actor)
	if err != nil {
		return err
	}
	c.Header().Set("Content-Type", backupMedia)
	return archive.Write(c)
}
