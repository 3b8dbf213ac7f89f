package config

import (
	"net"
	"net/netip"
	"path"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/hclfile"
	"github.com/weirproject/weir/pkg/internal/host/driver/drivers"
)

// E2B is where E2B's SDKs are served.
type E2B struct {
	Listen string
	// KeyPair is nil for plain HTTP.
	KeyPair   *KeyPair
	Templates map[string]api.SandboxSpec
}

func (c *Config) decodeE2B(file *hclfile.Reader) {
	r := file.Block("e2b")
	if r == nil {
		return
	}
	c.E2B = &E2B{Listen: listenAddress(r), Templates: map[string]api.SandboxSpec{}}
	host, _, err := net.SplitHostPort(c.E2B.Listen)
	// A name might mean another address tomorrow.
	switch addr, _ := netip.ParseAddr(host); {
	case r.Has("cert_file") || r.Has("key_file"):
		c.E2B.KeyPair = new(keyPair(r))
	case err == nil && !addr.IsLoopback():
		r.Errorf("listen", `plain HTTP is only for a loopback address, such as "127.0.0.1:8300": any other needs cert_file and key_file`)
	}
	for _, t := range r.Blocks("template", "name") {
		if _, twice := c.E2B.Templates[t.Name()]; twice || t.Name() == "" {
			t.Errorf("", "each template needs a name of its own")
		}
		c.E2B.Templates[t.Name()] = template(t)
	}
}

func template(r *hclfile.Reader) api.SandboxSpec {
	spec := api.SandboxSpec{
		Policy: r.String("policy"), From: r.String("snapshot"), Image: r.String("image"), Driver: r.OneOf("driver", "", drivers.Names()...),
		User: r.String("user"), Dir: r.String("dir"), Sudo: r.Bool("sudo", false),
		CPUs: r.Int("cpus", 0), Memory: r.Size("memory", 0), Scratch: r.Size("scratch", 0),
	}
	if spec.Dir != "" && !path.IsAbs(spec.Dir) {
		r.Errorf("dir", "dir is an absolute path")
	}
	for _, name := range []string{"image", "driver", "user", "dir", "sudo", "cpus", "memory", "scratch"} {
		if spec.From != "" && r.Has(name) {
			r.Errorf(name, "a snapshot has its own %s: give only a policy with it", name)
		}
	}
	return spec
}
