//go:build unix

package hostcopy

import "golang.org/x/sys/unix"

const openFolder = unix.O_RDONLY | unix.O_DIRECTORY

func writable(dir string) error { return unix.Access(dir, unix.W_OK) }
