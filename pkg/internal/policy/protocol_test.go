package policy

import (
	"slices"
	"strings"
	"testing"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/protocol"
)

func TestARowInTheTableIsAllThatRulesNeed(t *testing.T) {
	const text = `policy "p" {
	  allow "cache" {
	    protocol = "memcached"
	    hosts    = ["cache.example.com"]
	  }
	}`
	if _, err := Parse("rules.hcl", []byte(text)); err == nil {
		t.Fatal("a protocol that is not in the table was accepted")
	}
	defer func(all []*protocol.Protocol) { protocol.All = all }(protocol.All)
	protocol.All = append(slices.Clip(protocol.All), &protocol.Protocol{Name: "memcached", Ports: []uint16{6379}, Kind: "memcached"})
	rules, err := Parse("rules.hcl", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	p, _ := rules.Policy("p")
	if route := p.Route(&Sandbox{}, "cache.example.com", 6379); route.Protocol != "memcached" {
		t.Errorf("its port is routed to %q", route.Protocol)
	}
	s, q, ok := Logged(&api.Event{Kind: "memcached", DstHost: "cache.example.com", DstPort: 6379})
	if !ok || p.Decide(s, q).Refusal != nil {
		t.Errorf("its record cannot be replayed: %+v", q)
	}
	if q, err := (Sample{Request: "memcached://cache.example.com"}).Query(); err != nil || p.Decide(s, q).Refusal != nil {
		t.Errorf("its URL gives %+v, %v", q, err)
	}
	wrong := strings.Replace(text, "hosts ", "paths = [\"/\"]\nhosts ", 1)
	if _, err := Parse("rules.hcl", []byte(wrong)); err == nil || !strings.Contains(err.Error(), "needs protocol") {
		t.Errorf("with an attribute of HTTP's: %v", err)
	}
}
