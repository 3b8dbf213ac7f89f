package proxy

import (
	"io"
	"net/http"
	"os/exec"
	"path"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

// The proxy's behaviour is tested through the built binary, in the test folder.

func TestWhatServesGuestsKnowsNothingOfTheHost(t *testing.T) {
	out, err := exec.Command("go", "list", "-deps", ".", "../resolver", "../postgres", "../gitssh").Output()
	if err != nil {
		t.Fatal(err)
	}
	for dependency := range strings.FieldsSeq(string(out)) {
		if strings.Contains(dependency, "weirproject") && slices.Contains([]string{"sandbox", "datapath", "node", "command", "control"}, path.Base(dependency)) {
			t.Errorf("it imports %s", dependency)
		}
	}
}

func metered(kind string, body io.Reader) (docs []string) {
	resp := &http.Response{Header: http.Header{"Content-Type": {kind}}, Body: io.NopCloser(body)}
	_, _ = io.Copy(io.Discard, newMeter(resp, func(doc []byte) { docs = append(docs, strings.TrimSpace(string(doc))) }))
	return docs
}

func TestMeterFindsEachDocument(t *testing.T) {
	for kind, want := range map[string][]string{
		"text/event-stream":    {"1\n2", "3"},
		"application/x-ndjson": {"data:1", "data:2", ": note", "data: 3"},
		"application/json":     {"data:1\r\ndata:2\n\n: note\ndata: 3"},
	} {
		if got := metered(kind, strings.NewReader("data:1\r\ndata:2\n\n: note\ndata: 3")); !slices.Equal(got, want) {
			t.Errorf("%s: %q", kind, got)
		}
	}
}

func FuzzMeter(f *testing.F) {
	f.Add("data:1\r\ndata:2\n\n: note\ndata: 3")
	f.Fuzz(func(t *testing.T, body string) {
		whole, bytewise := metered("text/event-stream", strings.NewReader(body)), metered("text/event-stream", iotest.OneByteReader(strings.NewReader(body)))
		if !slices.Equal(whole, bytewise) {
			t.Fatalf("%q at once, and %q byte by byte", whole, bytewise)
		}
	})
}
