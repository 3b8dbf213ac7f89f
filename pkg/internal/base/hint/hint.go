// Package hint attaches a remedy to an error, so that it can be shown on a
// line of its own. It must not know how errors are shown.
package hint

import (
	"errors"
	"fmt"
)

// Hinter is an error that knows what the user can do about it.
type Hinter interface {
	error
	Hint() string
}

type hinted struct {
	error
	remedy string
}

func (h hinted) Hint() string  { return h.remedy }
func (h hinted) Unwrap() error { return h.error }

// With returns err with a remedy, or nil if err is nil.
func With(err error, format string, args ...any) error {
	if err == nil {
		return nil
	}
	return hinted{err, fmt.Sprintf(format, args...)}
}

// Of returns the outermost remedy in err's chain, or "".
func Of(err error) string {
	if h, ok := errors.AsType[Hinter](err); ok {
		return h.Hint()
	}
	return ""
}
