package test

import (
	"regexp"
	"testing"

	"github.com/weirproject/weir/test/internal/lab"
)

func TestDemo(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.Setenv("WEIR_STATE", l.Path("state"))
	args := []string{"demo", "--driver", lab.Driver, "--image", lab.Image}
	want := []string{"with the " + lab.Driver + " driver", "(valid)", "403 no_rule", "never looked up"}
	if lab.Driver == "namespace" {
		// With no Firecracker to be found, it must fall back by itself.
		l.Setenv("PATH", l.Path("empty"))
		args, want = args[:1], append(want, "falls back")
	}
	out := l.Weir(args...).Has(want...).OK()

	keys := regexp.MustCompile(`the guest sent +(sk_live_\w+)\n +the origin got +(sk_live_\w+)`).FindStringSubmatch(out)
	if keys == nil || keys[1] == keys[2] {
		t.Errorf("no swap is shown:\n%s", out)
	}
	if queries := l.DNS.Queries(); len(queries) > 0 {
		t.Errorf("the demo used the host's network: %v", queries)
	}
	nothingLeft(l, regexp.MustCompile(`sb-\w+`).FindString(out))
}
