package apiserver

import (
	"cmp"
	"net/http"
	"strconv"
)

const pcapngMedia = "application/x-pcapng"

func init() {
	routes = append(routes, route{
		method: "GET", path: "/v1/sandboxes/{id}/capture", name: "Capture", scope: ownSandbox, summary: "Stream a sandbox's frames as pcapng",
		query:    map[string]string{"count": "End after this many frames; 0 is any number"},
		outMedia: pcapngMedia, status: http.StatusOK, serve: serveCapture,
	})
}

func serveCapture(c *call) error {
	count, err := strconv.Atoi(cmp.Or(c.r.URL.Query().Get("count"), "0"))
	if err != nil || count < 0 {
		return failure(http.StatusBadRequest, "count must be a number of frames")
	}
	c.Header().Set("Content-Type", pcapngMedia)
	return c.node.Capture(c.ctx, c.actor, c.id(), unbuffered{c}, count)
}

// unbuffered sends each write on at once.
type unbuffered struct{ *call }

func (u unbuffered) Write(p []byte) (int, error) {
	n, err := u.call.Write(p)
	return n, cmp.Or(err, http.NewResponseController(u.call).Flush())
}
