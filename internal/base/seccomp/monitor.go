package seccomp

import (
	"slices"

	"golang.org/x/sys/unix"
)

// forMonitors holds what QEMU, Firecracker and their dynamic loader need, beyond Go's list.
var forMonitors = []int{
	unix.SYS_EXECVE, unix.SYS_BRK, unix.SYS_MREMAP, unix.SYS_MSYNC, unix.SYS_MINCORE, unix.SYS_MEMBARRIER, unix.SYS_MEMFD_CREATE,
	unix.SYS_OPENAT, unix.SYS_FSTAT, unix.SYS_NEWFSTATAT, unix.SYS_STATX, unix.SYS_FSTATFS, unix.SYS_STATFS, unix.SYS_FACCESSAT, unix.SYS_FACCESSAT2,
	unix.SYS_READLINKAT, unix.SYS_GETDENTS64, unix.SYS_GETCWD, unix.SYS_UNLINKAT, unix.SYS_DUP, unix.SYS_DUP3, unix.SYS_PIPE2, unix.SYS_IOCTL,
	unix.SYS_LSEEK, unix.SYS_READV, unix.SYS_WRITEV, unix.SYS_PREAD64, unix.SYS_PWRITE64, unix.SYS_PREADV, unix.SYS_PWRITEV,
	unix.SYS_FSYNC, unix.SYS_FDATASYNC, unix.SYS_FTRUNCATE, unix.SYS_FALLOCATE,
	unix.SYS_SIGNALFD4, unix.SYS_TIMERFD_CREATE, unix.SYS_TIMERFD_SETTIME, unix.SYS_TIMERFD_GETTIME, unix.SYS_CLOCK_NANOSLEEP, unix.SYS_CLOCK_GETRES,
	unix.SYS_GETTIMEOFDAY, unix.SYS_RT_SIGTIMEDWAIT, unix.SYS_RT_SIGPENDING, unix.SYS_TKILL,
	unix.SYS_SET_TID_ADDRESS, unix.SYS_SET_ROBUST_LIST, unix.SYS_RSEQ, unix.SYS_PRCTL, unix.SYS_PRLIMIT64, unix.SYS_SECCOMP, unix.SYS_SCHED_GETAFFINITY,
	unix.SYS_GETUID, unix.SYS_GETEUID, unix.SYS_GETGID, unix.SYS_GETEGID, unix.SYS_UNAME, unix.SYS_SYSINFO,
	unix.SYS_BIND, unix.SYS_LISTEN, unix.SYS_ACCEPT4, unix.SYS_SHUTDOWN, unix.SYS_GETSOCKNAME, unix.SYS_GETPEERNAME, unix.SYS_GETSOCKOPT,
	unix.SYS_SETSOCKOPT, unix.SYS_SENDTO, unix.SYS_RECVFROM, unix.SYS_SENDMSG, unix.SYS_RECVMSG,
}

// InstallForMonitor is for a process that is about to become a virtual machine's monitor,
// which may add filters of its own. It can start no process, connect to nothing, and
// make only Unix sockets.
func InstallForMonitor() error {
	rules := only(slices.Concat(forMonitors, forMonitorsOnThisArch))
	rules[unix.SYS_SOCKET] = new(oneOf(0, fail(unix.EAFNOSUPPORT), unix.AF_UNIX))
	rules[unix.SYS_SOCKETPAIR] = rules[unix.SYS_SOCKET]
	// It would otherwise be able to outlive berm.
	rules[unix.SYS_PRCTL] = new(slices.Concat(program{arg(0), jump(unix.BPF_JEQ, unix.PR_SET_PDEATHSIG, 0, 1)}, deny, allow))
	return install(compile(rules[:]), false)
}
