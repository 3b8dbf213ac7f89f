package node

import (
	"errors"
	"fmt"

	"github.com/weirproject/weir/pkg/internal/gateway/enforce"
)

// The kinds of error that are the caller's doing. Test with errors.Is.
var (
	ErrNotFound = enforce.ErrNotFound
	ErrInvalid  = enforce.ErrInvalid
	// ErrConflict means that the request would be right at another time.
	ErrConflict = errors.New("conflict")
	// ErrForbidden means that a developer is not granted what they ask for.
	ErrForbidden = errors.New("forbidden")
	// ErrQuota means that a developer must free something first.
	ErrQuota = errors.New("quota")
)

var errClosing = as(ErrConflict, errors.New("the daemon is stopping"))

type kinded struct {
	error
	kind error
}

func (k kinded) Unwrap() []error { return []error{k.error, k.kind} }

// as gives err a kind and keeps its text. It returns nil if err is nil.
func as(kind, err error) error {
	if err == nil {
		return nil
	}
	return kinded{err, kind}
}

func errorf(kind error, format string, args ...any) error {
	return as(kind, fmt.Errorf(format, args...))
}
