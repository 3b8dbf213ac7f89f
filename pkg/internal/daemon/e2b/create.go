package e2b

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/weirproject/weir/pkg/api"
)

type createRequest struct {
	TemplateID string            `json:"templateID"`
	Timeout    *seconds          `json:"timeout"`
	EnvVars    map[string]string `json:"envVars"`
	Metadata   map[string]string `json:"metadata"`
	CPUCount   uint16            `json:"cpuCount"`
	MemoryMB   uint32            `json:"memoryMB"`
	Secure     *bool             `json:"secure"`

	AutoPause       bool  `json:"autoPause"`
	AutoPauseMemory *bool `json:"autoPauseMemory"`
	AutoResume      struct {
		Enabled bool `json:"enabled"`
	} `json:"autoResume"`

	AllowInternetAccess *bool   `json:"allow_internet_access"`
	Network             network `json:"network"`
}

func isFalse(b *bool) bool { return b != nil && !*b }

func (s *server) create(c *call) (any, error) {
	var in createRequest
	if err := c.decode(&in); err != nil {
		return nil, err
	}
	switch _, reserved := in.Metadata[madeKey]; {
	case reserved:
		return nil, invalid("the metadata key %q is Weir's own", madeKey)
	case isFalse(in.Secure):
		return nil, unsupported("sandboxes that need no access token")
	case isFalse(in.AutoPauseMemory):
		return nil, errNoMemory
	}
	timeout, err := in.Timeout.orDefault()
	if err != nil {
		return nil, err
	}
	name := cmp.Or(in.TemplateID, "base")
	spec, err := s.template(c, name)
	if err != nil {
		return nil, err
	}
	if spec.Env, err = environment(in.EnvVars); err != nil {
		return nil, err
	}
	if spec.Narrow, err = in.Network.narrowing(in.AllowInternetAccess); err != nil {
		return nil, err
	}
	spec.CPUs, spec.Memory = cmp.Or(int(in.CPUCount), spec.CPUs), cmp.Or(int64(in.MemoryMB)<<20, spec.Memory)
	how := made{Version: 1, Template: name, Timeout: timeout, AutoPause: in.AutoPause, AutoResume: in.AutoResume.Enabled}
	if err := c.complete(&spec, how, in.Metadata); err != nil {
		return nil, err
	}
	var about api.Sandbox
	if key := c.r.Header.Get(api.HeaderIdempotencyKey); key != "" {
		about, err = c.CreateOnce(c.ctx, key, spec)
	} else {
		about, err = c.Create(c.ctx, spec)
	}
	if err != nil {
		return nil, err
	}
	sb, _ := asSandbox(about)
	c.status = http.StatusCreated
	return s.handOver(c, sb), nil
}

// complete gives a new sandbox its times and its metadata.
func (c *call) complete(spec *api.SandboxSpec, how made, metadata map[string]string) error {
	times, err := timesFor(c.ctx, c.Client, how.AutoPause, how.Timeout)
	if err != nil {
		return err
	}
	record, err := json.Marshal(how)
	spec.TTL, spec.PauseAfter, spec.Metadata = &times.By, times.PauseAfter, map[string]string{madeKey: string(record)}
	maps.Copy(spec.Metadata, metadata)
	return err
}

// template is one of the operator's, or else one of the caller's snapshots.
func (s *server) template(c *call, name string) (api.SandboxSpec, error) {
	if spec, named := s.templates[name]; named {
		return spec, nil
	}
	snapshot, err := c.snapshot(name)
	if hasStatus(err, http.StatusNotFound) {
		err = failure(http.StatusNotFound, "there is no template or snapshot %.100q: the e2b block of weir.hcl has %s",
			name, strings.Join(slices.Sorted(maps.Keys(s.templates)), ", "))
	}
	return api.SandboxSpec{From: snapshot.ID}, err
}

// environment returns K=V pairs, in one order.
func environment(vars map[string]string) (pairs []string, _ error) {
	for _, name := range slices.Sorted(maps.Keys(vars)) {
		if name == "" || strings.Contains(name, "=") {
			return nil, invalid("the name of an environment variable cannot be empty or hold =")
		}
		pairs = append(pairs, name+"="+vars[name])
	}
	return pairs, nil
}
