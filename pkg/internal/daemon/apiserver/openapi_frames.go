package apiserver

import (
	"fmt"
	"reflect"
	"strings"

	"github.com/weirproject/weir/pkg/api"
)

// frameUse is one kind of frame on an upgraded connection, in one direction.
type frameUse struct {
	kind       api.FrameKind
	name, from string
	// payload is nil for raw bytes or none, and otherwise the type of the JSON.
	payload reflect.Type
	means   string
}

// StreamFailure describes what a client sees of an api.GuestReply.
type StreamFailure struct {
	Version int    `json:"version"`
	Error   string `json:"error"`
	Hint    string `json:"hint,omitempty"`
}

var execFrames = []frameUse{
	{api.FrameStdin, "stdin", "client", nil, fmt.Sprintf("Input. An empty frame ends it. At most %d may await their stdin_ack.", api.StdinWindow)},
	{api.FrameSignal, "signal", "client", bodyType[int](), "A signal, by its number on Linux."},
	{api.FrameResize, "resize", "client", bodyType[api.GuestWindow](), "The terminal's new size."},
	{api.FrameDetach, "detach", "client", nil, "Empty. Leaves the command running, and is answered with an exit that says detached."},
	{api.FrameReceived, "received", "client", bodyType[uint64](), fmt.Sprintf(
		"Only with the header %s: how many of the daemon's frames the client has, not counting received and expiry. The command waits while %d MiB lack this.",
		api.HeaderReceived, api.MaxCommandLog>>20)},
	{api.FrameStdinAck, "stdin_ack", "daemon", nil, "Empty. The command has taken one stdin."},
	{api.FrameStdout, "stdout", "daemon", nil, "Standard output, or all that a terminal shows."},
	{api.FrameStderr, "stderr", "daemon", nil, "Standard error."},
	{api.FrameCut, "cut", "daemon", bodyType[uint64](), "After a join: how many bytes of output are missing here."},
	{api.FrameExpiry, "expiry", "daemon", bodyType[api.Expiry](), "The sandbox's end is near."},
	{api.FrameReceived, "received", "daemon", bodyType[uint64](), "How many of the client's frames the command has, not counting received."},
	{api.FrameExit, "exit", "daemon", bodyType[api.ExecExit](), "The last frame. The client then closes the connection."},
	{api.FrameReply, "failure", "daemon", bodyType[StreamFailure](), "The last frame, if Weir could not see the command end."},
}

var forwardFrames = []frameUse{
	{api.FrameStdin, "stdin", "client", nil, "Bytes for the server. An empty frame is a half-close."},
	{api.FrameStdout, "stdout", "daemon", nil, "Bytes from the server. An empty frame is a half-close."},
	{api.FrameReply, "failure", "daemon", bodyType[StreamFailure](), "The last frame, if the connection broke."},
}

// describeUpgrade describes a 101 reply and its frames: as a table for people, and in x-frames for programs.
func describeUpgrade(r route, types schemas) object {
	var text strings.Builder
	fmt.Fprintf(&text, "The connection now carries frames, both ways. A frame is one byte for its kind, a big-endian 32-bit length of at most %d, "+
		"and that many bytes. x-frames has the schema of each payload that is JSON.\n\n| Kind | Name | From | Means |\n| --- | --- | --- | --- |\n", api.MaxFrame)
	var list []object
	for _, f := range r.frames {
		fmt.Fprintf(&text, "| %d | %s | %s | %s |\n", f.kind, f.name, f.from, f.means)
		frame := object{"kind": f.kind, "name": f.name, "from": f.from, "description": f.means}
		if f.payload != nil {
			frame["schema"] = types.of(f.payload)
		}
		list = append(list, frame)
	}
	reply := object{"description": text.String(), "x-frames": list}
	if r.name == "Exec" {
		reply["headers"] = object{
			api.HeaderSandbox:  object{"description": "The sandbox's whole id.", "schema": textSchema},
			api.HeaderCommand:  object{"description": "The command's id. Without it, the command cannot be detached.", "schema": countSchema},
			api.HeaderReceived: object{"description": "With attach: how many of the client's frames the command has. Send those that follow.", "schema": countSchema},
		}
	}
	return reply
}
