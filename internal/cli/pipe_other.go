//go:build !linux

package cli

// widenStdout does nothing, as only Linux can resize a pipe.
func widenStdout(int) {}
