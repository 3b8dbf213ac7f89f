package scan

import (
	"encoding/base64"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/weirproject/weir/pkg/internal/wire/request"
)

func TestDoH(t *testing.T) {
	query := new(dns.Msg).SetQuestion("data.example.com.", dns.TypeTXT)
	wire, _ := query.SetEdns0(1232, false).Pack()
	answer, _ := new(dns.Msg).SetReply(query).Pack()
	for _, c := range []struct {
		target, header, body string
		want                 bool
	}{
		{"/x", "Content-Type: Application/DNS-Message", "", true},
		{"/x", "Content-Type: application/oblivious-dns-message", "opaque", true},
		{"/x", "Accept: text/html, application/dns-json", "", true},
		{"/x", "Content-Type: image/png", string(wire), true},
		{"/x?a=1&%64ns=" + base64.RawURLEncoding.EncodeToString(wire), "", "", true},
		{"/x?dns=" + inForm(b64(string(wire))), "", "", true},
		{"/x?ct=application%2Fdns-json", "", "", true},
		{"/resolve?name=example.com", "", "", true},
		{"/any?name=example.com&type=txt", "", "", true},
		{"/x", "Content-Type: application/json", `{"dns":"on"}`, false},
		{"/x", "", string(answer), false},
		{"/x", "", strings.Repeat("\x00", 64), false},
		{"/x?dns=8.8.8.8", "", "", false},
		{"/zones/1/dns_records?name=example.com&type=A", "", "", false},
		{"/files?name=notes.txt&type=txt", "", "", false},
		{"/search?name=socket.io&type=package", "", "", false},
	} {
		r := &request.Request{Header: header(c.header), Body: request.Bytes([]byte(c.body))}
		if r.Path, r.Query, _ = strings.Cut(c.target, "?"); DoH(r) != c.want {
			t.Errorf("%s, %s: want %v", c.target, c.header, c.want)
		}
	}
}
