// Package protocol is the table of the protocols that a rule can name. The rules,
// the proxy's dispatch, the log's filters and the SIEM formats all read it. It
// must not know how any of them is spoken.
package protocol

import (
	"slices"

	"github.com/weirproject/weir/pkg/api"
)

// Name is the value of a rule's protocol attribute.
type Name string

// The names that code has to tell apart.
const (
	HTTP     Name = "http"
	TCP      Name = "tcp"
	UDP      Name = "udp"
	Postgres Name = "postgres"
	MySQL    Name = "mysql"
	Redis    Name = "redis"
	SSH      Name = "ssh"
)

// SniffLength is the most of a connection's first bytes that Sniff is given.
const SniffLength = 4

// Protocol is one row of the table.
type Protocol struct {
	Name Name
	// Ports are those of a rule that names none. Without any, a rule has to.
	Ports []uint16
	// Datagram says that it runs over UDP, and Unread that Weir only relays it.
	Datagram, Unread bool
	// Sniff, if set, knows it by a client's first bytes, of which there is at least
	// one. A client for which there is no rule is then refused in its own protocol.
	Sniff func(first []byte) bool
	// Attributes and Variables are what a rule has beside those of all protocols.
	Attributes, Variables []string

	// Kind is that of its records.
	Kind api.Kind
	// ECSCategory and ECSType are a record's event.category and event.type.
	ECSCategory, ECSType []string
	// OCSFClass is a record's class_uid.
	OCSFClass int
}

// All is the table. It must not be changed.
var All = []*Protocol{
	{
		Name: HTTP, Ports: []uint16{80, 443},
		Attributes: []string{"methods", "paths", "passthrough", "upgrades"}, Variables: []string{"request", "aws", "mcp", "graphql", "llm", "git", "k8s"},
		Kind: api.KindHTTP, ECSCategory: []string{"network", "web"}, ECSType: []string{"access", "protocol"}, OCSFClass: 4002,
	},
	{
		Name: TCP, Unread: true,
		Kind: api.KindConn, ECSCategory: []string{"network"}, ECSType: []string{"connection"}, OCSFClass: 4001,
	},
	{
		Name: UDP, Unread: true, Datagram: true,
		Kind: api.KindConn, ECSCategory: []string{"network"}, ECSType: []string{"connection"}, OCSFClass: 4001,
	},
	{
		Name: Postgres, Ports: []uint16{5432}, Sniff: func(first []byte) bool { return first[0] == 0 },
		Attributes: []string{"databases", "read_only"}, Variables: []string{"sql"},
		Kind: api.KindSQL, ECSCategory: []string{"network", "database"}, ECSType: []string{"access"}, OCSFClass: 6005,
	},
	{
		Name: MySQL, Ports: []uint16{3306},
		Attributes: []string{"databases", "read_only"}, Variables: []string{"sql"},
		Kind: api.KindSQL, ECSCategory: []string{"network", "database"}, ECSType: []string{"access"}, OCSFClass: 6005,
	},
	{
		Name: Redis, Ports: []uint16{6379}, Sniff: func(first []byte) bool { return first[0] == '*' },
		Attributes: []string{"commands", "read_only"}, Variables: []string{"redis"},
		Kind: api.KindSQL, ECSCategory: []string{"network", "database"}, ECSType: []string{"access"}, OCSFClass: 6005,
	},
	{
		Name: SSH, Ports: []uint16{22}, Sniff: func(first []byte) bool { return string(first) == "SSH-" },
		Variables: []string{"git"},
		Kind:      api.KindSSH, ECSCategory: []string{"network"}, ECSType: []string{"protocol"}, OCSFClass: 4007,
	},
}

func find(match func(*Protocol) bool) *Protocol {
	if i := slices.IndexFunc(All, match); i >= 0 {
		return All[i]
	}
	return nil
}

// Named returns the protocol with a name, or nil.
func Named(name Name) *Protocol { return find(func(p *Protocol) bool { return p.Name == name }) }

// Sniffed returns the protocol that starts with these bytes, or nil.
func Sniffed(first []byte) *Protocol {
	return find(func(p *Protocol) bool { return p.Sniff != nil && p.Sniff(first) })
}

// Of returns the protocol of a record, or nil if its kind is no protocol's. Of
// those that share a kind it is the one that the record names, or else the first.
func Of(ev *api.Event) *Protocol {
	if p := Named(Name(ev.Protocol)); p != nil && p.Kind == ev.Kind {
		return p
	}
	return find(func(p *Protocol) bool { return p.Kind == ev.Kind })
}

// Names returns the names of the protocols that match, in the table's order.
func Names(match func(*Protocol) bool) (names []Name) {
	for _, p := range All {
		if match(p) {
			names = append(names, p.Name)
		}
	}
	return names
}

// Kinds lists every kind of record: the API's, and any that only the table has.
var Kinds = func() []api.Kind {
	kinds := slices.Clone(api.Kinds)
	for _, p := range All {
		if !slices.Contains(kinds, p.Kind) {
			kinds = append(kinds, p.Kind)
		}
	}
	return kinds
}()
