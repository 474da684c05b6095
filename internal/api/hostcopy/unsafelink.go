package hostcopy

import (
	"errors"
	"fmt"
	"path/filepath"
	"runtime"

	"github.com/berm-sandbox/berm/internal/proto/filetree"
)

// A Skip is an entry of a tree that was left out of a copy. Its text is safe to print.
type Skip struct {
	Path string `json:"path"`
	Why  string `json:"why"`
}

// SkipUnsafeLink marks an entry on its way out as skipped, if it is a link that isn't safe to make.
func SkipUnsafeLink(e *filetree.Entry) error {
	switch {
	case e.Path == "." && e.Kind == filetree.Symlink:
		return fmt.Errorf("it is a link to %s; name that instead", e.Target)
	case e.Path == "." && e.Kind == filetree.Skipped:
		return errors.New(e.Target)
	case e.Kind == filetree.Symlink && runtime.GOOS == "windows": // where a target can also climb by backslashes
		e.Kind, e.Target = filetree.Skipped, "it is a link, and berm makes none on Windows"
	case e.Kind == filetree.Symlink && !filetree.StaysInside(*e):
		e.Kind, e.Target = filetree.Skipped, "it is a link that could lead outside, to "+e.Target
	}
	return nil
}

// checkName refuses a path that Windows would take for another, a device or a file's stream.
func checkName(name string) error {
	if runtime.GOOS == "windows" {
		if _, err := filepath.Localize(name); err != nil {
			return fmt.Errorf("Windows can't have a file named %.200q", name) //nolint:staticcheck // it is a name
		}
	}
	return nil
}
