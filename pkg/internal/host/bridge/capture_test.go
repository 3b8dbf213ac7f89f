package bridge

import (
	"bytes"
	"io"
	"testing"
	"time"

	"github.com/google/gopacket/pcapgo"
)

func TestCaptureShowsOnePortUntilItIsUnplugged(t *testing.T) {
	r := newRig(t, Config{})
	g, other := r.guest(t, "a", 0), r.guest(t, "b", 0)
	from, to := io.Pipe()
	go func() { to.CloseWithError(g.Capture(t.Context(), to, 0)) }()
	file := must(pcapgo.NewNgReader(from, pcapgo.DefaultNgReaderOptions))

	start := time.Now()
	other.reaches(t, "proxy", "203.0.113.9:443")
	g.reaches(t, "proxy", "203.0.113.9:443")
	g.send(t, udpFrame(g.MAC, GatewayMAC, Gateway, faraway, "forged", nil))
	var all []byte
	for !bytes.Contains(all, []byte("forged")) {
		frame, info, err := file.ReadPacketData()
		ok(t, err)
		if all = append(all, frame...); info.Timestamp.Sub(start).Abs() > patience {
			t.Errorf("a frame of %v", info.Timestamp)
		}
	}
	if !bytes.Contains(all, []byte("proxy "+g.Addr.String())) || bytes.Contains(all, other.MAC) {
		t.Errorf("captured %q", all)
	}
	ok(t, g.Close())
	var err error
	for err == nil {
		_, _, err = file.ReadPacketData()
	}
	if err != io.EOF {
		t.Errorf("the capture ended with %v", err)
	}
}
