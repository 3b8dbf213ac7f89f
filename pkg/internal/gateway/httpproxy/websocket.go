package httpproxy

import (
	"bytes"
	"cmp"
	"errors"
	"io"

	"github.com/weirproject/weir/pkg/api"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
	"github.com/weirproject/weir/pkg/internal/gateway/origin"
	"github.com/weirproject/weir/pkg/internal/secrets/redact"
	"github.com/weirproject/weir/pkg/internal/secrets/scan"
	"github.com/weirproject/weir/pkg/internal/wire/llm"
	"github.com/weirproject/weir/pkg/internal/wire/websocket"
)

// upgrade carries a WebSocket, one whole message at a time.
func (x *exchange) upgrade(reply *origin.Reply) error {
	if reply.Header["Sec-Websocket-Extensions"] != nil {
		return origin.Broken(x.request.Host, errors.New("it chose a WebSocket extension that was not offered"))
	}
	f, guest := x.flow, x.http1
	reply.Header.Set("Upgrade", "websocket")
	x.begun, x.complete = true, true
	if guest.begin(reply.Response, nil); guest.flush() != nil {
		return errLeft
	}
	guest.watch(nil) // from here on, it is always being read
	x.detached.Store(false)
	x.redaction = f.Redaction(x.watch, x.endpoint.Socket)

	sending := f.EndAfter(func() error { return x.messagesOut(guest.in, reply.Conn) })
	closed, err := x.messagesIn(reply.Conn, guest.stream)
	f.End(err)
	<-sending

	err = f.Err()
	if refused := refusal.As(err); refused != nil && !closed {
		code, why := uint16(websocket.PolicyViolation), "Weir: "+string(refused.Reason)+", flow "+f.ID()+": "+refused.Detail
		switch refused.Reason {
		case api.ReasonTooLarge:
			code = websocket.TooBig
		case api.ReasonProtocol:
			code = websocket.ProtocolError
		case api.ReasonUpstream:
			code = websocket.GoingAway
		}
		if x.endpoint.Socket {
			_, _ = guest.stream.Write(websocket.Frame(websocket.Text, socketError(refused, f.ID()), false))
		}
		_, _ = guest.stream.Write(websocket.Frame(websocket.Close, websocket.Closing(code, why), false))
	}
	if errors.Is(err, io.EOF) || closed && refusal.As(err) == nil {
		return nil
	}
	return err
}

// messages calls pass for each message of one direction, which counts against
// the sandbox's memory until then.
func (x *exchange) messages(in io.Reader, fromGuest bool, pass func(websocket.Kind, []byte) error) error {
	sb, kept := x.conn.sandbox, int64(0)
	defer func() { sb.Release(kept) }()
	reader := websocket.NewReader(in, fromGuest, func(n int) error {
		err := sb.Reserve(int64(n))
		if err == nil {
			kept += int64(n)
		}
		return err
	})
	for {
		kind, message, err := reader.Next()
		switch {
		case errors.Is(err, websocket.ErrTooLarge):
			return refusal.New(api.ReasonTooLarge, "%v", err)
		case errors.Is(err, websocket.ErrFraming) && fromGuest:
			return refusal.New(api.ReasonProtocol, "%v", err)
		case errors.Is(err, websocket.ErrFraming):
			return origin.Broken(x.request.Host, err)
		case err == io.EOF:
			return err
		case err != nil:
			return unaddressed(err)
		}
		size := int64(len(message))
		// Its frame is a copy.
		if err := x.flow.Memory().Take(len(message)); err != nil {
			return err
		}
		if err := pass(kind, message); err != nil {
			return unaddressed(err)
		}
		x.flow.Memory().Give(len(message))
		sb.Release(size)
		kept -= size
	}
}

func (x *exchange) messagesOut(guest io.Reader, server io.Writer) error {
	f, stream := x.admitted, x.conn.sandbox.Scanner().Stream(x.watch)
	defer stream.Close()
	return x.messages(guest, true, func(kind websocket.Kind, message []byte) (err error) {
		judged, isPrompt := message, x.endpoint.Socket && !kind.Control()
		err = f.Scan(func(now *scan.Scanner) error {
			if kind.Control() {
				return now.Whole(message, nil, x.watch)
			}
			if f.Redacts() && (kind == websocket.Text || isPrompt) {
				if clean, err := x.redaction.Scan(now, message, nil); err != nil {
					return err
				} else if clean != nil {
					message = clean
				}
			}
			return stream.Message(message) // for a secret that is spread over messages
		})
		if err == nil && isPrompt {
			err = f.AdmitMessage(judged)
		}
		if err == nil && !kind.Control() {
			message, err = x.use.SwapMessage(message)
		}
		if err == nil {
			err = f.Send(len(message))
		}
		if err != nil {
			return err
		}
		if isPrompt && llm.StartsTurn(judged) {
			x.meter.ask(llm.ModelOf(judged), int64(len(message)))
		}
		_, err = server.Write(websocket.Frame(kind, message, true))
		return err
	})
}

// messagesIn also reports whether the server has closed the WebSocket in good form.
func (x *exchange) messagesIn(server io.Reader, guest io.Writer) (closed bool, err error) {
	f, restorer := x.flow, redact.NewRestorer(x.redaction.Table)
	err = x.messages(server, false, func(kind websocket.Kind, message []byte) error {
		ready, endsTurn := [][]byte{message}, false
		var spent error
		if x.meter != nil && kind == websocket.Text {
			endsTurn = x.meter.read(message)
			spent = f.NextMessage(endsTurn)
		}
		if x.endpoint.Socket && kind == websocket.Text && x.redaction.Table.Restores() {
			if ready = restorer.Event(llm.Message(bytes.Clone(message))); endsTurn {
				ready = append(ready, restorer.Flush()...)
			}
		}
		if err := cmp.Or(restorer.Err(), f.Received(len(message))); err != nil {
			return err
		}
		closed = closed || kind == websocket.Close
		for _, message := range ready {
			if _, err := guest.Write(websocket.Frame(kind, f.Scrubber().Bytes(message, f.Scrubbed), false)); err != nil {
				return err
			}
		}
		return spent
	})
	return closed, err
}
