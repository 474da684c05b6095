// Package errcode gives an error a code, so that callers decide by the code and never by the message.
// The server turns a code into an HTTP status. It trusts its callers to escape untrusted text.
package errcode

import (
	"errors"
	"fmt"
	"io/fs"
	"syscall"
)

// A Code is a kind of failure.
type Code uint8

const (
	// Internal is a fault of berm or of its host. An error that has no code has this one.
	Internal Code = iota
	// Invalid means that the request can't be right.
	Invalid
	// Unauthenticated means that the caller has no valid key.
	Unauthenticated
	// Forbidden means that the request asks for more than the policy or the caller's rights allow.
	Forbidden
	// NotFound means that something which the request names doesn't exist.
	NotFound
	// Ended means that the sandbox has ended. Unlike NotFound, it doesn't match [fs.ErrNotExist].
	Ended
	// Conflict means that something exists already, or is in a state that rules the request out.
	Conflict
	// NoSpace means that a disk or a volume is full.
	NoSpace
	// OverQuota means that the caller has too much under way. The request may work later.
	OverQuota
	// Unavailable means that the host or its cluster can't take the request now. It may work later.
	Unavailable
	// GuestFailed means that the sandbox's guest reported a failure of its own.
	GuestFailed
)

var standard = [...]error{Invalid: fs.ErrInvalid, Forbidden: fs.ErrPermission, NotFound: fs.ErrNotExist, Conflict: fs.ErrExist, NoSpace: syscall.ENOSPC, GuestFailed: nil}

// Standard returns the standard library's error for the code, or nil. An error with the code matches it.
func (c Code) Standard() error { return standard[c] }

// A Coded is an error that has a code.
type Coded interface {
	error
	ErrorCode() Code
}

// Of returns the outermost code in err's chain. An error of the host's, such as a missing
// file, has none, so it is never mistaken for a fault in the request.
func Of(err error) Code {
	if coded, ok := errors.AsType[Coded](err); ok {
		return coded.ErrorCode()
	}
	return Internal
}

// Errorf is like [fmt.Errorf], for an error with this code.
func (c Code) Errorf(format string, args ...any) error {
	return &coded{fmt.Errorf(format, args...), c}
}

type coded struct {
	error
	code Code
}

func (e *coded) ErrorCode() Code      { return e.code }
func (e *coded) Unwrap() error        { return e.error }
func (e *coded) Is(target error) bool { return target == e.code.Standard() }
