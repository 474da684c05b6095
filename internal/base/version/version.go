// Package version says which berm this is.
package version

import "runtime/debug"

// stamped is set by the Makefile.
var stamped string

// String returns the version, or "devel" for a build that doesn't know it.
func String() string {
	if stamped != "" {
		return stamped
	}
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, m := range append(info.Deps, &info.Main) {
			if m.Path == "github.com/berm-sandbox/berm" && m.Version != "" && m.Version != "(devel)" {
				return m.Version
			}
		}
	}
	return "devel"
}
