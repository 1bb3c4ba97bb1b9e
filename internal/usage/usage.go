// Package usage marks errors that the user mends by changing the command line
// or the settings. tierd exits with status 2 for these and 1 for all others.
package usage

import (
	"errors"
	"fmt"
)

type mistake struct{ error }

func (m mistake) Unwrap() error { return m.error }

// Errorf is fmt.Errorf for wrong usage or settings.
func Errorf(format string, args ...any) error {
	return mistake{fmt.Errorf(format, args...)}
}

// Wrap marks err as wrong usage or settings. It returns nil for nil.
func Wrap(err error) error {
	if err == nil {
		return nil
	}
	return mistake{err}
}

// Is reports whether err, or an error that it wraps, came from this package.
func Is(err error) bool {
	return errors.As(err, new(mistake))
}
