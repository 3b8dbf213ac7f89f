package apiserver

import (
	"encoding/json"
	"net/http"
	"time"

	"github.com/weirproject/weir/pkg/api"
)

// progressEvery is the least time between two lines of progress.
const progressEvery = 100 * time.Millisecond

func init() {
	add(route{method: "GET", path: "/v1/images", name: "Images", scope: byOwner, summary: "List the images, by name"},
		func(c *call, _ none) ([]api.Image, error) { return c.node.Images(c.who.Owner) })
	add(route{method: "DELETE", path: "/v1/images/{id}", name: "RemoveImage", scope: byOwner, summary: "Remove an image, by name or by id"},
		func(c *call, _ none) (none, error) {
			return none{}, c.node.RemoveImage(c.ctx, c.actor, c.who.Owner, c.id())
		})
	addWithProgress(route{method: "POST", path: "/v1/images", name: "PullImage", scope: byOwner, summary: "Fetch an image from a registry"},
		func(c *call, spec api.PullSpec, progress func(done, total int64)) (api.ImageProgress, error) {
			image, err := c.node.PullImage(c.ctx, c.who, spec, progress)
			return api.ImageProgress{Image: &image}, err
		})
	addWithProgress(route{method: "POST", path: "/v1/sandboxes/{id}/commit", name: "CommitImage", scope: ownSandbox, summary: "Save a sandbox's root as an image"},
		func(c *call, in api.Named, progress func(done, total int64)) (api.ImageProgress, error) {
			return c.node.CommitImage(c.ctx, c.who, c.id(), in.Name, progress)
		})
}

// addWithProgress adds a route whose reply is lines of api.ImageProgress.
func addWithProgress[In any](r route, handle func(*call, In, func(done, total int64)) (api.ImageProgress, error)) {
	r.summary += "; lines of progress end with one that has the image or an error"
	r.in, r.out, r.outMedia, r.status = bodyType[In](), bodyType[api.ImageProgress](), "application/x-ndjson", http.StatusOK
	r.serve = func(c *call) error {
		var in In
		if err := c.decode(&in, api.MaxControlBody); err != nil {
			return err
		}
		c.Header().Set("Content-Type", r.outMedia)
		out := json.NewEncoder(unbuffered{c})
		var sent time.Time
		last, err := handle(c, in, func(done, total int64) {
			if time.Since(sent) >= progressEvery {
				sent = time.Now()
				_ = out.Encode(api.ImageProgress{Done: done, Total: total}) // if the client has left, c.ctx ends
			}
		})
		if err != nil && !c.begun {
			return err
		} else if err != nil {
			last = api.ImageProgress{Error: problem(err)}
		}
		return out.Encode(last)
	}
	routes = append(routes, r)
}
