package policy

import "github.com/weirproject/weir/pkg/internal/secrets/source"

// Secrets returns the references that enforcing these rules may read.
func (rs *Rules) Secrets() source.Catalog {
	catalog := source.Catalog{}
	for _, c := range rs.Credentials {
		catalog.Add(c.Sources()...)
	}
	for _, u := range rs.upstreams {
		catalog.Add(u.ProxyAuth, u.ClientCert, u.ClientKey)
	}
	return catalog
}
