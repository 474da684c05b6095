//go:build !linux

package front

// widenStdout does nothing, as only Linux can resize a pipe.
func widenStdout(int) {}
