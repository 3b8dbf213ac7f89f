package broker

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"sync"

	"github.com/weirproject/weir/pkg/internal/base/hclfile"
	"github.com/weirproject/weir/pkg/internal/secrets/source"
	"github.com/weirproject/weir/pkg/internal/wire/request"
)

// kubernetes is one context of a kubeconfig. The guest's has a placeholder for a token,
// whichever way the real one logs in.
type kubernetes struct {
	*common
	config   *source.Ref
	variable string

	// peer is made anew only when the cluster's TLS changes, since connections are pooled by it.
	mu     sync.Mutex
	peer   *request.Peer
	peerOf source.Cluster
}

func decodeKubernetes(c *common, r *hclfile.Reader) Credential {
	r.Require("kubeconfig")
	c.http = true
	return &kubernetes{common: c, config: source.Kubeconfig(r.File("kubeconfig"), r.String("context")), variable: c.decodeVariable(r, "env", "KUBECONFIG")}
}

func (k *kubernetes) Sources() []*source.Ref { return []*source.Ref{k.config} }

// cluster returns the real context, and makes its secrets known to scrubbing.
func (k *kubernetes) cluster(ctx context.Context, h *Holding) (c source.Cluster, err error) {
	text, err := k.config.Read(ctx)
	if err == nil {
		err = json.Unmarshal(text, &c)
	}
	h.hold("token", c.Token)
	h.hold("key", c.Key)
	if server, bad := url.Parse(c.Server); err == nil && (bad != nil || !k.hosts.Match(strings.ToLower(server.Hostname()))) {
		err = fmt.Errorf("its server %s is not among its hosts", c.Server)
	}
	return c, err
}

func (k *kubernetes) provide(ctx context.Context, h *Holding) error {
	c, unread := k.cluster(ctx, h)
	server, err := h.recall("server", c.Server, unread)
	if err != nil {
		return err
	}
	namespace, _ := h.recall("namespace", c.Namespace, unread) // it was stored with the server
	placeholder, err := h.issue("token", func() (string, error) { return "PLACEHOLDER_" + random(32, "0123456789abcdef"), nil })
	type object = map[string]any
	named := func(kind string, value object) []object { return []object{{"name": k.name, kind: value}} }
	config, _ := json.MarshalIndent(object{ // these types cannot fail
		"apiVersion": "v1", "kind": "Config", "current-context": k.name,
		"clusters": named("cluster", object{"server": server, "certificate-authority": guestRoots}),
		"users":    named("user", object{"token": placeholder}),
		"contexts": named("context", object{"cluster": k.name, "user": k.name, "namespace": namespace}),
	}, "", "  ")
	h.setenv(k.variable, h.addFile(".kubeconfig", string(config)+"\n"))
	return err
}

func (k *kubernetes) claim(u *Use, h *Holding, r *request.Request) error {
	if !slices.Equal(r.Header["Authorization"], []string{"Bearer " + h.Placeholder("token")}) {
		return nil
	}
	if err := u.admit(h, forHosts); err != nil {
		return err
	}
	u.settle(authorization)
	u.swaps = append(u.swaps, func(ctx context.Context, r *request.Request) error {
		c, err := k.cluster(ctx, h)
		if err == nil {
			r.Peer, err = k.peerFor(c)
		}
		if delete(r.Header, "Authorization"); c.Token != "" {
			r.Header.Set("Authorization", "Bearer "+c.Token)
		}
		return h.unavailable(err)
	})
	return nil
}

func (k *kubernetes) peerFor(c source.Cluster) (*request.Peer, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if c.Token = ""; k.peer != nil && c == k.peerOf {
		return k.peer, nil
	}
	peer := &request.Peer{ServerName: c.ServerName}
	if c.CA != "" {
		if peer.Roots = x509.NewCertPool(); !peer.Roots.AppendCertsFromPEM([]byte(c.CA)) {
			return nil, errors.New("its certificate-authority holds no PEM certificate")
		}
	}
	if c.Key != "" {
		pair, err := tls.X509KeyPair([]byte(c.Certificate), []byte(c.Key))
		if err != nil {
			return nil, errors.New("its client certificate and key are not a pair in PEM")
		}
		peer.Certificate = &pair
	}
	k.peer, k.peerOf = peer, c
	return peer, nil
}
