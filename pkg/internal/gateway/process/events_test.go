package process

import "testing"

func TestRedactArgument(t *testing.T) {
	for arg, want := range map[string]string{
		"curl 'https://a.example/p?token=abc&b=c' -v": "curl 'https://a.example/p?…' -v",
		"postgres://agent:hunter2@db/crm":             "postgres://agent:…@db/crm",
		"echo ghp_0123456789abc…":                     "echo …",
		"what? https://a.example:8443/a@b":            "what? https://a.example:8443/a@b",
	} {
		if got := redactArgument(arg); got != want {
			t.Errorf("%s became %s", arg, got)
		}
	}
}
