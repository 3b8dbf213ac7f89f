package broker

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/secrets/scan"
)

func TestBlanksAreNoPartOfAHeldSecret(t *testing.T) {
	for _, blank := range []string{" ", "\t", "\r", "\r\n \n", "\ufeff", "\u00a0", "\xa0", "\u200b", "\u3000", "\x00"} {
		same(t, fmt.Sprintf("%q", blank), trimBlanks(blank+"pass wörd"+blank), "pass wörd")
	}
	same(t, "a short one", trimBlanks("short "), "short ")
}

func TestWatchingCannotPushOutAUsedValue(t *testing.T) {
	b := NewBroker(nil)
	b.hold(valueID{"pay", "secret", false}, payKey)
	for i := range keptValues + 1 {
		b.hold(valueID{"pay", "secret", true}, fmt.Sprint("watched-", i))
	}
	same(t, "the used one, the first and the second", fmt.Sprint(b.holdsSecret(payKey), b.holdsSecret("watched-0"), b.holdsSecret("watched-1")), "true false true")
}

func TestMintedTokensAreBoundedInBytes(t *testing.T) {
	g := twoTools(t, mintBlock)
	token := func(i, size int) string { return fmt.Sprint(i) + strings.Repeat("z", size-1) }
	mint := func(token string) error {
		_, err := g.mintCall("/sessions").answer(200, `{"token":"`+token+`"}`)
		return err
	}
	wantRefusal(t, mint(token(0, maxMintedSize+1)), api.ReasonUpstream, "larger than 32 KiB")
	for i := range maxMintedBytes/maxMintedSize + 1 {
		same(t, "the error", mint(token(i, maxMintedSize)), nil)
	}
	same(t, "the first is held", g.broker.holdsSecret(token(0, maxMintedSize)), false)
	same(t, "the second is held", g.broker.holdsSecret(token(1, maxMintedSize)), true)
}

func TestEditJSONFollowsPathsUpToTheFirstError(t *testing.T) {
	for doc, want := range map[string]string{
		`{"a":[1,"x",{"b.\u0063":"y"},["z"]],"d":"[,"}`: "[a 1]x[a 2 b.c]y[a 3 0]z[d][,",
		`{"a":"x"} {"b":"y"} ] "z"`:                     "[a]x[b]y", `{"a":"x","b":"\q","c":"y"}`: "[a]x", `{"a":"x","b":"\u1"}`: "[a]x", `["x","y`: "[0]x",
	} {
		got := ""
		editJSON([]byte(doc), func(path []string, value string) string {
			got += fmt.Sprint(path) + value
			return value
		})
		same(t, doc, got, want)
	}
}

// FuzzEditJSON holds that a guest's broken document is safe to walk.
func FuzzEditJSON(f *testing.F) {
	for _, seed := range []string{`{"a":["b",{"c":"\u0064"}]} "e":`, `1 ,"a"`, `"\`, `{"a"`, `{}]"a"`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, doc []byte) {
		if _, changed := editJSON(doc, func(_ []string, value string) string { return value }); changed {
			t.Errorf("%q changed", doc)
		}
	})
}

// BenchmarkMint has one sandbox mint a token, and then fetches the scanner that
// knows it, beside other sandboxes that hold ten tokens each.
func BenchmarkMint(b *testing.B) {
	heap := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc)
	}
	c, detectors := &common{typ: "token", name: "pay"}, scan.Builtin()
	for _, sandboxes := range []int{10, 100, 1000} {
		b.Run(fmt.Sprint(sandboxes, " sandboxes"), func(b *testing.B) {
			before, broker := heap(), NewBroker(nil)
			mint := func(id string) { must(broker.lineage(id).mint(c, "ghs_"+random(36, base62))) }
			for i := range 10 * sandboxes {
				mint(fmt.Sprint(i / 10))
			}
			perToken := (heap() - before) / float64(10*sandboxes)
			for range maxMinted {
				mint("busy")
			}
			for b.Loop() {
				mint("busy")
				broker.Secrets().Scanner(detectors, nil)
			}
			b.ReportMetric(perToken, "B/token")
		})
	}
}
