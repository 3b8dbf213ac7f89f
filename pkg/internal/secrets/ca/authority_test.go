package ca

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func verify(ca *CA, leaf *tls.Certificate, name string, at time.Time) error {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca.PEM())
	_, err := leaf.Leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: name, CurrentTime: at})
	return err
}

func TestLeafCoversOneName(t *testing.T) {
	ca := must(New())
	for _, name := range []string{"api.example.com", "192.0.2.7", "under_score.example", strings.Repeat("a", 63) + ".example.com"} {
		leaf := must(ca.Leaf(name))
		if err := verify(ca, leaf, name, time.Now()); err != nil {
			t.Errorf("%s: %v", name, err)
		}
		if verify(ca, leaf, "other.example.com", time.Now()) == nil {
			t.Errorf("the leaf for %s covers another name", name)
		}
		if len(leaf.Leaf.AuthorityKeyId) == 0 {
			t.Errorf("%s: strict verifiers want an authority key id", name)
		}
		if must(ca.Leaf(name)) != leaf {
			t.Errorf("%s was not cached", name)
		}
	}
}

func TestLeafIsReplacedAfterTheClockJumps(t *testing.T) {
	for _, jump := range []time.Duration{90 * 24 * time.Hour, -90 * 24 * time.Hour} {
		ca := must(New())
		before := must(ca.Leaf("example.com"))
		then := time.Now().Add(jump)
		ca.now = func() time.Time { return then }
		ca.leaves.now = ca.now
		if verify(ca, before, "example.com", then) == nil {
			t.Fatalf("control: the cached leaf is still valid after %v", jump)
		}
		if err := verify(ca, must(ca.Leaf("example.com")), "example.com", then); err != nil {
			t.Errorf("after %v: %v", jump, err)
		}
	}
}

func TestLeavesAreSignedOnceForEachAuthority(t *testing.T) {
	leaves, signed := NewLeaves(), 0
	for _, ca := range []*CA{must(New()), must(New())} {
		for range 3 {
			leaf := must(leaves.Leaf(ca.ID(), "example.com", func(name string, key []byte) ([][]byte, error) {
				signed++
				return ca.Sign(name, key)
			}))
			if err := verify(ca, leaf, "example.com", time.Now()); err != nil || !leaves.key.PublicKey.Equal(leaf.Leaf.PublicKey) || leaf.Leaf.IsCA {
				t.Errorf("the leaf is not a server's, for the key that was sent: %v", err)
			}
		}
	}
	if signed != 2 {
		t.Errorf("%d leaves were signed", signed)
	}
}

func TestSignRefusesBadInput(t *testing.T) {
	ca, key := must(New()), NewLeaves().public
	for name, key := range map[string][]byte{"example.com": key[1:], strings.Repeat("a", maxName+1): key} {
		if _, err := ca.Sign(name, key); err == nil {
			t.Errorf("signed %.20s with a key of %d bytes", name, len(key))
		}
	}
}

func TestOpenKeepsTheAuthority(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new")
	first := must(Open(dir))
	if !bytes.Equal(first.PEM(), must(Open(dir)).PEM()) {
		t.Error("a second Open made another authority")
	}
	path := filepath.Join(dir, currentFile)
	if mode := must(os.Stat(path)).Mode().Perm(); mode != 0o600 {
		t.Errorf("the key's mode is %v", mode)
	}

	newer := bytes.Replace(must(os.ReadFile(path)), []byte("version 1"), []byte("version 2"), 1)
	if err := os.WriteFile(path, newer, 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := Open(dir); err == nil || !strings.Contains(err.Error(), "newer Weir") {
		t.Errorf("a later version gave %v", err)
	}
}
