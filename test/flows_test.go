package test

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/test/internal/lab"
)

func TestFlowLogSurvivesAKillAndShowsTampering(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.Rules(`policy "p" {}`)
	l.Settings("sink \"file\" \"siem\" {\n path = \"out.cef\"\n format = \"cef\"\n}")
	d := l.Serve()
	first := d.Create()
	l.WaitFlow(api.Event{Action: "create"})
	d.Kill()
	d.Start()

	follower := l.Start(l.Command("flows", "--follow", "--kind", "control"))
	follower.WaitOutput(first.ID)
	second := d.Create()
	follower.WaitOutput(second.ID)
	l.Eventually("the sink", func() bool {
		text, _ := os.ReadFile(l.Path("out.cef"))
		return strings.Contains(string(text), "cs1="+first.ID) && strings.Contains(string(text), "cs1="+second.ID)
	})

	var events []api.Event
	if err := json.Unmarshal([]byte(l.Weir("flows", "--json", "--sandbox", first.ID, "--last", "1").OK()), &events); err != nil || len(events) != 1 || events[0].Sandbox != first.ID {
		t.Errorf("%v: %+v", err, events)
	}
	l.Weir("flows", "--verdict", "denied").Fails(`no verdict "denied"`)
	l.Weir("flows", "verify").Has("records 1 to", "are intact").OK()

	text, _ := os.ReadFile(l.LogPath())
	_, headless, _ := strings.Cut(string(text), "\n")
	l.Weir("flows", "verify", l.Write("cut", headless)).Fails("cut:1: record 1 is missing")
	l.Weir("flows", "verify", l.Write("edited", strings.Replace(string(text), second.ID, first.ID, 1))).Fails("it was edited")
}
