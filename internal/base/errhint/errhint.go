// Package errhint builds errors that say what to do next. It trusts its callers
// to pass untrusted text through package termsafe first.
package errhint

import (
	"errors"
	"strings"
)

// With returns err followed by remedies, each indented on a line of its own.
// Empty remedies are dropped.
func With(err error, remedies ...string) error {
	var b strings.Builder
	for _, remedy := range remedies {
		for line := range strings.Lines(remedy) {
			b.WriteString(indent + strings.TrimSuffix(line, "\n"))
		}
	}
	return &hinted{err, b.String()}
}

const indent = "\n  "

type hinted struct {
	cause    error
	remedies string // each line starts with indent
}

func (h *hinted) Error() string { return h.cause.Error() + h.remedies }
func (h *hinted) Unwrap() error { return h.cause }

// Split returns an error's message without the remedies that [With] added, and those remedies, one on each line.
func Split(err error) (message, remedies string) {
	message = err.Error()
	for h, ok := errors.AsType[*hinted](err); ok; h, ok = errors.AsType[*hinted](h.cause) {
		message, remedies = strings.Replace(message, h.remedies, "", 1), h.remedies+remedies
	}
	return message, strings.TrimPrefix(strings.ReplaceAll(remedies, indent, "\n"), "\n")
}
