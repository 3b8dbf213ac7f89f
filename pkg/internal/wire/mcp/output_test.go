package mcp

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/weirproject/weir/pkg/api"
)

func TestWhoeverWaitsForARefusedMessageIsTold(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		judge := func(text []byte) api.MCPVerdict {
			if bytes.Contains(text, []byte("SECRET")) {
				return api.MCPVerdict{Refusal: &api.Problem{Detail: "no"}}
			} else if bytes.Contains(text, []byte("old")) {
				return api.MCPVerdict{Replacement: bytes.ReplaceAll(text, []byte("old"), []byte("new"))}
			}
			return api.MCPVerdict{}
		}
		var client, server, log bytes.Buffer
		var tools []string
		relay := &Relay{Client: &client, Server: &server}
		relay.Judge = func(_ context.Context, message []byte, _ func()) api.MCPVerdict { return judge(message) }
		relay.JudgeOutput = func(_ context.Context, output api.MCPOutput) api.MCPVerdict {
			tools = append(tools, output.Tools...)
			return judge(output.Data)
		}
		in, typed := io.Pipe()
		defer typed.Close()
		go func() { _ = relay.Run(t.Context(), in) }()
		stdout, errors := relay.Stdout(t.Context()), regexp.MustCompile(`"error":\{"code":-31403.*?\}\}`)
		for _, step := range []struct {
			from                     io.Writer
			text, toClient, toServer string
		}{
			{typed, `{"id":"a","method":"tools/call","params":{"name":"read","x":"old"}}`, "", `{"id":"a","method":"tools/call","params":{"name":"read","x":"new"}}`},
			{stdout, `{"id":"\u0061","result":"SECRET"}`, `{"id":"a",ERROR}`, ""},
			{stdout, `{"id":"SECRET","result":1}` + "\nSECRET\n" + `{"method":"log","params":"SECRET"}`, "", ""},
			{typed, `[{"id":1,"method":"a"},{"id":2,"method":"b"}]`, "", `[{"id":1,"method":"a"},{"id":2,"method":"b"}]`},
			{stdout, `[{"id":2,"result":1},{"id":1,"result":"SECRET"}]`, `[{"id":2,ERROR},{"id":1,ERROR}]`, ""},
			{stdout, `{"jsonrpc":"2.0","id":7,"method":"sample","params":"SECRET"}`, "", `{"id":7,ERROR}`},
			{stdout, `{"id":8,"method":"old"}`, `{"id":8,"method":"new"}`, ""},
			{typed, `{"id":8,"result":"SECRET"}`, "", `{"id":8,ERROR}`},
			{typed, `{"id":"SECRET","result":1}`, "", ""},
		} {
			fmt.Fprintln(step.from, step.text)
			synctest.Wait()
			for got, want := range map[*bytes.Buffer]string{&client: step.toClient, &server: step.toServer} {
				if short := strings.ReplaceAll(errors.ReplaceAllString(got.String(), "ERROR"), `"jsonrpc":"2.0",`, ""); strings.TrimSpace(short) != want {
					t.Errorf("%s: got %s, want %s", step.text, short, want)
				}
				got.Reset()
			}
		}
		if fmt.Sprint(tools) != "[read]" {
			t.Errorf("the replies were named %v", tools)
		}

		stderr := relay.Stderr(t.Context(), &log)
		for _, text := range []string{"fine\nSEC", "RET\n", "old"} {
			fmt.Fprint(stderr, text)
		}
		if err := stderr.Close(); err != nil || log.String() != "fine\nweir: withheld from the server's standard error: no\nnew" {
			t.Errorf("%v: the log got %q", err, &log)
		}
		if _, err := stdout.Write(make([]byte, api.MaxMCPOutput+1)); err == nil {
			t.Error("a line past the limit was kept")
		}
	})
}
