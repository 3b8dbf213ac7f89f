package enforce

import (
	"errors"
	"fmt"
)

// The kinds of error that a caller's own mistake gives.
var (
	ErrNotFound = errors.New("not found")
	ErrInvalid  = errors.New("invalid")
)

// mistake gives an error a kind without changing its text.
type mistake struct {
	error
	kind error
}

func (m mistake) Unwrap() []error { return []error{m.error, m.kind} }

func invalid(format string, args ...any) error {
	return mistake{fmt.Errorf(format, args...), ErrInvalid}
}

func notFound(format string, args ...any) error {
	return mistake{fmt.Errorf(format, args...), ErrNotFound}
}

func noSandbox(id string) error { return notFound("there is no sandbox %q", id) }
