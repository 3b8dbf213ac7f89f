// Package broker gives guests placeholders, and puts the real credentials
// into the requests that rules have allowed. It must not know why a request
// was allowed, or how it travels.
//
// A Credential describes one block of a rule file. The node's Broker issues
// each sandbox a Wallet with one Holding for each credential of its policy,
// and a Use follows one request from Claim through Apply to Reply.
package broker

import (
	"context"
	"maps"
	"regexp"
	"slices"

	"github.com/weirproject/weir/pkg/internal/base/hclfile"
	"github.com/weirproject/weir/pkg/internal/base/match"
	"github.com/weirproject/weir/pkg/internal/secrets/source"
	"github.com/weirproject/weir/pkg/internal/wire/request"
)

// types has the decoder of each type of credential.
var types = map[string]func(*common, *hclfile.Reader) Credential{
	"aws":            decodeAWS,
	"azure":          decodeAzure,
	"hmac":           decodeHMAC,
	"http_signature": decodeHTTPSignature,
	"jwt":            decodeJWT,
	"kubernetes":     decodeKubernetes,
	"mysql":          decodeMySQL,
	"redis":          decodeRedis,
	"oauth2":         decodeOAuth2,
	"postgres":       decodePostgres,
	"ssh":            decodeSSH,
	"token":          decodeToken,
}

// Types lists the types of credential.
func Types() []string { return slices.Sorted(maps.Keys(types)) }

// Credential is a decoded credential block. It holds no secret.
type Credential interface {
	Name() string
	Type() string
	// Hosts are the only ones that the real credential goes to.
	Hosts() *match.Hosts
	// Variables names what the credential sets in a guest's environment.
	Variables() []string
	// Sources are the references that using it reads. Some may be nil.
	Sources() []*source.Ref

	base() *common
	// provide makes a guest's side of the credential: its placeholders,
	// variables and files.
	provide(context.Context, *Holding) error
}

// A claimer is a credential that has to look at HTTP requests itself, because
// it is more than a placeholder in a slot.
type claimer interface {
	// claim is called for every request, to whichever host. If the request
	// uses the credential, it tells the Use what to do.
	claim(*Use, *Holding, *request.Request) error
}

// common is what all types share.
type common struct {
	typ, name string
	hosts     *match.Hosts
	variables []string
	secrets   map[string]*source.Ref // by attribute

	// The rest is for the types that travel in HTTP.
	http           bool
	slots          []slot // beside the default ones
	allowPlaintext bool
	allowForeign   bool
	allowMinting   bool
	mints, issues  []*endpoint
	// exchange is where the credential is traded for tokens, if anywhere.
	exchange *exchange
}

// Decode reads one credential block, and records its problems in r. It returns
// nil only for an unknown type.
func Decode(typ, name string, r *hclfile.Reader) Credential {
	decode, ok := types[typ]
	if !ok {
		r.Errorf("", "there is no credential type %q%s", typ, hclfile.Suggest(typ, Types()))
		r.Skip()
		return nil
	}
	r.Require("hosts")
	return decode(&common{typ: typ, name: name, hosts: r.Hosts("hosts"), secrets: map[string]*source.Ref{}}, r)
}

func (c *common) Name() string        { return c.name }
func (c *common) Type() string        { return c.typ }
func (c *common) Hosts() *match.Hosts { return c.hosts }
func (c *common) Variables() []string { return c.variables }
func (c *common) base() *common       { return c }

func (c *common) Sources() []*source.Ref { return slices.Collect(maps.Values(c.secrets)) }

// id names the credential in the state. With another type it is another one.
func (c *common) id() string { return c.typ + "/" + c.name }

// decodeSecret reads an attribute that refers to a secret, and reports whether
// it is set. Holding.Secret then knows it by the attribute's name.
func (c *common) decodeSecret(r *hclfile.Reader, name string) bool {
	if ref := source.Attr(r, name); ref != nil {
		c.secrets[name] = ref
	}
	return r.Has(name)
}

var variableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

// decodeVariable reads an attribute that names a variable for the guest.
func (c *common) decodeVariable(r *hclfile.Reader, name, def string) string {
	variable := r.StringOr(name, def)
	if variableName.MatchString(variable) {
		c.variables = append(c.variables, variable)
	} else if r.Has(name) {
		r.Errorf(name, "%s must be the name of an environment variable, such as \"API_KEY\"", name)
	}
	return variable
}

// decodePrefix reads env_prefix, for a type whose variables have customary
// names, so that one policy can hold two of that type.
func (c *common) decodePrefix(r *hclfile.Reader, variables ...string) string {
	prefix := r.String("env_prefix")
	if prefix != "" && !variableName.MatchString(prefix) {
		r.Errorf("env_prefix", "env_prefix must be the start of a variable's name, such as \"BACKUP_\"")
	}
	for _, variable := range variables {
		c.variables = append(c.variables, prefix+variable)
	}
	return prefix
}

// decodeHTTP reads what all types that travel in HTTP have.
func (c *common) decodeHTTP(r *hclfile.Reader) {
	c.http = true
	c.allowPlaintext = r.Bool("allow_plaintext", false)
	c.allowForeign = r.OneOf("foreign", "deny", "deny", "allow") == "allow"
	c.allowMinting = r.Bool("allow_minting", false)
	c.mints, c.issues = decodeEndpoints(r, "mint"), decodeEndpoints(r, "issued")
	r.Each("in", func(text string) error {
		s, err := parseSlot(text)
		if err == nil && !s.isDefault() && !slices.Contains(c.slots, s) {
			c.slots = append(c.slots, s)
		}
		return err
	})
}
