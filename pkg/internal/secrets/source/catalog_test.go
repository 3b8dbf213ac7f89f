package source

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weirproject/weir/pkg/internal/base/hclfile"
)

func refer(dir, expression string) *Ref {
	var source hclfile.Source
	return Attr(source.Parse(filepath.Join(dir, "rules.hcl"), []byte("secret = "+expression)), "secret")
}

func TestACatalogRunsOnlyWhatItsRulesName(t *testing.T) {
	dir, catalog := t.TempDir(), Catalog{}
	catalog.Add(refer(dir, `exec("echo", "hunter2")`), nil, Fixed("text"))
	listed := refer("/", `exec("echo", "hunter2")`).name
	if v, err := catalog.Read(t.Context(), listed); string(v.Secret) != "hunter2" || strings.Contains(listed, "hunter2") {
		t.Errorf("%s is %q, %v", listed, v.Secret, err)
	}
	for _, name := range []string{refer(dir, `exec("echo", "other")`).name, refer(dir, `exec("echo hunter2")`).name, `exec("echo", "hunter2")`, ""} {
		if _, err := catalog.Read(t.Context(), name); !errors.Is(err, ErrUnknown) {
			t.Errorf("%q: %v", name, err)
		}
	}
}

func TestAValueFromElsewhereIsNeitherStaleNorWaitedFor(t *testing.T) {
	defer delegate.Store(nil)
	synctest.Test(t, func(t *testing.T) {
		var calls atomic.Int32
		ReadThrough(func(context.Context, string) (Value, error) {
			calls.Add(1)
			value := os.Getenv("WEIR_TEST_ROTATED")
			time.Sleep(10 * time.Millisecond)
			return Value{[]byte(value), time.Second}, nil
		})
		t.Setenv("WEIR_TEST_ROTATED", "old")
		ref := refer("/", `file("missing")`)
		_, _ = ref.Read(t.Context())
		t.Setenv("WEIR_TEST_ROTATED", "new")
		for i := range 1000 {
			time.Sleep(10 * time.Millisecond)
			start := time.Now()
			if value, err := ref.Read(t.Context()); err != nil || time.Since(start) > 0 || i >= 100 && string(value) != "new" {
				t.Fatalf("read %d gave %q, %v after %v", i, value, err, time.Since(start))
			}
		}
		time.Sleep(time.Second)
		if n := calls.Load(); n > 14 {
			t.Errorf("%d calls in ten seconds", n)
		}
	})
}

func TestManyReadsOfAHungSourceWaitOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ref := fromText(time.Second, func(ctx context.Context) ([]byte, error) { <-ctx.Done(); return nil, ctx.Err() })
		start := time.Now()
		for range 100 {
			if _, err := ref.Read(WithPatience(t.Context(), time.Second)); err == nil {
				t.Fatal("it was read")
			}
		}
		if took := time.Since(start); took != time.Second {
			t.Errorf("they took %v", took)
		}
		time.Sleep(fetchTimeout)
	})
}
