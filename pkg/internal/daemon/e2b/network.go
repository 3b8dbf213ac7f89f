package e2b

import (
	"slices"
	"strings"

	"github.com/weirproject/weir/pkg/api"
)

const (
	allTraffic = "0.0.0.0/0"
	// allIPv6 says nothing more: a guest has no IPv6.
	allIPv6 = "::/0"
)

// network is what a sandbox may reach, and who may reach it. What is allowed beats what is denied.
type network struct {
	AllowOut             []string `json:"allowOut,omitempty"`
	DenyOut              []string `json:"denyOut,omitempty"`
	AllowPublicTraffic   bool     `json:"allowPublicTraffic"`
	ExposeLocalhostPorts *bool    `json:"exposeLocalhostPorts,omitempty"`
	// AllowInternetAccess is here only in an update.
	AllowInternetAccess *bool `json:"allow_internet_access,omitempty"`
}

func (n *network) UnmarshalJSON(data []byte) error {
	type fields network
	return decode(data, (*fields)(n))
}

// narrowing is nil for a request that restricts nothing.
func (n network) narrowing(internet *bool) (*api.Narrowing, error) {
	closed := isFalse(internet) || isFalse(n.AllowInternetAccess) || slices.Contains(n.DenyOut, allTraffic)
	switch {
	case n.AllowPublicTraffic:
		return nil, unsupported("public traffic: a sandbox's ports always need its traffic access token")
	case isFalse(n.ExposeLocalhostPorts):
		return nil, unsupported("hiding the servers that listen on a sandbox's loopback")
	case slices.Contains(n.AllowOut, allTraffic) && len(n.DenyOut) == 0 && !closed:
		return nil, nil
	case slices.Contains(n.AllowOut, allTraffic):
		return nil, invalid("the request both allows and denies all traffic")
	case !closed && slices.ContainsFunc(n.DenyOut, func(s string) bool { return s != allIPv6 }):
		return nil, unsupported("denying some addresses: deny %s, and list the hosts to allow", allTraffic)
	case !closed && len(n.AllowOut) > 0:
		return nil, invalid("nothing can be added to what the policy allows; to keep the sandbox to these hosts, also deny %s", allTraffic)
	case !closed:
		return nil, nil
	}
	to := &api.Narrowing{Hosts: []string{}}
	for _, host := range n.AllowOut {
		if host == "*" || strings.HasPrefix(host, "*.") {
			host = "*" + host // E2B's wildcard takes in any number of labels
		}
		to.Hosts = append(to.Hosts, host)
	}
	return to, nil
}

func networkOf(to *api.Narrowing) (n network) {
	if to != nil {
		n.DenyOut = []string{allTraffic}
		for _, host := range to.Hosts {
			n.AllowOut = append(n.AllowOut, strings.Replace(host, "**", "*", 1))
		}
	}
	return n
}

// updateNetwork replaces a sandbox's list of hosts, but only with a part of it.
func updateNetwork(c *call) (any, error) {
	var in network
	sb, err := c.sandbox(&in)
	if err != nil {
		return nil, err
	}
	switch to, err := in.narrowing(nil); {
	case err != nil:
		return nil, err
	case to != nil:
		return nil, c.Narrow(c.ctx, sb.ID, *to)
	case sb.Narrowed != nil:
		return nil, invalid("the sandbox has been narrowed, and nothing widens it again")
	}
	return nil, nil
}
