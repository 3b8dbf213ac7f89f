package mcp

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weirproject/weir/pkg/api"
)

func stdioCall(id int, method string) string {
	return fmt.Sprintf(`{"jsonrpc":"2.0","id":%d,"method":%q}`+"\n", id, method)
}

func TestRelayRefusesHoldsAndCancels(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var client, server bytes.Buffer
		relay := &Relay{Client: &client, Server: &server, Judge: func(ctx context.Context, message []byte, held func()) api.MCPVerdict {
			if bytes.Contains(message, []byte("held")) {
				held()
				select {
				case <-time.After(time.Minute):
				case <-ctx.Done():
				}
			}
			if bytes.Contains(message, []byte("slow")) {
				time.Sleep(10 * time.Second)
			}
			if bytes.Contains(message, []byte("refused")) {
				return api.MCPVerdict{Refusal: &api.Problem{Detail: "no"}}
			}
			return api.MCPVerdict{}
		}}
		relay.JudgeOutput = func(context.Context, api.MCPOutput) api.MCPVerdict { return api.MCPVerdict{} }
		stdout := relay.Stdout(t.Context())
		cancelled := `{"method":"notifications/cancelled","params":{"requestId":3}}` + "\n"
		in, typed := io.Pipe()
		go func() {
			fmt.Fprint(stdout, "half of ")
			fmt.Fprint(typed, stdioCall(1, "held"), stdioCall(2, "refused"), stdioCall(3, "held"), "\r\n", stdioCall(4, "slow"), cancelled)
			time.Sleep(time.Hour)
			fmt.Fprint(stdout, "a line\n")
			_ = typed.Close()
		}()
		if err := relay.Run(t.Context(), in); err != nil {
			t.Fatal(err)
		}
		if want := stdioCall(4, "slow") + cancelled + stdioCall(1, "held"); server.String() != want {
			t.Errorf("the server got %s", &server)
		}
		if refusal, rest, _ := strings.Cut(client.String(), "\n"); !strings.HasPrefix(refusal, `{"jsonrpc":"2.0","id":2,"error"`) || rest != "half of a line\n" {
			t.Errorf("the client got %s", &client)
		}
	})
}

// FuzzRelay checks that the server gets what was judged, and can read it only one way.
func FuzzRelay(f *testing.F) {
	f.Add("{\"a\":\r" + strings.TrimSpace(stdioCall(1, "tools/call")) + "\r}\n\"\u2028\"\n{} {}\n")
	f.Fuzz(func(t *testing.T, input string) {
		synctest.Test(t, func(t *testing.T) {
			var judged, server bytes.Buffer
			relay := &Relay{Client: io.Discard, Server: &server, Judge: func(_ context.Context, message []byte, _ func()) api.MCPVerdict {
				if !json.Valid(message) || bytes.ContainsAny(message, "\r\n\u2028") {
					t.Errorf("judged %q", message)
				}
				fmt.Fprintf(&judged, "%s\n", message)
				return api.MCPVerdict{}
			}}
			if err := relay.Run(t.Context(), strings.NewReader(input)); err != nil || server.String() != judged.String() {
				t.Errorf("%v: judged %q, sent %q", err, &judged, &server)
			}
		})
	})
}
