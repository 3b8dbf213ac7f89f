package policy

import "github.com/weirproject/weir/pkg/internal/secrets/broker"

// UsedCredentials returns each credential that some policy lists.
func (rs *Rules) UsedCredentials() (used []broker.Credential) {
	seen := map[string]bool{}
	for _, name := range rs.Names() {
		p, _ := rs.Policy(name) // the name is the rules' own
		for _, c := range p.Credentials {
			if !seen[c.Name()] {
				seen[c.Name()], used = true, append(used, c)
			}
		}
	}
	return used
}
