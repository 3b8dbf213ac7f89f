package console

import (
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/weirproject/weir/pkg/internal/base/protocol"
)

func TestTheConsoleShowsEveryProtocolsRecords(t *testing.T) {
	script, err := os.ReadFile("web/flow.js")
	if err != nil {
		t.Fatal(err)
	}
	list := string(regexp.MustCompile(`const TRAFFIC = .*`).Find(script))
	for _, p := range protocol.All {
		if !strings.Contains(list, strconv.Quote(string(p.Kind))) {
			t.Errorf("add %q to TRAFFIC in web/flow.js", p.Kind)
		}
	}
}
