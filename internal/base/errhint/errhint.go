// Package errhint builds errors that say what to do next. It trusts its callers
// to pass untrusted text through package termsafe first.
package errhint

import (
	"fmt"
	"strings"
)

// With returns err followed by remedies, each indented on a line of its own.
// Empty remedies are dropped.
func With(err error, remedies ...string) error {
	var b strings.Builder
	for _, remedy := range remedies {
		for line := range strings.Lines(remedy) {
			b.WriteString("\n  " + strings.TrimSuffix(line, "\n"))
		}
	}
	return fmt.Errorf("%w%s", err, b.String())
}
