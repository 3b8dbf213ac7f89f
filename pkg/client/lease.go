package client

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net/http"

	"github.com/weirproject/weir/pkg/api"
)

// Lease is Create for a sandbox that must not outlive its maker. The daemon
// removes it when ctx ends, or when this process does. It outlives a daemon that
// is back within Options.Reconnect.
func (c *Client) Lease(ctx context.Context, spec api.SandboxSpec) (id string, err error) {
	req := api.LeaseRequest{SandboxSpec: spec}
	if c.reconnect > 0 {
		req.Hold = &api.LeaseHold{Key: rand.Text(), Reconnect: api.Duration(c.reconnect)}
	}
	var reply io.ReadCloser
	hold := func() (err error) {
		id, reply, err = c.holdLease(ctx, req)
		return err
	}
	if err = persist(ctx, c.reconnect, false, nil, hold); predates(err, "hold") {
		req.Hold = nil
		err = hold()
	}
	if err != nil {
		return "", err
	}
	go c.keepLease(ctx, id, req.Hold, reply)
	if req.Hold != nil {
		c.leases.Store(id, nil)
		context.AfterFunc(ctx, func() { c.leases.Delete(id) })
	}
	return id, nil
}

func (c *Client) holdLease(ctx context.Context, req api.LeaseRequest) (id string, reply io.ReadCloser, err error) {
	resp, err := c.sendJSON(ctx, http.MethodPost, route("leases"), http.Header{}, req)
	if err != nil {
		return "", nil, err
	}
	var sb api.Sandbox
	if err := json.NewDecoder(resp.Body).Decode(&sb); err != nil {
		resp.Body.Close()
		return "", nil, fmt.Errorf("cannot read the reply from %s: %w", c.address, err)
	}
	return sb.ID, resp.Body, nil
}

// keepLease takes a lease up again whenever its reply breaks off. One that ends cleanly is over.
func (c *Client) keepLease(ctx context.Context, id string, hold *api.LeaseHold, reply io.ReadCloser) {
	defer c.leases.Delete(id)
	for {
		_, err := io.Copy(io.Discard, reply)
		reply.Close()
		if err == nil || hold == nil || ctx.Err() != nil {
			return
		}
		hold.Resume = true
		if persist(ctx, c.reconnect, true, nil, func() (err error) {
			_, reply, err = c.holdLease(ctx, api.LeaseRequest{Hold: hold})
			return err
		}) != nil {
			return
		}
	}
}
