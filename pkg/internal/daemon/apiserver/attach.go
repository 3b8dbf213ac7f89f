package apiserver

import (
	"net/http"

	"github.com/weirproject/weir/pkg/api"
)

func init() {
	add(route{
		method: "POST", path: "/v1/attachments", name: "Attach", status: http.StatusCreated,
		summary: "Make a sandbox of a network namespace or a tap that something else owns",
	}, func(c *call, spec api.AttachSpec) (api.Attachment, error) { return c.node.Attach(c.ctx, c.actor, spec) })
	add(route{
		method: "GET", path: "/v1/attachments/{id}", name: "Attachment",
		summary: "Give an attached sandbox's network, placeholders and CA",
	}, func(c *call, _ none) (api.Attachment, error) { return c.node.Attachment(c.ctx, c.id()) })
}
