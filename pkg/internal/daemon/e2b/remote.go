package e2b

import (
	"context"
	"encoding/json"
	"errors"
	"sync"
	"time"

	"connectrpc.com/connect"
)

// keepAlive is how often a quiet stream says something, for the proxies on its way.
const keepAlive = 30 * time.Second

// empty is a message with no field.
type empty struct{}

// jsonCodec reads and writes Connect's messages as plain structs. Every SDK sends JSON.
type jsonCodec string

func (c jsonCodec) Name() string                     { return string(c) }
func (jsonCodec) Marshal(v any) ([]byte, error)      { return json.Marshal(v) }
func (jsonCodec) Unmarshal(data []byte, v any) error { return decode(data, v) }

var remoteOptions = connect.WithHandlerOptions(
	connect.WithCodec(jsonCodec("json")), connect.WithCodec(jsonCodec("json; charset=utf-8")),
	connect.WithReadMaxBytes(maxMessage), connect.WithCompressMinBytes(maxMessage),
)

func unary[In, Out any](s *server, method string, handle func(context.Context, *guest, *In) (Out, error)) {
	s.agent.Handle(method, connect.NewUnaryHandlerSimple(method, func(ctx context.Context, in *In) (*Out, error) {
		g := guestOf(ctx)
		out, err := handle(ctx, g, in)
		return &out, remoteError(g.explain(ctx, err))
	}, remoteOptions))
}

// streaming adds a call that answers with many messages. Once it has sent one, it sends ping now and then.
func streaming[In, Out any](s *server, method string, ping Out, handle func(context.Context, *guest, *In, func(Out) error) error) {
	s.agent.Handle(method, connect.NewServerStreamHandlerSimple(method, func(ctx context.Context, in *In, stream *connect.ServerStream[Out]) error {
		var mu sync.Mutex
		var timer *time.Timer
		var ended bool
		var send func(Out) error
		send = func(out Out) error {
			mu.Lock()
			defer mu.Unlock()
			if ended {
				return errors.New("the stream has ended")
			} else if timer == nil {
				timer = time.AfterFunc(keepAlive, func() { _ = send(ping) })
			}
			timer.Reset(keepAlive)
			return stream.Send(&out)
		}
		defer func() {
			mu.Lock()
			defer mu.Unlock()
			if ended = true; timer != nil {
				timer.Stop()
			}
		}()
		g := guestOf(ctx)
		return remoteError(g.explain(ctx, handle(ctx, g, in, send)))
	}, remoteOptions))
}
