package flowlog

import (
	"crypto/ed25519"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weirproject/weir/pkg/api"
)

func TestCheckpointsShowALogThatWasRewritten(t *testing.T) {
	public, private, _ := ed25519.GenerateKey(nil)
	_, forger, _ := ed25519.GenerateKey(nil)
	path := filepath.Join(t.TempDir(), "log")
	l, signedUpTo := must(Open(path, Options{Node: "n"})), ""
	for range 3 {
		for range 4 {
			l.Record(&sample)
		}
		signedUpTo = must(l.Checkpoint(private, signedUpTo))
	}
	must(0, l.Close())
	if proof, err := Verify([]string{path}, "", public); err != nil || proof.Signed != 14 {
		t.Fatalf("%+v, %v", proof, err)
	}

	for want, forge := range map[string]func(l *Log, ev *api.Event){
		"is not the one that the node signed": func(l *Log, ev *api.Event) { l.Record(ev) },
		"has no checkpoint": func(l *Log, ev *api.Event) {
			if ev.Action != ActionCheckpoint {
				l.Record(ev)
			}
		},
		"not signed with this key": func(l *Log, ev *api.Event) {
			if ev.Action != ActionCheckpoint {
				l.Record(ev)
			} else {
				must(l.Checkpoint(forger, ""))
			}
		},
	} {
		forged := filepath.Join(t.TempDir(), "log")
		l := must(Open(forged, Options{Node: "n"}))
		for line := range strings.Lines(string(must(os.ReadFile(path)))) {
			var ev api.Event
			if must(0, json.Unmarshal([]byte(line), &ev)); ev.Seq == 2 {
				ev.DstHost = "harmless.example.com"
			}
			forge(l, &ev)
		}
		must(0, l.Close())
		must(Verify([]string{forged}, "", nil)) // the chain alone shows nothing
		if _, err := Verify([]string{forged}, "", public); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
