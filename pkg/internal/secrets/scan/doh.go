package scan

import (
	"encoding/binary"
	"net/url"
	"slices"
	"strings"

	"github.com/miekg/dns"

	"github.com/weirproject/weir/pkg/internal/wire/request"
)

var dnsTypes = []string{"dns-message", "dns-json", "dns+json", "dns-udpwireformat"}

// DoH reports whether a request is a DNS query: by its media types, by a dns=
// value or a buffered body that parses as one, or by the parameters of JSON DNS.
func DoH(r *request.Request) bool {
	for _, key := range []string{"Content-Type", "Accept"} {
		if slices.ContainsFunc(r.Header[key], isDNSType) {
			return true
		}
	}
	if body, whole := r.Body.Buffered(); whole && isQuery(body) {
		return true
	}
	var name, typ string
	for field := range strings.SplitSeq(r.Query, "&") {
		key, value, _ := strings.Cut(field, "=")
		switch strings.ToLower(unescaped(key)) {
		case "dns":
			if isQuery(decodeBase64(nil, []byte(strings.TrimRight(unescaped(value), "=")))) {
				return true
			}
		case "ct":
			if isDNSType(unescaped(value)) {
				return true
			}
		case "name":
			name = unescaped(value)
		case "type":
			typ = strings.ToUpper(unescaped(value))
		}
	}
	return name != "" && isJSONQuery(strings.ToLower(strings.TrimRight(unescaped(r.Path), "/")), name, typ)
}

func unescaped(s string) string {
	if plain, err := url.PathUnescape(s); err == nil {
		return plain
	}
	return s
}

func isDNSType(value string) bool {
	value = strings.ToLower(value)
	return strings.Contains(value, "dns") && slices.ContainsFunc(dnsTypes, func(t string) bool { return strings.Contains(value, t) })
}

// isJSONQuery knows JSON DNS by a domain name with a record type, or on one of
// its usual paths. The APIs that manage a zone's records take the same two
// parameters, and are told apart by their paths.
func isJSONQuery(path, name, typ string) bool {
	if _, ok := dns.IsDomainName(name); !ok || strings.ContainsAny(name, " /+@") {
		return false
	}
	dotted := strings.Contains(name, ".")
	if strings.HasSuffix(path, "/dns-query") || dotted && strings.HasSuffix(path, "/resolve") && strings.Count(path, "/") == 1 {
		return true
	}
	if strings.Contains(path, "record") || strings.Contains(path, "rrset") || !dotted {
		return false
	}
	return slices.Contains([]string{"A", "AAAA", "TXT", "CNAME", "MX", "NS", "SRV", "PTR", "SOA", "CAA", "HTTPS", "SVCB", "NULL"}, typ) &&
		!strings.HasSuffix(strings.ToUpper(name), "."+typ) ||
		strings.HasSuffix(path, "/resolve") && typ != "" && strings.Trim(typ, "0123456789") == ""
}

// isQuery reports whether b is one standard DNS query of the Internet class.
func isQuery(b []byte) bool {
	const header, shortestQuestion = 12, 5
	if len(b) < header+shortestQuestion || len(b) > dns.MaxMsgSize || b[2]&0xf8 != 0 ||
		binary.BigEndian.Uint64(b[4:])>>16 != 1<<32 {
		return false
	}
	var m dns.Msg
	return m.Unpack(b) == nil && len(m.Question) == 1 && m.Question[0].Qclass == dns.ClassINET && m.Question[0].Qtype != 0
}
