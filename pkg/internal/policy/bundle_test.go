package policy

import (
	"bytes"
	"encoding/json"
	"encoding/pem"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
)

func TestABundleCompilesWithoutItsFiles(t *testing.T) {
	server := httptest.NewUnstartedServer(nil)
	server.StartTLS()
	server.Close()
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	dir := t.TempDir()
	t.Chdir(dir)
	for name, text := range map[string]string{
		"ca.pem": string(ca),
		"a.hcl":  "upstream \"corp\" {\n hosts = [\"corp.example\"]\n ca_file = \"ca.pem\"\n}\n",
		"b.hcl":  "policy \"p\" {\n allow \"corp\" { hosts = [\"corp.example\"] }\n}\n",
	} {
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	loaded, err := Load(".")
	if err != nil {
		t.Fatal(err)
	}
	sent, _ := json.Marshal(loaded.Bundle)
	t.Chdir("/")
	var bundle Bundle
	if err := json.Unmarshal(sent, &bundle); err != nil || os.RemoveAll(dir) != nil {
		t.Fatal(err)
	}
	rules, err := bundle.Compile(FromFile)
	if err != nil {
		t.Fatal(err)
	}
	p, _ := rules.Policy("p")
	if rules.Hash != loaded.Hash || p.Rules()[0].At != "b.hcl:2" || !bytes.Equal(rules.Upstream("corp.example").CA, ca) {
		t.Errorf("the hash is %s, not %s; the rule is at %s", rules.Hash, loaded.Hash, p.Rules()[0].At)
	}
	bundle.Included = nil
	if _, err := bundle.Compile(FromFile); err == nil || !strings.Contains(err.Error(), "ca.pem") {
		t.Errorf("without the CA: %v", err)
	}
}
