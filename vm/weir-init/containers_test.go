package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestAContainerGetsTheCAOnceAndKeepsTheRest(t *testing.T) {
	path := filepath.Join(t.TempDir(), "config.json")
	err := os.WriteFile(path, []byte(`{"limit": 18446744073709551615, "mounts": [{"destination": "/dev"}],
		"process": {"env": ["A=b", "CURL_CA_BUNDLE=/cacert.pem", "APT_CONFIG=/own", "JAVA_TOOL_OPTIONS=-Xmx1g"]}}`), 0o600)
	for range 2 {
		if err == nil {
			err = editJSON(path, trustContainer)
		}
	}
	if err != nil {
		t.Fatal(err)
	}
	got, _ := os.ReadFile(path)
	for _, want := range []string{
		"18446744073709551615", `[{"destination":"/dev"},{"destination":"/dev/weir"`, containerTrust, `"A=b"`, "APT_CONFIG=", "APT_CONFIG=/own",
		`"CURL_CA_BUNDLE=/dev/weir/ca-certificates.crt"`, `"JAVA_TOOL_OPTIONS=-Xmx1g -Djavax.net.ssl.trustStore=/dev/weir/cacerts"`,
	} {
		if strings.Count(string(got), want) != 1 {
			t.Errorf("%s is not once in %s", want, got)
		}
	}
}
