package hostcopy

import (
	"fmt"
	"strings"
)

// A ConflictError says that a copy out left some of the host's files as they were, and
// put the sandbox's versions elsewhere. The rest of the copy was made. Its text is safe to print.
type ConflictError struct {
	// Conflicts have the host's paths.
	Conflicts []Skip
	// Kept is the folder that holds the sandbox's versions.
	Kept string
}

func (e *ConflictError) Error() string {
	const most = 20
	var text strings.Builder
	fmt.Fprintf(&text, "a conflict: what is here was kept, and the sandbox's version is in %s", e.Kept)
	for _, c := range e.Conflicts[:min(len(e.Conflicts), most)] {
		fmt.Fprintf(&text, "\n  %s: %s", c.Path, c.Why)
	}
	if more := len(e.Conflicts) - most; more > 0 {
		fmt.Fprintf(&text, "\n  and %d more", more)
	}
	return text.String()
}
