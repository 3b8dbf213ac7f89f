// Command weir-cni is a CNI plugin that puts containers behind Weir's bridge.
// It is a client of the control API, and keeps no state: a sandbox's tags say
// which container it is.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/containernetworking/cni/pkg/skel"
	"github.com/containernetworking/cni/pkg/types"
	current "github.com/containernetworking/cni/pkg/types/100"
	"github.com/containernetworking/cni/pkg/version"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/client"
)

const (
	tagNetwork   = "cni.network"
	tagContainer = "cni.container"
	tagInterface = "cni.interface"

	timeout = time.Minute
	// errNotAvailable is the specification's answer to STATUS.
	errNotAvailable = 50
)

// podTags turns the CNI_ARGS that Kubernetes runtimes pass into tags.
var podTags = map[string]string{"K8S_POD_NAMESPACE": "k8s.namespace", "K8S_POD_NAME": "k8s.pod"}

func main() {
	skel.PluginMainFuncs(skel.CNIFuncs{
		Add: verb((*call).add), Del: verb((*call).del), Check: verb((*call).check),
		GC: verb((*call).collect), Status: verb((*call).status),
	}, version.VersionsStartingFrom("0.3.0"), "weir-cni puts containers behind Weir's bridge")
}

// settings are the plugin's own part of the network's configuration.
type settings struct {
	Socket    string            `json:"socket"`
	Policy    string            `json:"policy"`
	Tags      map[string]string `json:"tags"`
	Bandwidth int64             `json:"bandwidth"`
	// Output gets a folder for each container, with its placeholders and the CA.
	Output string `json:"output"`
}

type call struct {
	*skel.CmdArgs
	settings
	network types.PluginConf
	weir    *client.Client
}

func verb(do func(*call, context.Context) error) func(*skel.CmdArgs) error {
	return func(args *skel.CmdArgs) (err error) {
		c := &call{CmdArgs: args, settings: settings{Output: "/run/weir-cni"}}
		if err := errors.Join(json.Unmarshal(args.StdinData, &c.network), json.Unmarshal(args.StdinData, &c.settings)); err != nil {
			return types.NewError(types.ErrDecodingFailure, err.Error(), "")
		}
		if !filepath.IsAbs(c.Output) {
			return types.NewError(types.ErrInvalidNetworkConfig, "output must be an absolute path", "")
		}
		if c.weir, err = client.New(client.Options{Address: c.Socket}); err != nil {
			return types.NewError(types.ErrInvalidNetworkConfig, err.Error(), "")
		}
		ctx, cancel := context.WithTimeout(context.Background(), timeout)
		defer cancel()
		err = do(c, ctx)
		if refused, ok := errors.AsType[*api.Error](err); ok {
			return types.NewError(types.ErrInternal, refused.Detail, refused.Remedy)
		} else if unreachable(err) {
			return types.NewError(types.ErrTryAgainLater, err.Error(), "")
		}
		return err
	}
}

func unreachable(err error) bool {
	_, ok := errors.AsType[*client.UnreachableError](err)
	return ok
}

func (c *call) folder(container string) string {
	return filepath.Join(c.Output, c.network.Name, container)
}

func (c *call) add(ctx context.Context) error {
	tags := map[string]string{}
	maps.Copy(tags, c.Tags)
	for pair := range strings.SplitSeq(c.Args, ";") {
		if key, value, _ := strings.Cut(pair, "="); podTags[key] != "" {
			tags[podTags[key]] = value
		}
	}
	tags[tagNetwork], tags[tagContainer], tags[tagInterface] = c.network.Name, c.ContainerID, c.IfName
	a, err := c.weir.Attach(ctx, api.AttachSpec{
		Link: api.Link{Namespace: c.Netns, Interface: c.IfName}, Policy: c.Policy, Tags: tags, Bandwidth: c.Bandwidth,
	})
	if err != nil {
		return err
	}
	if err := client.SaveAttachment(c.folder(c.ContainerID), a); err != nil {
		return errors.Join(err, c.weir.Remove(ctx, a.ID))
	}

	n := a.Network
	return types.PrintResult(&current.Result{
		CNIVersion: current.ImplementedSpecVersion,
		Interfaces: []*current.Interface{{Name: c.IfName, Mac: n.MAC, Mtu: n.MTU, Sandbox: c.Netns}},
		IPs: []*current.IPConfig{{
			Interface: current.Int(0), Gateway: n.Gateway.AsSlice(),
			Address: net.IPNet{IP: n.Address.Addr().AsSlice(), Mask: net.CIDRMask(n.Address.Bits(), 32)},
		}},
		Routes: []*types.Route{{Dst: net.IPNet{IP: net.IPv4zero, Mask: net.CIDRMask(0, 32)}, GW: n.Gateway.AsSlice()}},
		DNS:    types.DNS{Nameservers: []string{n.DNS.String()}},
	}, c.network.CNIVersion)
}

// sandboxes returns those of this network that are wanted.
func (c *call) sandboxes(ctx context.Context, wanted func(types.GCAttachment) bool) ([]api.Sandbox, error) {
	all, err := c.weir.Sandboxes(ctx)
	return slices.DeleteFunc(all, func(s api.Sandbox) bool {
		return s.Driver != api.AttachedDriver || s.Tags[tagNetwork] != c.network.Name ||
			!wanted(types.GCAttachment{ContainerID: s.Tags[tagContainer], IfName: s.Tags[tagInterface]})
	}), err
}

func (c *call) own(a types.GCAttachment) bool {
	return a == types.GCAttachment{ContainerID: c.ContainerID, IfName: c.IfName}
}

func (c *call) remove(ctx context.Context, wanted func(types.GCAttachment) bool) error {
	found, err := c.sandboxes(ctx, wanted)
	for _, s := range found {
		failed := c.weir.Remove(ctx, s.ID)
		if refused, ok := errors.AsType[*api.Error](failed); !ok || refused.Status != http.StatusNotFound {
			err = errors.Join(err, failed)
		}
	}
	return err
}

// del does not hold a container's end up for a daemon that is down: that
// removes the sandbox by itself, once it finds the namespace gone.
func (c *call) del(ctx context.Context) error {
	if err := c.remove(ctx, c.own); err != nil && !unreachable(err) {
		return err
	}
	return os.RemoveAll(c.folder(c.ContainerID))
}

func (c *call) check(ctx context.Context) error {
	found, err := c.sandboxes(ctx, c.own)
	if err != nil {
		return err
	}
	if len(found) == 0 {
		return fmt.Errorf("container %s is not attached to Weir", c.ContainerID)
	}
	_, err = c.weir.Attachment(ctx, found[0].ID) // fails if the interface is gone
	return err
}

func (c *call) collect(ctx context.Context) error {
	valid := c.network.ValidAttachments
	err := c.remove(ctx, func(a types.GCAttachment) bool { return !slices.Contains(valid, a) })
	folders, _ := os.ReadDir(c.folder("")) // missing until the first container
	for _, folder := range folders {
		if !slices.ContainsFunc(valid, func(a types.GCAttachment) bool { return a.ContainerID == folder.Name() }) {
			err = errors.Join(err, os.RemoveAll(c.folder(folder.Name())))
		}
	}
	return err
}

func (c *call) status(ctx context.Context) error {
	if _, err := c.weir.Node(ctx); err != nil {
		return types.NewError(errNotAvailable, err.Error(), "")
	}
	return nil
}
