package main

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"os"
	"os/exec"
	"testing"
)

func TestSQLiteReadsTheNSSDatabase(t *testing.T) {
	public, key, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: "Weir"}}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, key)
	if err != nil {
		t.Fatal(err)
	}
	cert, _ := x509.ParseCertificate(der)
	database, err := nssDatabase(der)
	if err != nil {
		t.Fatal(err)
	}
	path := t.TempDir() + "/cert9.db"
	if err := os.WriteFile(path, database, 0o600); err != nil {
		t.Fatal(err)
	}
	out, err := exec.Command("python3", "-c", `
import sqlite3, sys
db = sqlite3.connect(sys.argv[1])
for query in "pragma integrity_check", "select hex(a11), hex(a101), hex(ace536358) from nssPublic":
    for row in db.execute(query):
        print(*row, sep=",")`, path).CombinedOutput()
	if want := fmt.Sprintf("ok\n%X,%X,\n,,CE534352\n", der, cert.RawSubject); string(out) != want {
		t.Errorf("%v: got %s, want %s", err, out, want)
	}
}
