package source

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weirproject/weir/pkg/internal/base/hclfile"
	"github.com/weirproject/weir/pkg/internal/dev/isolate"
)

func TestMain(m *testing.M) { isolate.Main(m) }

// read evaluates a reference in a rule file in dir, and returns its value or its error's text.
func read(t *testing.T, dir, expression string) string {
	var source hclfile.Source
	ref := Attr(source.Parse(filepath.Join(dir, "rules.hcl"), []byte("secret = "+expression)), "secret")
	if err := source.Err(); err != nil {
		return "error: " + err.Error()
	}
	value, err := ref.Read(t.Context())
	if err != nil {
		return "error: " + err.Error()
	}
	return string(value)
}

func check(t *testing.T, dir string, cases map[string]string) {
	t.Helper()
	for expression, want := range cases {
		got := read(t, dir, expression)
		cause, fails := strings.CutPrefix(want, "error: ")
		if !fails && got != want || fails && (!strings.HasPrefix(got, "error: ") || !strings.Contains(got, cause) || strings.Contains(got, "hunter2")) {
			t.Errorf("%s is %.200q, want %q", expression, got, want)
		}
	}
}

func TestLocalSources(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{"key": "\xef\xbb\xbfhunter2\r\n", "empty": "\n", "large": strings.Repeat("x", MaxSize+1)} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if err := syscall.Mkfifo(filepath.Join(dir, "pipe"), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("WEIR_TEST_KEY", "hunter2")
	t.Setenv("CREDENTIALS_DIRECTORY", dir)
	check(t, dir, map[string]string{
		`env("WEIR_TEST_KEY")`:   "hunter2",
		`file("key")`:            "hunter2",
		`systemd("key")`:         "hunter2",
		`exec("echo", "a $b ;")`: "a $b ;",
		`exec("ls", "key")`:      "key",

		`env("WEIR_TEST_UNSET")`:   `error: env("WEIR_TEST_UNSET"): the variable is not set`,
		`env("")`:                  "error: must not be empty",
		`file("absent")`:           "error: no such file",
		`file("empty")`:            "error: it is empty",
		`file("large")`:            "error: larger than 64 KiB",
		`file("pipe")`:             "error: not a regular file",
		`systemd("../key")`:        "error: no slash",
		`exec("./absent")`:         "error: no such file",
		`exec("yes")`:              "error: larger than 64 KiB",
		`"hunter2"`:                "error: must say where the secret is",
		`"Bearer ${env("HOME")}!"`: "error: string required",

		`exec("sh", "-c", "echo hunter2; echo hunter2 >&2; exit 3")`: `error: exec("sh"): exit status 3`,
	})
}

func TestVault(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch path := strings.TrimPrefix(r.URL.Path, "/v1/"); {
		case r.Header.Get("X-Vault-Token") != "root":
			http.Error(w, "hunter2", http.StatusForbidden)
		case strings.HasPrefix(path, "sys/internal/ui/mounts/two/"):
			_, _ = io.WriteString(w, `{"data":{"path":"two/","options":{"version":"2"}}}`)
		case path == "two/data/app":
			_, _ = io.WriteString(w, `{"data":{"data":{"key":"hunter2","pin":12345678901234567890},"metadata":{}}}`)
		case path == "one/app":
			_, _ = io.WriteString(w, `{"data":{"key":"hunter1"}}`)
		case path == "moved":
			http.Redirect(w, r, "/v1/one/app", http.StatusTemporaryRedirect)
		case path == "page":
			_, _ = io.WriteString(w, "<p>hunter2")
		default:
			http.NotFound(w, r)
		}
	}))
	defer server.Close()
	t.Setenv("VAULT_ADDR", "")
	t.Setenv("BAO_ADDR", server.URL)
	t.Setenv("VAULT_TOKEN", "root")
	check(t, "/", map[string]string{
		`vault("two/app", "key")`:      "hunter2",
		`vault("two/data/app", "key")`: "hunter2",
		`vault("two/app", "pin")`:      "12345678901234567890",
		`vault("/one/app", "key")`:     "hunter1",
		`vault("two/app", "other")`:    "error: no such field",
		`vault("two/absent", "key")`:   "error: 404",
		`vault("moved", "key")`:        "error: 307",
		`vault("page", "key")`:         "error: not Vault's JSON",
	})
	t.Setenv("VAULT_TOKEN", "wrong")
	check(t, "/", map[string]string{`vault("two/app", "key")`: "error: 403"})
	t.Setenv("BAO_ADDR", "")
	check(t, "/", map[string]string{`vault("two/app", "key")`: "error: set VAULT_ADDR"})
}

func TestAValueIsSharedAndNeverServedStale(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var fetches int
		var down error
		ref := fromText(time.Minute, func(context.Context) ([]byte, error) {
			fetches++
			time.Sleep(time.Second)
			return []byte("value"), down
		})
		impatient, cancel := context.WithCancel(t.Context())
		cancel()
		if _, err := ref.Read(impatient); !errors.Is(err, context.Canceled) {
			t.Error(err)
		}
		var all sync.WaitGroup
		for range 10 {
			all.Go(func() {
				if value, err := ref.Read(t.Context()); string(value) != "value" {
					t.Error(err)
				}
			})
		}
		if all.Wait(); fetches != 1 {
			t.Errorf("%d fetches", fetches)
		}
		down = errors.New("down")
		time.Sleep(time.Minute)
		if value, err := ref.Read(t.Context()); len(value) > 0 || !errors.Is(err, down) {
			t.Errorf("%q, %v", value, err)
		}
		down = nil
		time.Sleep(failureTTL)
		if _, err := ref.Read(t.Context()); err != nil {
			t.Error(err)
		}
	})
}
