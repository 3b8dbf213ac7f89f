package test

import (
	"bytes"
	"encoding/json"
	"io"
	"slices"
	"strings"
	"testing"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/weirproject/weir/pkg/api"
)

// sendHead sends one request on a new connection, as no stock client would, and
// returns the reply's body. There is none after a reset.
func sendHead(t *testing.T, conn io.ReadWriter, frameSize int, fields ...string) (body []byte) {
	_, _ = io.WriteString(conn, http2.ClientPreface)
	framer := http2.NewFramer(conn, conn)
	framer.ReadMetaHeaders = hpack.NewDecoder(4096, nil)
	_ = framer.WriteSettings()
	orFail(framer.ReadFrame())(t)
	var block bytes.Buffer
	encoder := hpack.NewEncoder(&block)
	for field := range slices.Chunk(append([]string{":method", "GET", ":scheme", "http", ":authority", "a.example.com", ":path", "/"}, fields...), 2) {
		_ = encoder.WriteField(hpack.HeaderField{Name: field[0], Value: field[1]})
	}
	first := block.Next(frameSize)
	_ = framer.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: first, EndStream: true, EndHeaders: block.Len() == 0})
	for block.Len() > 0 {
		next := block.Next(frameSize)
		_ = framer.WriteContinuation(1, block.Len() == 0, next)
	}
	for {
		switch frame := orFail(framer.ReadFrame())(t).(type) {
		case *http2.DataFrame:
			if body = append(body, frame.Data()...); frame.StreamEnded() {
				return body
			}
		case *http2.RSTStreamFrame, *http2.GoAwayFrame:
			return nil
		}
	}
}

func TestWhatHTTP2RefusesHasARecord(t *testing.T) {
	l, s := webLab(t)
	origin := l.Origin("a.example.com", nil)
	const frame = 16 << 10
	for name, c := range map[string]struct {
		fields    []string
		frameSize int
		reason    api.Reason
		// own says that the reply is Weir's.
		own bool
	}{
		"a head within the limit":     {[]string{"a", strings.Repeat("b", 60_000)}, frame, "", false},
		"a head past it":              {[]string{"a", strings.Repeat("b", 70_000)}, frame, api.ReasonTooLarge, true},
		"one that compresses badly":   {[]string{"a", strings.Repeat("~", 90_000)}, frame, api.ReasonTooLarge, true},
		"one of a megabyte":           {slices.Repeat([]string{"a", strings.Repeat("b", 10_000)}, 100), frame, api.ReasonTooLarge, true},
		"one field of a megabyte":     {[]string{"a", strings.Repeat("b", 1<<20)}, frame, api.ReasonTooLarge, true},
		"one that compresses well":    {slices.Repeat([]string{"a", strings.Repeat("b", 1000)}, 1000), frame, api.ReasonTooLarge, false},
		"a header of HTTP/1":          {[]string{"connection", "close"}, frame, api.ReasonProtocol, false},
		"a TE that is not trailers":   {[]string{"te", "gzip"}, frame, api.ReasonProtocol, false},
		"a name in capitals":          {[]string{"A", "b"}, frame, api.ReasonProtocol, false},
		"a line break in a value":     {[]string{"a", "b\nc"}, frame, api.ReasonProtocol, false},
		"a second path":               {[]string{":path", "/other"}, frame, api.ReasonProtocol, false},
		"a frame that is too large":   {[]string{"a", strings.Repeat("~", 20_000)}, 2 * frame, api.ReasonProtocol, false},
		"frames after a broken field": {[]string{"A", "b", "c", "defgh"}, 24, api.ReasonProtocol, false},
	} {
		before, passed := len(l.Flows(api.Event{Verdict: api.VerdictDeny})), len(origin.Requests())
		body := sendHead(t, dialGuest(t, s, "a.example.com:80", nil), c.frameSize, c.fields...)
		if c.reason == "" {
			if string(body) != "ok\n" {
				t.Errorf("%s: %s", name, body)
			}
			continue
		}
		var refusals []api.Event
		l.Eventually("a record of "+name, func() bool {
			refusals = l.Flows(api.Event{Verdict: api.VerdictDeny})[before:]
			return len(refusals) > 0
		})
		var problem api.Problem
		_ = json.Unmarshal(body, &problem)
		if len(refusals) != 1 || refusals[0].Reason != c.reason || c.own && problem.ID != refusals[0].ID || len(origin.Requests()) > passed {
			t.Errorf("%s: got %q, and logged %+v", name, body, refusals)
		}
	}
}
