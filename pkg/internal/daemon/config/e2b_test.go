package config_test

import (
	"strings"
	"testing"

	"github.com/weirproject/weir/pkg/internal/daemon/config"
)

func TestTheE2BBlock(t *testing.T) {
	const local = "listen = \"127.0.0.1:8300\"\n"
	for block, want := range map[string]string{
		local:                     "",
		`listen = "[::1]:8300"`:   "",
		`listen = ":8300"`:        "only for a loopback address",
		`listen = "0.0.0.0:8300"`: "only for a loopback address",
		`listen = "localhost:80"`: "only for a loopback address",
		`listen = "8300"`:         "an address and a port",
		"listen = \":443\"\ncert_file = \"a\"\nkey_file = \"b\"":       "",
		"listen = \":443\"\ncert_file = \"a\"":                         "key_file",
		local + "template \"a\" {}\ntemplate \"a\" {}":                 "a name of its own",
		local + "template \"a\" { imag = \"b\" }":                      "image",
		local + "template \"a\" { dir = \"b\" }":                       "absolute",
		local + "template \"a\" {\nimage = \"b\"\nsnapshot = \"c\"\n}": "has its own image",
	} {
		_, err := config.Parse("weir.hcl", []byte("e2b {\n"+block+"\n}\n"))
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v, want %q", block, err, want)
		}
	}
}
