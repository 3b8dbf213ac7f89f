package sign

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/dunglas/httpsfv"

	"github.com/weirproject/weir/pkg/internal/wire/request"
)

// maxMessageSignatures is how many signatures one request may have.
const maxMessageSignatures = 8

// Message is one HTTP message signature (RFC 9421).
type Message struct {
	KeyID string
	// Components are the names of what it covers, without their parameters.
	Components []string

	label, input string
	items        []httpsfv.Item // the components with them
	declared     string         // its alg parameter
	signature    []byte
	algorithm    algorithm
}

// MessageAlgorithms returns the names that RFC 9421 registers.
func MessageAlgorithms() (names []string) {
	for _, a := range algorithms {
		names = append(names, a.name)
	}
	return names
}

// ParseMessages returns a request's message signatures.
func ParseMessages(r *request.Request) ([]*Message, error) {
	if r.Header["Signature-Input"] == nil {
		return nil, nil
	}
	inputs, err := dictionary(r, "Signature-Input")
	if err != nil {
		return nil, err
	}
	signatures, err := dictionary(r, "Signature")
	if err != nil {
		return nil, err
	}
	var list []*Message
	for _, label := range inputs.Names() {
		m := &Message{label: label, signature: bytesOf(signatures, label)}
		input, _ := inputs.Get(label)
		if err := m.parseInput(input); err != nil {
			return nil, err
		}
		list = append(list, m)
	}
	return list, nil
}

func (m *Message) parseInput(member httpsfv.Member) (err error) {
	input, ok := member.(httpsfv.InnerList)
	if !ok {
		return errors.New("the Signature-Input header is malformed")
	}
	seen := map[string]bool{}
	for _, item := range input.Items {
		name, isText := item.Value.(string)
		written, err := httpsfv.Marshal(item)
		if !isText || err != nil {
			return errors.New("the Signature-Input header is malformed")
		}
		if seen[written] || len(seen) == maxSignedHeaders {
			return fmt.Errorf("a signature covers a component twice, or more than %d", maxSignedHeaders)
		}
		seen[written], m.Components = true, append(m.Components, name)
	}
	m.items, m.KeyID, m.declared = input.Items, parameter(input.Params, "keyid"), parameter(input.Params, "alg")
	m.input, err = httpsfv.Marshal(input)
	return err
}

func parameter(params *httpsfv.Params, name string) string {
	if value, ok := params.Get(name); ok {
		return fmt.Sprint(value)
	}
	return ""
}

// Verify checks the signature against key. If name is not empty, it is the only
// algorithm that may have been used.
func (m *Message) Verify(r *request.Request, key *Key, name string) error {
	base, err := m.base(r)
	if err != nil {
		return err
	}
	for _, m.algorithm = range algorithms {
		a := m.algorithm.name
		if cmp.Or(name, a) == a && cmp.Or(m.declared, a) == a && key.verify(m.algorithm, base, m.signature) {
			return nil
		}
	}
	return ErrMismatch
}

// Sign replaces the signature in r, which has been verified.
func (m *Message) Sign(r *request.Request, key *Key) error {
	base, err := m.base(r)
	if err != nil {
		return err
	}
	signature, err := key.sign(m.algorithm, base)
	if err != nil {
		return err
	}
	signatures, err := dictionary(r, "Signature")
	if err != nil {
		return err
	}
	signatures.Add(m.label, httpsfv.NewItem(signature))
	header, err := httpsfv.Marshal(signatures)
	r.Header.Set("Signature", header)
	return err
}

func (m *Message) base(r *request.Request) (string, error) {
	var b strings.Builder
	for i, item := range m.items {
		value, err := component(r, m.Components[i], item.Params)
		if err != nil {
			return "", err
		}
		written, _ := httpsfv.Marshal(item) // parseInput has tried it
		b.WriteString(written + ": " + value + "\n")
	}
	return b.String() + `"@signature-params": ` + m.input, nil
}

func component(r *request.Request, name string, parameters *httpsfv.Params) (string, error) {
	if name == "@query-param" && slices.Equal(parameters.Names(), []string{"name"}) {
		params, field := ParseParams(r.Query), unescape(parameter(parameters, "name"))
		if params.Count(field) != 1 {
			return "", fmt.Errorf("the signature covers the query's %.32q, which is not there exactly once", field)
		}
		return strings.NewReplacer("%2A", "*", "~", "%7E").Replace(escape(params.Get(field), false)), nil
	}
	if names := parameters.Names(); len(names) > 0 {
		return "", Unsupported(fmt.Sprintf("the component parameter %.16q", names[0]))
	}
	scheme, port := "http", ":80"
	if r.TLS {
		scheme, port = "https", ":443"
	}
	authority, target := strings.TrimSuffix(strings.ToLower(r.Authority), port), cmp.Or(r.Path, "/")
	if r.Query != "" {
		target += "?" + r.Query
	}
	derived := map[string]string{
		"@method": r.Method, "@scheme": scheme, "@authority": authority, "@target-uri": scheme + "://" + authority + target,
		"@request-target": target, "@path": cmp.Or(r.Path, "/"), "@query": "?" + r.Query,
	}
	if value, ok := derived[name]; ok {
		return value, nil
	}
	if values := headerValues(r, name); values != nil {
		return strings.Join(values, ", "), nil
	}
	return "", fmt.Errorf("the signature covers %.32q, which the request does not have", name)
}

// ContentDigests returns the SHA-256 and SHA-512 digests in Content-Digest
// (RFC 9530), by their names there.
func ContentDigests(r *request.Request) (map[string][]byte, error) {
	members, err := dictionary(r, "Content-Digest")
	if err != nil {
		return nil, err
	}
	digests := map[string][]byte{}
	for _, name := range members.Names() {
		if name == "sha-256" || name == "sha-512" {
			digests[name] = bytesOf(members, name)
		}
	}
	if len(digests) == 0 {
		return nil, Unsupported("a Content-Digest without sha-256 or sha-512")
	}
	return digests, nil
}

// bytesOf returns nil, which matches nothing, unless the member is a byte sequence.
func bytesOf(d *httpsfv.Dictionary, name string) []byte {
	member, _ := d.Get(name)
	item, _ := member.(httpsfv.Item)
	value, _ := item.Value.([]byte)
	return value
}

var blanks = strings.NewReplacer(" ", "", "\t", "")

// dictionary reads a structured dictionary (RFC 9651). Of a key that is given
// twice the parser keeps the last value, and a server might keep the first. So
// a header is refused unless writing it again gives the same text, blanks aside.
func dictionary(r *request.Request, header string) (*httpsfv.Dictionary, error) {
	var written string
	d, err := httpsfv.UnmarshalDictionary(r.Header[header])
	if err == nil {
		written, err = httpsfv.Marshal(d)
	}
	if err != nil || len(d.Names()) > maxMessageSignatures || blanks.Replace(written) != blanks.Replace(strings.Join(r.Header[header], ",")) {
		return nil, fmt.Errorf("the %s header is malformed, repeats a key, or has more than %d members", header, maxMessageSignatures)
	}
	return d, nil
}
