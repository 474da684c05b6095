package cli

import "fmt"

// exitError ends berm with a chosen status, after printing err if there is one.
type exitError struct {
	code int
	err  error
}

func exitWith(code int, err error) error { return &exitError{code, err} }

func (e *exitError) Error() string {
	if e.err == nil {
		return fmt.Sprintf("exit status %d", e.code)
	}
	return e.err.Error()
}

func (e *exitError) Unwrap() error { return e.err }
