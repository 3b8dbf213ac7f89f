package rpc

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"github.com/weirproject/weir/pkg/internal/base/hint"
	"github.com/weirproject/weir/pkg/internal/base/refusal"
)

const (
	// defaultLimit bounds the argument and the result of a method that sets no limit.
	defaultLimit = 1 << 20
	// maxErrorText is how many characters of an error cross.
	maxErrorText = 16 << 10
)

// Method is one call's name and types. Its argument and result travel as JSON,
// so that either side may add fields, unless their type is Raw.
type Method[In, Out any] struct {
	Name string
	// Limit bounds the encoded argument and result, in bytes. The default is 1 MiB.
	Limit int
}

// None is the argument or the result of a method that has none.
type None struct{}

// Raw travels as it is.
type Raw []byte

// Attached, embedded in an argument or a result, carries descriptors. A caller
// keeps those of its argument. Those of a result are closed once they are sent.
type Attached struct {
	Files []*os.File `json:"-"`
}

func (a *Attached) attached() *Attached { return a }

type carrier interface{ attached() *Attached }

// Handlers holds the methods that one side serves.
type Handlers map[string]handler

type handler struct {
	serve func(context.Context, frame) (frame, error)
	limit int
}

func (h handler) run(ctx context.Context, f frame) (_ frame, err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("%s has panicked: %v", f.method, p)
		}
	}()
	return h.serve(ctx, f)
}

func (m Method[In, Out]) limit() int { return min(cmp.Or(m.Limit, defaultLimit), MaxMessage) }

// Handle has serve answer the method, each call on a goroutine of its own. Its
// context ends when the caller's does, or the connection.
func (m Method[In, Out]) Handle(h Handlers, serve func(context.Context, In) (Out, error)) {
	h[m.Name] = handler{limit: m.limit(), serve: func(ctx context.Context, f frame) (frame, error) {
		in, err := decode[In](f)
		if err != nil {
			return frame{}, err
		}
		out, err := serve(ctx, in)
		if err != nil {
			return frame{}, err
		}
		return encode(&out, m.limit())
	}}
}

// Call runs the method in the peer.
func (m Method[In, Out]) Call(ctx context.Context, c *Conn, in In) (out Out, err error) {
	f, err := encode(&in, m.limit())
	if err != nil {
		return out, err
	}
	f.method = m.Name
	switch f, err = c.call(ctx, f); {
	case err != nil:
	case len(f.body) > max(m.limit(), defaultLimit):
		err = fmt.Errorf("the result of %s has %d bytes, which is past the limit", m.Name, len(f.body))
	case f.kind == kindError:
		err = decodeError(f.body, c.o.Kinds)
	default:
		return decode[Out](f)
	}
	closeAll(f.files)
	return out, err
}

func encode(v any, limit int) (f frame, err error) {
	if raw, ok := v.(*Raw); ok {
		f.body = *raw
	} else if f.body, err = json.Marshal(v); err != nil {
		return f, err
	}
	if c, ok := v.(carrier); ok {
		f.files = c.attached().Files
	}
	if len(f.body) > limit || len(f.files) > MaxFiles {
		return f, fmt.Errorf("a message has %d bytes and %d descriptors, and the limits are %d and %d", len(f.body), len(f.files), limit, MaxFiles)
	}
	return f, nil
}

func decode[T any](f frame) (v T, err error) {
	if raw, ok := any(&v).(*Raw); ok {
		*raw = f.body
	} else {
		err = json.Unmarshal(f.body, &v)
	}
	if c, ok := any(&v).(carrier); ok && err == nil {
		c.attached().Files = f.files
	} else {
		closeAll(f.files)
	}
	return v, err
}

// peerError is an error as it crosses.
type peerError struct {
	Text    string
	Remedy  string         `json:",omitempty"`
	Kinds   []string       `json:",omitempty"`
	Refusal *refusal.Error `json:",omitempty"`

	causes []error
}

func (e *peerError) Error() string   { return e.Text }
func (e *peerError) Unwrap() []error { return e.causes }

func encodeError(err error, kinds map[string]error) []byte {
	e := peerError{Text: fmt.Sprintf("%.*s", maxErrorText, err), Remedy: hint.Of(err), Refusal: refusal.As(err)}
	for name, kind := range kinds {
		if errors.Is(err, kind) {
			e.Kinds = append(e.Kinds, name)
		}
	}
	body, _ := json.Marshal(e) // it holds only strings
	return body
}

func decodeError(body []byte, kinds map[string]error) error {
	e := &peerError{}
	if err := json.Unmarshal(body, e); err != nil {
		return fmt.Errorf("the peer's error cannot be read: %w", err)
	}
	for _, name := range e.Kinds {
		if kind := kinds[name]; kind != nil {
			e.causes = append(e.causes, kind)
		}
	}
	if e.Refusal != nil {
		e.causes = append(e.causes, e.Refusal)
	}
	if e.Remedy != "" {
		return hint.With(e, "%s", e.Remedy)
	}
	return e
}
