package names

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"strings"
	"testing"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
)

const budget = 1000

func TestStandInsAreUniqueAndBounded(t *testing.T) {
	b := New()
	db := b.StandIn("db.example")
	for i := range 40000 {
		host := fmt.Sprintf("%d.example", i)
		addr := b.Refused(host)
		if got, _ := b.Name(addr); got != host || !IsStandIn(addr) {
			t.Fatalf("%s means %q, want %q", addr, got, host)
		}
	}
	if got, _ := b.Name(db); got != "db.example" || b.StandIn("db.example") != db || len(b.refused.addrs) != MaxRefused {
		t.Errorf("after a flood, %s means %q, and %d names are kept", db, got, len(b.refused.addrs))
	}
}

func TestARealAddressIsOnlyAHint(t *testing.T) {
	b, addr := New(), netip.MustParseAddr("203.0.113.34")
	b.Answered("a.example", []netip.Addr{addr})
	if _, ok := b.Name(addr); ok || b.Hint(addr) != "a.example" {
		t.Errorf("Name: %v, Hint: %q", ok, b.Hint(addr))
	}
}

func TestSaving(t *testing.T) {
	b := New()
	var last netip.Addr
	for i := range MaxStandIns + 10 {
		last = b.StandIn(fmt.Sprintf("%d.example", i))
	}
	b.Refused("stolen.example")
	if err := b.Spend("*.example", "paid", 5); err != nil {
		t.Fatal(err)
	}
	data, err := json.Marshal(b)
	if err != nil || strings.Contains(string(data), "stolen") || strings.Contains(string(data), "paid") {
		t.Fatalf("saved %.200s, %v", data, err)
	}
	var again Book
	if err := json.Unmarshal(data, &again); err != nil {
		t.Fatal(err)
	}
	if again.Hint(last) != b.Hint(last) || again.StandIn("next.example") != b.StandIn("next.example") {
		t.Error("stand-ins changed")
	}
	if again.Spend("*.example", "paid", 5) != nil || again.Spend("*.example", "x", 5) == nil {
		t.Error("the budget changed")
	}
	if json.Unmarshal([]byte(`{"version":2}`), &again) == nil {
		t.Error("a newer format was accepted")
	}
}

func TestTunnelsRunDry(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for name, next := range map[string]func() string{
		"long labels": func() string {
			return fmt.Sprintf("%016x%016x.%016x", random.Uint64(), random.Uint64(), random.Uint64())
		},
		"short labels": func() string { return fmt.Sprintf("%04x", random.Uint32()>>16) },
		"a shuffle":    func() string { return strings.Join(strings.Split(fmt.Sprintf("%016x", random.Uint64()), ""), ".") },
	} {
		b, out := New(), map[string]bool{}
		for range 5000 {
			labels := next()
			if err := b.Spend("**.example", labels, budget); err == nil {
				out[labels] = true
			} else if refusal.As(err).Reason != api.ReasonDNSTunnel {
				t.Fatal(err)
			}
		}
		size := 0
		for labels := range out {
			size += len(strings.ReplaceAll(labels, ".", ""))
		}
		if size == 0 || size >= 1024 {
			t.Errorf("%s: %d bytes got out", name, size)
		}
		if b.Spend("**.other.example", next(), budget) != nil {
			t.Errorf("%s: another wildcard was charged", name)
		}
	}
}

func TestOrdinaryNamesPass(t *testing.T) {
	b := New()
	for range 3 {
		for _, region := range []string{"us-east-1", "eu-west-1", "ap-southeast-2"} {
			for _, service := range []string{
				"sts", "ec2", "lambda", "logs", "api.ecr", "123456789012.dkr.ecr", "dynamodb", "sqs", "s3",
				"acme-prod-reports.s3", "acme-build-artifacts.s3", "acme-terraform-state.s3", "prod-starport-layer-bucket.s3",
				"acme-ml-datasets.s3", "acme-static-assets.s3", "acme-logs-archive.s3", "a1b2c3d4e5.execute-api",
			} {
				if err := b.Spend("**.amazonaws.com", service+"."+region, budget); err != nil {
					t.Fatal(service, region, err)
				}
			}
		}
	}
}

func TestAHintInUseOutlastsAFloodOfOthers(t *testing.T) {
	b, used, unused := New(), netip.MustParseAddr("203.0.113.1"), netip.MustParseAddr("203.0.113.2")
	b.Answered("used.example", []netip.Addr{used, unused})
	for i, addr := 0, netip.MustParseAddr("10.0.0.0"); i < 2*MaxHints; i, addr = i+1, addr.Next() {
		b.Answered("other.example", []netip.Addr{addr})
		if b.Hint(used) != "used.example" {
			t.Fatalf("it was forgotten after %d others", i)
		}
	}
	if host := b.Hint(unused); host != "" {
		t.Errorf("an unused one is still %q", host)
	}
}
