package seccomp

import (
	"slices"

	"golang.org/x/sys/unix"
)

// forGo holds what Go's runtime needs, to work on descriptors that it has.
var forGo = []int{
	unix.SYS_READ, unix.SYS_WRITE, unix.SYS_CLOSE, unix.SYS_FCNTL,
	unix.SYS_PPOLL, unix.SYS_EPOLL_CREATE1, unix.SYS_EPOLL_CTL, unix.SYS_EPOLL_PWAIT, unix.SYS_EVENTFD2, unix.SYS_FUTEX,
	unix.SYS_MMAP, unix.SYS_MUNMAP, unix.SYS_MPROTECT, unix.SYS_MADVISE,
	unix.SYS_EXIT, unix.SYS_EXIT_GROUP, unix.SYS_GETPID, unix.SYS_GETTID, unix.SYS_SCHED_YIELD, unix.SYS_TGKILL,
	unix.SYS_RT_SIGACTION, unix.SYS_RT_SIGPROCMASK, unix.SYS_RT_SIGRETURN, unix.SYS_SIGALTSTACK, unix.SYS_RESTART_SYSCALL,
	unix.SYS_CLOCK_GETTIME, unix.SYS_NANOSLEEP, unix.SYS_GETRANDOM,
}

var forWASI = []int{
	unix.SYS_PREAD64, unix.SYS_PWRITE64, unix.SYS_OPENAT, unix.SYS_LSEEK,
	unix.SYS_FSYNC, unix.SYS_FDATASYNC, unix.SYS_FTRUNCATE, unix.SYS_FSTAT, unix.SYS_NEWFSTATAT,
	unix.SYS_GETDENTS64, unix.SYS_MKDIRAT, unix.SYS_UNLINKAT, unix.SYS_RENAMEAT, unix.SYS_RENAMEAT2, unix.SYS_LINKAT,
	unix.SYS_SYMLINKAT, unix.SYS_READLINKAT, unix.SYS_UTIMENSAT,
}

var forGateway = []int{unix.SYS_WRITEV, unix.SYS_RECVMSG, unix.SYS_SHUTDOWN, unix.SYS_GETSOCKOPT, unix.SYS_GETSOCKNAME, unix.SYS_GETPEERNAME}

// InstallForGateway leaves this process only the descriptors that it has or is sent.
// A connected socket could be pointed at another address by connect, and by sendto
// or sendmsg with TCP Fast Open, so it gets none of those.
func InstallForGateway() error {
	return install(compile(only(forGateway)[:]), false)
}

// InstallForWASI narrows this process to files, memory and threads. It can then
// start no process, and make no socket.
func InstallForWASI() error {
	return install(compile(only(slices.Concat(forWASI, forWASIOnThisArch))[:]), false)
}

// only allows the given calls, and those of Go's runtime.
func only(calls []int) *table {
	rules := all(&absent)
	for _, nr := range slices.Concat(forGo, calls) {
		rules[nr] = &allow
	}
	rules[unix.SYS_CLONE] = new(slices.Concat(program{arg(0), jump(unix.BPF_JSET, unix.CLONE_THREAD, 0, 1)}, allow, deny))
	return &rules
}
