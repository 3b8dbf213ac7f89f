package node

import (
	"encoding/json"
	"strconv"
	"strings"
	"testing"

	"github.com/weirproject/weir/pkg/api"
)

func TestTheLongestListOfRefusalsFitsAFrame(t *testing.T) {
	var tap refusalTap
	end := tap.collect("sb")
	for i := range 3 * api.MaxExecRefusals {
		text := strconv.Itoa(i) + strings.Repeat("\x00", 10_000)
		tap.Record(&api.Event{
			Sandbox: "sb", Kind: api.KindHTTP, Verdict: api.VerdictDeny, Reason: api.ReasonForeignCredential,
			Rule: text, Detector: text, DstHost: text, Method: text, Path: text, Detail: text,
		})
	}
	list := end()
	frame, _ := json.Marshal(api.ExecExit{Refused: list})
	if len(frame) > api.MaxFrame || len(list.Latest) != api.MaxExecRefusals || list.Earlier != 2*api.MaxExecRefusals || len(tap.running) != 0 {
		t.Errorf("%d bytes, %d listed, %d earlier, %d lists left", len(frame), len(list.Latest), list.Earlier, len(tap.running))
	}
}
