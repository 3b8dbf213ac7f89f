package packet

import (
	"testing"

	"github.com/weirproject/weir/pkg/api"
)

func FuzzDecode(f *testing.F) {
	for _, protocol := range []byte{1, 17} {
		f.Add([]byte{0x45, 0, 0, 29, 0, 0, 0, 0, 64, protocol, 0, 0, 198, 19, 0, 2, 203, 0, 113, 9, 8, 0, 0, 7, 0, 9, 0, 0, 'x'})
	}
	f.Fuzz(func(t *testing.T, raw []byte) {
		p, ok := Decode(raw)
		if !ok {
			return
		}
		if ev := p.Event(); ev.Verdict != api.VerdictDeny || ev.Reason == "" {
			t.Errorf("event %+v", ev)
		}
		if again, ok := Decode(p.Refusal()); ok && again.Refusal() != nil {
			t.Error("a refusal would itself be refused")
		}
	})
}
