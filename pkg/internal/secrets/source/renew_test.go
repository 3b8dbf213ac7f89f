package source

import (
	"io"
	"net"
	"net/http"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"
)

func TestAVaultTokenIsRenewedAtHalfOfItsLife(t *testing.T) {
	var renewals atomic.Int32
	socket := filepath.Join(t.TempDir(), "agent")
	listener, err := net.Listen("unix", socket)
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	go func() {
		_ = http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodPost && r.URL.Path == "/v1/auth/token/renew-self" {
				renewals.Add(1)
			}
			_, _ = io.WriteString(w, `{"data":{"key":"hunter1"},"auth":{"lease_duration":7200}}`)
		}))
	}()
	t.Setenv("VAULT_ADDR", "unix://"+socket)
	t.Setenv("VAULT_TOKEN", "periodic")
	for _, want := range []int32{1, 1, 2} {
		if want == 2 {
			renewal.due = renewal.due.Add(-time.Hour)
		}
		if check(t, "/", map[string]string{`vault("one/app", "key")`: "hunter1"}); renewals.Load() != want {
			t.Fatalf("%d renewals, want %d", renewals.Load(), want)
		}
	}
}
