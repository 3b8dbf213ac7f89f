//go:build interop

package interop

import (
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

const openAPITools = "/var/cache/weir-dev/openapi/bin"

func TestStockToolsWorkFromTheOpenAPIDescription(t *testing.T) {
	lab.Need(t, openAPITools+"/schemathesis")
	l := lab.New(t)
	page, err := os.ReadFile("../../docs/programs.md")
	if err == nil {
		err = os.CopyFS(l.Dir, os.DirFS("testdata/openapi"))
	}
	if err != nil {
		t.Fatal(err)
	}
	l.Rules(`policy "p" {}`)
	l.Origin("registry.example.com", http.NotFoundHandler())
	l.Setenv("WEIR_IMAGES", l.Path("images")) // so that no image but the lab's can be removed
	cert, key := l.CA.IssueFiles("127.0.0.1")
	l.Settings(fmt.Sprintf("driver = \"namespace\"\nmax_sandboxes = 8\napi {\n listen = \"127.0.0.1:8443\"\n cert_file = %q\n key_file = %q\n}", cert, key))
	daemon := l.Serve()
	token := l.Weir("token", "add", "stock-tools", "--role", "admin").OK()
	shell := func(script string) lab.Result {
		t.Helper()
		cmd := l.Host.Command("sh", "-ec", "PATH="+openAPITools+":$PATH\n"+script)
		cmd.Env = append(cmd.Env, "WEIR_TOKEN="+token, "WEIR_API_CA="+l.CA.File, "PYTHONPATH="+l.Dir)
		return l.Do(cmd)
	}

	blocks := regexp.MustCompile("(?s)```(?:sh|python)\n(.*?)```").FindAllStringSubmatch(strings.ReplaceAll(string(page), api.DefaultSocket, l.Socket()), -1)
	generated := shell(blocks[0][1] + blocks[len(blocks)-2][1])
	generated.OK()
	if strings.Count(generated.Stderr, "WARNING") != strings.Count(generated.Stderr, "Unsupported content_type") {
		t.Errorf("the generator left out more than the media types that it does not know: %v", generated)
	}
	l.Write("example.py", blocks[len(blocks)-1][1])
	shell("python example.py").Has("Linux").OK()
	shell("python generated.py").Has("all passed").OK()

	fuzzed := daemon.Create("--name", "fuzzed")
	fuzzed.Exec("echo a command that has ended").OK()
	t.Log(shell(`schemathesis run weir.json --url https://127.0.0.1:8443 --tls-verify "$WEIR_API_CA" -H "Authorization: Bearer $WEIR_TOKEN"`).OK())
	shell(`curl -fsS --cacert "$WEIR_API_CA" -H "Authorization: Bearer $WEIR_TOKEN" https://127.0.0.1:8443/v1/sandboxes/fuzzed`).Has(`"running"`).OK()
	for _, action := range []string{"files", "logs"} {
		if len(l.Flows(api.Event{Sandbox: fuzzed.ID, Action: action})) == 0 {
			t.Errorf("control: no made-up request for %s reached the guest", action)
		}
	}
}
