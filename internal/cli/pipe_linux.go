package cli

import "golang.org/x/sys/unix"

func widenStdout(size int) {
	_, _ = unix.FcntlInt(uintptr(unix.Stdout), unix.F_SETPIPE_SZ, size) // it only saves time
}
