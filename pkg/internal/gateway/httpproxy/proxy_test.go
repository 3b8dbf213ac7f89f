package httpproxy

import (
	"os/exec"
	"path"
	"slices"
	"strings"
	"testing"
)

// The proxy's behaviour is tested through the built binary, in the test folder.

func TestWhatServesGuestsKnowsNothingOfTheHost(t *testing.T) {
	out, err := exec.Command("go", "list", "-deps", ".", "../dnsproxy", "../pgproxy", "../sshproxy").Output()
	if err != nil {
		t.Fatal(err)
	}
	for dependency := range strings.FieldsSeq(string(out)) {
		if strings.Contains(dependency, "weirproject") && slices.Contains([]string{"driver", "bridge", "node", "command", "apiserver"}, path.Base(dependency)) {
			t.Errorf("it imports %s", dependency)
		}
	}
}
