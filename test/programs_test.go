package test

import (
	"io"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/weirproject/weir/test/internal/lab"
)

func TestTheManualsCurlCommandsWork(t *testing.T) {
	f := newFrontLab(t)
	page, err := os.ReadFile("../docs/programs.md")
	if err != nil {
		t.Fatal(err)
	}
	blocks := regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(string(page), -1)
	here := strings.NewReplacer("/run/weir/weir.sock", f.Socket(), "192.0.2.7:8443", frontAddress,
		`"ttl"`, `"driver": "`+lab.Driver+`", "image": "`+lab.Image+`", "ttl"`)
	f.Write("hello.sh", `echo "hello, $(cat)" | tee greeting.txt`)
	// As an editor on Windows saves it, and as a stream by its header.
	f.Write("request.json", "\uFEFF{\"args\": [\"echo\", \"saved\"]}\r\n")
	const more = `api sandboxes/job/run --data-binary @request.json -H 'Accept: application/x-ndjson'
		api sandboxes/job/diff || :
		api sandboxes/job -X DELETE`
	for _, way := range []string{blocks[0][1], blocks[2][1]} {
		cmd := f.Host.Command("sh", "-ec", here.Replace(way+strings.Replace(blocks[1][1], "api sandboxes/job -X DELETE", more, 1))+"cat greeting.txt; rm greeting.txt")
		cmd.Env = append(cmd.Env, "WEIR_TOKEN="+f.admin, "CURL_CA_BUNDLE="+f.CA.File)
		f.Do(cmd).Has(`"stdout":"hello, world\n","stderr":"","exit_code":0}`, `{"entries":[{"name":"hello.sh"`, `{"stderr":"two\n"}`,
			"}\nlater\n", `{"stdout":"saved\n"}`, "has no workspace", "\nhello, world\n").OK()
	}
}

func TestACallersMistakeIsNamedAndIsNo500(t *testing.T) {
	f := newFrontLab(t)
	for member, want := range map[string]string{
		`"user": "stranger"`:         "no user",
		`"dir": "/etc/passwd/x"`:     "not a directory",
		`"cpus": 1000000000000`:      "at most 65536 CPUs",
		`"processes": 1000000000000`: "4194304 processes",
		`"bandwidth": 2000000000000`: "at most 1024 GiB",
		`"ttl": 30`:                  "ttl takes a duration such as",
		`"env": {"K": "V"}`:          "env takes an array, and has a JSON object",
	} {
		reply := f.ask("POST /v1/sandboxes", `{"driver": "`+lab.Driver+`", "image": "`+lab.Image+`", `+member+`}`)
		if text, _ := io.ReadAll(reply.Body); reply.StatusCode >= http.StatusInternalServerError || !strings.Contains(string(text), want) {
			t.Errorf("%s: %s", member, text)
		}
	}
}
