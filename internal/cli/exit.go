package cli

import "fmt"

// An ExitError ends berm with a chosen status, after printing err if there is one.
type ExitError struct {
	Code int
	err  error
}

// ExitWith returns an [*ExitError].
func ExitWith(code int, err error) error { return &ExitError{code, err} }

func (e *ExitError) Error() string {
	if e.err == nil {
		return fmt.Sprintf("exit status %d", e.Code)
	}
	return e.err.Error()
}

func (e *ExitError) Unwrap() error { return e.err }
