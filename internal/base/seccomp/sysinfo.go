package seccomp

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// HoldSysinfo has each sysinfo(2) of the calling thread, and of all that it starts, wait for an answer
// on the descriptor that it returns. It is no guard, and is installed after [Install], which decides first.
func HoldSysinfo() (listener int, _ error) {
	p := append(program{load(offsetNumber), jump(unix.BPF_JEQ, unix.SYS_SYSINFO, 0, 1)}, ret(unix.SECCOMP_RET_USER_NOTIF)[0], allow[0])
	prog := unix.SockFprog{Len: uint16(len(p)), Filter: &p[0]}
	fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER, uintptr(unsafe.Pointer(&prog)))
	if errno != 0 {
		return -1, errno
	}
	return int(fd), unix.SetNonblock(int(fd), true)
}
