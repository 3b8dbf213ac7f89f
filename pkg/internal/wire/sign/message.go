package sign

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"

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
	items        []string // the components as they are written
	declared     string   // its alg parameter
	signature    []byte
	algorithm    algorithm
}

// MessageAlgorithms returns the names that RFC 9421 registers.
func MessageAlgorithms() (names []string) {
	for _, a := range algorithms {
		if a.http != "" {
			names = append(names, a.http)
		}
	}
	return names
}

// ParseMessages returns a request's message signatures.
func ParseMessages(r *request.Request) ([]*Message, error) {
	inputs, err := dictionary(r, "Signature-Input")
	if err != nil || len(inputs) == 0 {
		return nil, err
	}
	signatures, err := dictionary(r, "Signature")
	if err != nil {
		return nil, err
	}
	var list []*Message
	for _, input := range inputs {
		m := &Message{label: input.key, input: input.value}
		if i := slices.IndexFunc(signatures, func(s member) bool { return s.key == m.label }); i >= 0 {
			m.signature = signatures[i].bytes()
		}
		if err := m.parseInput(); err != nil {
			return nil, err
		}
		list = append(list, m)
	}
	return list, nil
}

func (m *Message) parseInput() error {
	parts := splitOutsideQuotes(m.input, ')')
	inner, ok := strings.CutPrefix(parts[0], "(")
	if !ok || len(parts) != 2 {
		return errors.New("the Signature-Input header is malformed")
	}
	for _, item := range splitOutsideQuotes(inner, ' ') {
		if item == "" {
			continue
		}
		if slices.Contains(m.items, item) || len(m.items) == maxSignedHeaders {
			return fmt.Errorf("a signature covers a component twice, or more than %d", maxSignedHeaders)
		}
		m.items = append(m.items, item)
		m.Components = append(m.Components, unquote(splitOutsideQuotes(item, ';')[0]))
	}
	seen := map[string]bool{}
	for _, parameter := range splitOutsideQuotes(parts[1], ';') {
		name, value, _ := strings.Cut(strings.TrimSpace(parameter), "=")
		switch {
		case seen[name]:
			return errors.New("a signature has a parameter twice")
		case name == "keyid":
			m.KeyID = unquote(value)
		case name == "alg":
			m.declared = unquote(value)
		}
		seen[name] = true
	}
	return nil
}

// Verify checks the signature against key. If name is not empty, it is the only
// algorithm that may have been used.
func (m *Message) Verify(r *request.Request, key *Key, name string) error {
	base, err := m.base(r)
	if err != nil {
		return err
	}
	for _, m.algorithm = range algorithms {
		a := m.algorithm.http
		if a != "" && cmp.Or(name, a) == a && cmp.Or(m.declared, a) == a && key.verify(m.algorithm, base, m.signature) {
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
	members, err := dictionary(r, "Signature")
	var fields []string
	for _, s := range members {
		if s.key == m.label {
			s.value = ":" + base64.StdEncoding.EncodeToString(signature) + ":"
		}
		fields = append(fields, s.key+"="+s.value)
	}
	r.Header.Set("Signature", strings.Join(fields, ", "))
	return err
}

func (m *Message) base(r *request.Request) (string, error) {
	var b strings.Builder
	for i, item := range m.items {
		value, err := component(r, m.Components[i], splitOutsideQuotes(item, ';')[1:])
		if err != nil {
			return "", err
		}
		b.WriteString(item + ": " + value + "\n")
	}
	return b.String() + `"@signature-params": ` + m.input, nil
}

func component(r *request.Request, name string, parameters []string) (string, error) {
	if name == "@query-param" && len(parameters) == 1 && strings.HasPrefix(parameters[0], "name=") {
		params, field := ParseParams(r.Query), unescape(unquote(parameters[0][len("name="):]))
		if params.Count(field) != 1 {
			return "", fmt.Errorf("the signature covers the query's %.32q, which is not there exactly once", field)
		}
		return strings.NewReplacer("%2A", "*", "~", "%7E").Replace(escape(params.Get(field), false)), nil
	}
	if len(parameters) > 0 {
		return "", Unsupported(fmt.Sprintf("the component parameter %.16q", parameters[0]))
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
	digests := map[string][]byte{}
	for _, m := range members {
		if m.key == "sha-256" || m.key == "sha-512" {
			digests[m.key] = m.bytes()
		}
	}
	if err == nil && len(digests) == 0 {
		err = Unsupported("a Content-Digest without sha-256 or sha-512")
	}
	return digests, err
}

// A member is one entry of a structured dictionary (RFC 9651), still encoded.
type member struct{ key, value string }

func (m member) bytes() []byte {
	decoded, _ := base64.StdEncoding.DecodeString(strings.Trim(m.value, ":")) // what is left then matches nothing
	return decoded
}

func dictionary(r *request.Request, header string) (members []member, err error) {
	if r.Header[header] == nil {
		return nil, nil
	}
	for _, field := range splitOutsideQuotes(strings.Join(r.Header[header], ","), ',') {
		key, value, ok := strings.Cut(strings.TrimSpace(field), "=")
		if !ok || len(members) == maxMessageSignatures || slices.ContainsFunc(members, func(m member) bool { return m.key == key }) {
			return nil, fmt.Errorf("the %s header is malformed, or has more than %d members", header, maxMessageSignatures)
		}
		members = append(members, member{key, value})
	}
	return members, nil
}

func splitOutsideQuotes(text string, separator byte) (parts []string) {
	start, quoted := 0, false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\' && quoted:
			i++
		case c == '"':
			quoted = !quoted
		case c == separator && !quoted:
			parts, start = append(parts, text[start:i]), i+1
		}
	}
	return append(parts, text[start:])
}

var unescaper = strings.NewReplacer(`\"`, `"`, `\\`, `\`)

func unquote(text string) string {
	return unescaper.Replace(strings.TrimSuffix(strings.TrimPrefix(text, `"`), `"`))
}
